"""Random changes of brightness and contrast."""

import numpy as np
from pydantic import NonNegativeFloat

from data_utils.transforms.base import Context, Transform, checked, like

_LUMA = np.array([0.2989, 0.587, 0.114], np.float32)


def _draw(low: float, high: float, images: np.ndarray, context: Context) -> np.ndarray:
    return context.rng.uniform(low, high, (len(images), 1, 1, 1)).astype(np.float32)


def _channel_means(floats: np.ndarray) -> np.ndarray:
    """[n, 1, 1, channels]. Over rows first, because NumPy is slow over an axis of three."""
    return floats.mean(axis=1, keepdims=True).mean(axis=2, keepdims=True)


@checked
class RandomBrightness(Transform):
    """Adds one number from -`max_delta` to `max_delta` to each image. Gives unclipped floats."""

    max_delta: NonNegativeFloat

    def apply(self, images: np.ndarray, context: Context) -> np.ndarray:
        return images + _draw(-self.max_delta, self.max_delta, images, context)


@checked
class RandomContrast(Transform):
    """Scales each channel about its mean by `lower` to `upper`. Gives unclipped floats."""

    lower: NonNegativeFloat
    upper: NonNegativeFloat

    def __post_init__(self) -> None:
        if self.lower > self.upper:
            raise ValueError("lower must not be above upper")

    def apply(self, images: np.ndarray, context: Context) -> np.ndarray:
        factor = _draw(self.lower, self.upper, images, context)
        result = images.astype(np.float32)
        offset = _channel_means(result) * (1 - factor)
        result *= factor
        result += offset.repeat(images.shape[2], axis=2)
        return result


@checked
class ColorJitter(Transform):
    """Scales brightness, then contrast about the grey mean, each by 1 plus or minus up to this."""

    brightness: NonNegativeFloat = 0
    contrast: NonNegativeFloat = 0

    def apply(self, images: np.ndarray, context: Context) -> np.ndarray:
        result = images * _draw(max(0, 1 - self.brightness), 1 + self.brightness, images, context)
        if context.byte_scale:
            result.clip(0, 255, out=result)
        if self.contrast:
            factor = _draw(max(0, 1 - self.contrast), 1 + self.contrast, images, context)
            means = _channel_means(result)
            grey = means[..., :3] @ _LUMA[:, None] if images.shape[3] >= 3 else means
            result *= factor
            result += grey * (1 - factor)
        return like(result, images)
