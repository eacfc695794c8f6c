# Transfer learning, for custom photo datasets and small datasets. See docs/fine-tuning.md.
# Each backbone sets its default learning rates.
data:
  transforms: [AlternatingFlip]
model:
  name: dinov2-small
optimizer:
  name: adamw
  groups:
    - {match: ^head/, lr: 2e-3}
schedule:
  name: linear
  warmup: 10%
  warmup_from: 0.1
train:
  fit_to_data: true
  epochs: 1  # on 50,000 images or more; a smaller dataset gets more epochs
  skip_easiest: 0.75
  rescore_every: 5
  drop_last: true
  batch_size: 64
  group_size: 32
  label_smoothing: 0.1
  resolutions:
    - {size: 22, until: 60%}
evaluate:
  precision: auto
log:
  evaluate_every: 0
checkpoint:
  every_seconds: 120
  keep: 2
