"""Transforms that change the scale or the layout of the values, and draw nothing."""

from typing import Any

import numpy as np
from PIL import Image
from pydantic import PositiveFloat

from data_utils.transforms.base import Context, Transform, across_row, checked, is_channels_first


@checked
class Rescale(Transform):
    """image * `scale` + `shift`, as float32."""

    scale: float
    shift: float = 0

    def apply(self, images: np.ndarray, context: Context) -> np.ndarray:
        context.byte_scale = False
        result = np.multiply(images, self.scale, dtype=np.float32)
        if self.shift:
            result += self.shift
        return result


@checked
class Normalize(Transform):
    """(image - `mean`) / `std` for each channel, as float32."""

    mean: float | tuple[float, ...]
    std: PositiveFloat | tuple[PositiveFloat, ...]

    def apply(self, images: np.ndarray, context: Context) -> np.ndarray:
        mean, std = across_row(self.mean, images, "mean"), across_row(self.std, images, "std")
        if images.strides[3] > images.strides[2]:  # channels first in memory
            mean, std = mean[0], std[0]
        context.byte_scale = False
        result = np.subtract(images, mean, dtype=np.float32)
        result *= 1 / std
        return result


@checked
class PerImageStandardization(Transform):
    """Gives each image mean 0 and standard deviation 1, as `tf.image` does."""

    def apply(self, images: np.ndarray, context: Context) -> np.ndarray:
        context.byte_scale = False
        flat = images.reshape(len(images), -1).astype(np.float32)
        flat -= flat.mean(axis=1, keepdims=True)
        variance = np.einsum("ij,ij->i", flat, flat) / flat.shape[1]
        flat /= np.sqrt(np.maximum(variance, 1 / flat.shape[1]))[:, None]
        return flat.reshape(images.shape)


def _channels_first(images: Any) -> np.ndarray:
    images = np.asarray(images)
    if images.ndim == 3:
        return images[:, None]
    return images if is_channels_first(images) else images.transpose(0, 3, 1, 2)


@checked
class HWC2CHW(Transform):
    """Moves the channels in front of height and width."""

    def run(self, images: Any, context: Context) -> np.ndarray:
        return np.ascontiguousarray(_channels_first(images))


@checked
class ToTensor(Transform):
    """Channels first, as float32. Bytes are scaled to 0-1; images given as floats are not."""

    def run(self, images: Any, context: Context) -> np.ndarray:
        planes = _channels_first(images)
        result = planes.astype(np.float32, order="C")
        if planes.dtype == np.uint8 or context.byte_scale:
            result /= 255
        context.byte_scale = False
        return result


@checked
class ToPILImage(Transform):
    """Pillow images, from uint8 or from floats in 0-1, in either layout."""

    def run(self, images: Any, context: Context) -> list[Image.Image]:
        pixels = _channels_first(images).transpose(0, 2, 3, 1)
        if pixels.dtype != np.uint8:
            scaled = pixels * 255 if pixels.dtype.kind == "f" and not context.byte_scale else pixels
            pixels = np.rint(scaled).clip(0, 255).astype(np.uint8)
        return [
            Image.fromarray(image[..., 0] if image.shape[2] == 1 else image) for image in pixels
        ]
