# He et al. 2015, "Deep Residual Learning", section 4.2: 91.25%.
data:
  transforms:
    - RandomCrop: {padding: 4, fill: [125, 123, 114]}  # the mean color: zero after normalization
    - RandomHorizontalFlip
model:
  name: resnet20
  normalize: pixel
optimizer:
  name: sgd
  lr: 0.1
  momentum: 0.9
  weight_decay: 1e-4
schedule:
  name: step
  drops: [32000, 48000]
train:
  steps: 64000
  batch_size: 128
  group_size: 64  # one microbatch for each of the paper's two GPUs
  drop_last: true
published:
  source: He et al. 2015
  accuracy: 0.9125
  cost: 8.2M images, 2.0 PFLOP
  departures: Mean image subtraction follows the crop, because it is a model layer.
