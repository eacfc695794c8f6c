# Zagoruyko and Komodakis 2016, Wide ResNet 28-10 without dropout: 96.00%, the median of five.
data:
  transforms:
    - RandomCrop: {padding: 4, padding_mode: reflect}
    - RandomHorizontalFlip
    - Normalize: {mean: [125.3, 123.0, 113.9], std: [63.0, 62.1, 66.7]}
model:
  name: wrn28-10
optimizer:
  name: sgd
  lr: 0.1
  momentum: 0.9
  nesterov: true
  weight_decay: 5e-4
schedule:
  name: step
  drops: [59 epochs, 119 epochs, 159 epochs]  # milestones: the start of epochs 60, 120 and 160
  drop_factor: 0.2
train:
  epochs: 200
  batch_size: 128
  group_size: null
  drop_last: true
published:
  source: Zagoruyko and Komodakis 2016
  accuracy: 0.96
  cost: 10M images, 315 PFLOP
  departures: Momentum is kept across learning rate milestones; the source resets it.
