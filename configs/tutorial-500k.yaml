# The tutorial's network on the long schedule of its NumPy rewrite, which reports no accuracy.
extends: tutorial
schedule:
  drops: [130000, 260000, 390000]
train:
  steps: 500000
published:
  source: The tutorial's NumPy rewrite
  accuracy: null
  cost: 64M images, 7.1 PFLOP
  departures: ""
