"""The Python API: `cifar10.train` and `cifar10.load`."""
