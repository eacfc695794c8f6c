"""Backbones with published weights, each a file with an entry in `MODEL_SPECS`.

Its `build_features(pixels, backbone, **options)` returns one vector for each image. It is called
once more for each of `train.resolutions`, with the same `backbone`.
"""

from collections.abc import Callable, Mapping

import numpy as np
from keras import KerasTensor, Layer, Model, layers, ops

from cifar10.errors import InputError
from cifar10.models.weights import get_named_weights

type Arrays = Mapping[str, np.ndarray]

_IMAGENET_MEAN, _IMAGENET_STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


class Backbone:
    """A backbone's layers, each with the function that extracts its weights from the hub's file."""

    def __init__(self) -> None:
        self.scale = 1.0  # of the input size; below 1 only for progressive resizing
        self._layers: dict[str, tuple[Layer, Callable]] = {}

    def __call__(self, layer: Layer, extract: Callable, *inputs: KerasTensor) -> KerasTensor:
        """Call the first layer that was given under this name, so that all resolutions share it."""
        return self._layers.setdefault(layer.name, (layer, extract))[0](*inputs)

    def convert_weights(self, arrays: Arrays, model: Model) -> Arrays:
        """From the names and layouts of the hub's file to those of `model`."""
        names = {id(weight): name for name, weight in get_named_weights(model).items()}
        try:
            return {
                names[id(weight)]: np.reshape(array, weight.shape)
                for layer, extract in self._layers.values()
                for weight, array in zip(layer.weights, extract(arrays), strict=True)
            }
        except (KeyError, ValueError) as error:
            raise InputError(
                f"The pretrained weights do not match the model ({error}). Check model.options, "
                "and that any model.weights is this model's file."
            ) from error

    def preprocess(self, pixels: KerasTensor, size: int) -> KerasTensor:
        """Normalize as for ImageNet, and resize by two matrix products, which any runtime has."""
        scale, offset = 1 / (255 * _IMAGENET_STD), -_IMAGENET_MEAN / _IMAGENET_STD
        x = layers.Rescaling(scale.tolist(), offset.tolist())(pixels)
        for axis, equation in {2: "bhwc,wx->bhxc", 1: "bhwc,hy->bywc"}.items():
            if x.shape[axis] == size:
                continue
            matrix = compute_bicubic_matrix(x.shape[axis], size)
            if self.scale < 1:  # a low resolution must add no weights to the model
                x = ops.einsum(equation, x, matrix)
                continue
            shape = [size if index == axis else length for index, length in enumerate(x.shape)][1:]
            layer = layers.EinsumDense(equation, shape, name=f"resize{axis}", trainable=False)
            x = self(layer, lambda _, matrix=matrix: [matrix], x)
        return x


def compute_bicubic_matrix(old_size: int, new_size: int) -> np.ndarray:
    """[old_size, new_size]: Pillow's filter, which antialiases when it downsamples."""
    centers = (np.arange(new_size) + 0.5) * old_size / new_size
    distance = np.abs(np.arange(old_size)[:, None] + 0.5 - centers) / max(1, old_size / new_size)
    near = 1.5 * distance**3 - 2.5 * distance**2 + 1
    far = -0.5 * (distance - 1) * (distance - 2) ** 2
    weights = np.where(distance < 1, near, far * (distance < 2))
    return (weights / weights.sum(axis=0)).astype(np.float32)
