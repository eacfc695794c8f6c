# The fastest CPU recipe that we have found for 94% with six-view test-time augmentation (TTA).
# See docs/performance.md. The learning rates and color jitter are derived from the hiverge
# speedrun's, the sizes from Fulcrum's.
data:
  transforms:
    - AlternatingFlip
    - RandomCrop: {padding: 2, padding_mode: reflect}
    - RandomBrightness: {max_delta: 8}
    - RandomContrast: {lower: 0.87, upper: 1.13}
model:
  name: slim94
optimizer:
  name: muon
  lr: 0.21
  momentum: 0.655
  groups:
    - {match: _shift/beta, name: sgd, lr: 60, momentum: 0.85, nesterov: true, weight_decay: 2.5e-5}
    - {match: scaled_head, name: sgd, lr: 680, momentum: 0.85, nesterov: true, weight_decay: 2.2e-6}
schedule:
  name: linear
train:
  fit_to_data: true
  epochs: 25
  batch_size: 1200
  group_size: 200
  skip_easiest: 0.5
  drop_last: true
  label_smoothing: 0.1
  resolutions:
    - {size: 24, until: 35%}
    - {size: 28, until: 65%}
evaluate:
  precision: auto
  views: 6
  sure_margin: 2.5  # about 25% of the images get TTA
log:
  evaluate_every: 30 epochs  # full evaluation only at the end, unless the run is extended
