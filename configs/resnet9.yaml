# David Page's cifar10-fast: 94.08%, the median of 50 runs.
data:
  transforms:
    - RandomCrop: {padding: 4, padding_mode: reflect}
    - RandomHorizontalFlip
    - Cutout: {size: 8, fill: [125, 123, 114]}  # the mean color: zero after normalization
    - Normalize: {mean: [125.31, 122.95, 113.87], std: [62.99, 62.09, 66.70]}
model:
  name: resnet9
optimizer:
  name: sgd
  lr: 0.4
  momentum: 0.9
  nesterov: true
  weight_decay: 5e-4
schedule:
  name: linear
  warmup: 5 epochs
train:
  epochs: 24
  batch_size: 512
  group_size: 64
  drop_last: true
published:
  source: David Page, cifar10-fast
  accuracy: 0.9408
  cost: 1.2M images, 2.7 PFLOP
  departures: >-
    Ghost BatchNorm uses microbatches of 64 instead of the batch of 512, to fit laptop memory.
