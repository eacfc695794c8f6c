# The default: the fastest CPU recipe that we have found for 90%. See docs/performance.md.
data:
  transforms: [AlternatingFlip]  # too short a run to overfit, so random crops only slow it down
model:
  name: slim
optimizer:
  name: muon
  lr: 0.2
  momentum: 0.6
  groups:
    - {match: _shift/beta, name: sgd, lr: 26, momentum: 0.85, nesterov: true, weight_decay: 3.8e-5}
    - {match: scaled_head, name: sgd, lr: 335, momentum: 0.85, nesterov: true, weight_decay: 3.0e-6}
schedule:
  name: linear
train:
  fit_to_data: true
  epochs: 8.7
  batch_size: 400
  group_size: 100
  skip_easiest: 0.5
  drop_last: true
  label_smoothing: 0.1
  resolutions:
    - {size: 24, until: 60%}
log:
  evaluate_every: 10 epochs  # full evaluation only at the end, unless the run is extended
