# He et al. 2015, Table 6: 93.03%.
extends: resnet20
model:
  name: resnet56
published:
  accuracy: 0.9303
  cost: 8.2M images, 6.2 PFLOP
