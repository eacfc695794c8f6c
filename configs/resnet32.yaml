# He et al. 2015, Table 6: 92.49%.
extends: resnet20
model:
  name: resnet32
published:
  accuracy: 0.9249
  cost: 8.2M images, 3.4 PFLOP
