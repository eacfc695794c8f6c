# Under a minute, on synthetic data: no download, and no claim about CIFAR-10.
extends: quick
data:
  path: demo
  transforms:
    - RandomCrop: {padding: 2, padding_mode: reflect}
    - AlternatingFlip
model:
  name: demo
optimizer:
  lr: 0.1
train:
  fit_to_data: false
  epochs: 5
  batch_size: 100
  group_size: 50
  skip_easiest: 0
  resolutions: []
log:
  test_batch_size: 200  # accuracy moves by points from step to step, which no window can follow
  evaluate_every: 1 epoch
