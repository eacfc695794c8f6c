# TensorFlow's classic CIFAR-10 tutorial: about 86% with exponential moving average weights.
data:
  transforms:
    - RandomCrop: {size: 24}
    - RandomHorizontalFlip
    - RandomBrightness: {max_delta: 63}
    - RandomContrast: {lower: 0.2, upper: 1.8}
    - PerImageStandardization
model:
  name: tutorial
optimizer:
  name: sgd
  lr: 0.1
  momentum: 0
  groups:
    - {match: 'local[34]/kernel', weight_decay: 0.004}
schedule:
  name: step
  drops: [136718, 273436, 410154, 546872, 683590, 820308, 957026]
train:
  steps: 100000
  batch_size: 128
  group_size: 64
  drop_last: true
  average_decay: 0.9999
published:
  source: TensorFlow's CIFAR-10 tutorial
  accuracy: 0.86
  tolerance: 0.01
  cost: 12.8M images, 1.4 PFLOP
  departures: >-
    Per-epoch shuffling replaces the shuffle queue, and each test image is evaluated once.
