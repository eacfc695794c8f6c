# Keller Jordan's airbench94_muon: 94.01% with six-view test-time augmentation, mean of 200 runs.
# The source sums its loss over the batch, so its SGD learning rates are multiplied here by 2000,
# and its weight decays (0.004 / learning rate) are divided by 2000.
data:
  transforms:
    - RandomCrop: {padding: 2, padding_mode: reflect}
    - AlternatingFlip
    - ToTensor
    - Normalize: {mean: [0.4914, 0.4822, 0.4465], std: [0.2470, 0.2435, 0.2616]}
model:
  name: airbench94
optimizer:
  name: muon
  lr: 0.24
  momentum: 0.6
  groups:
    - {match: whiten/bias, name: sgd, lr: 106, momentum: 0.85, nesterov: true, weight_decay: 3.7736e-5, until: 37.5%}
    - {match: _shift/beta, name: sgd, lr: 106, momentum: 0.85, nesterov: true, weight_decay: 3.7736e-5}
    - {match: scaled_head, name: sgd, lr: 1340, momentum: 0.85, nesterov: true, weight_decay: 2.9851e-6}
schedule:
  name: linear
train:
  epochs: 8
  batch_size: 2000
  group_size: 125
  drop_last: true
  label_smoothing: 0.2
evaluate:
  views: 6
published:
  source: Keller Jordan, airbench94_muon
  accuracy: 0.9401
  metric: tta_accuracy
  cost: 0.4M images, 0.29 PFLOP
  departures: >-
    Ghost BatchNorm uses microbatches of 125 instead of the batch of 2,000, to fit laptop memory.
    Whitening is fitted on every tenth training image instead of the first 5,000.
