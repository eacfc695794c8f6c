# kuangliu/pytorch-cifar, on the schedule that its 93.02% was measured with.
data:
  transforms:
    - RandomCrop: {padding: 4}
    - RandomHorizontalFlip
    - ToTensor
    - Normalize: {mean: [0.4914, 0.4822, 0.4465], std: [0.2023, 0.1994, 0.2010]}
model:
  name: resnet18
optimizer:
  name: sgd
  lr: 0.1
  momentum: 0.9
  weight_decay: 5e-4
schedule:
  name: step
  drops: [150 epochs, 250 epochs]
train:
  epochs: 350
  batch_size: 128
  group_size: null
published:
  source: kuangliu/pytorch-cifar
  accuracy: 0.9302
  cost: 17.5M images, 58 PFLOP
  departures: The last epoch is reported; the source keeps the best epoch on the test set.
