# He et al. 2015, Table 6: 93.39%, the mean of five runs.
extends: resnet20
model:
  name: resnet110
schedule:
  warmup: 400  # the paper warms up until the training error is under 80%: about 400 steps
  warmup_from: 0.1
  warmup_shape: constant
published:
  accuracy: 0.9339
  cost: 8.2M images, 12 PFLOP
