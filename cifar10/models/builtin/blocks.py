"""Layers with PyTorch's conventions, which most published recipes assume."""

from keras import KerasTensor, initializers, layers


def create_torch_init() -> initializers.Initializer:
    return initializers.VarianceScaling(1 / 3, "fan_in", "uniform")


def create_bias_init(fan_in: int) -> initializers.Initializer:
    return initializers.RandomUniform(-(fan_in**-0.5), fan_in**-0.5)


def relu(x: KerasTensor) -> KerasTensor:
    return layers.Activation("relu")(x)
