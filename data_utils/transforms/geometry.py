"""Transforms that move pixels: crops, flips and resizing."""

import functools
from typing import Annotated, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field, PositiveFloat

from data_utils.errors import DataError
from data_utils.transforms.base import (
    Context,
    Stream,
    Transform,
    across_row,
    checked,
    generator,
    like,
)

MAX_SIDE = 4096
# On rows up to this long, a filter padded with zeros between channels beats two transpositions.
_WHOLE_ROW_VALUES = 256
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Size = Side | tuple[Side, Side]
Fill = float | tuple[float, ...]
Probability = Annotated[float, Field(ge=0, le=1)]


def height_and_width(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def _check_fits(name: str, size: Size, shape: tuple[int, ...]) -> tuple[int, int]:
    height, width = height_and_width(size)
    if height > shape[1] or width > shape[2]:
        raise DataError(
            f"{name} cannot cut {height}x{width} from {shape[1]}x{shape[2]}. Make its size smaller."
        )
    return height, width


def _pixels(images: np.ndarray) -> np.ndarray:
    """A view with each pixel as one item, which NumPy moves far faster than three channels."""
    return np.ascontiguousarray(images).view(f"V{images.shape[3] * images.itemsize}")


@checked
class CenterCrop(Transform):
    """Cuts out the middle."""

    size: Size

    def apply(self, images: np.ndarray, context: Context) -> np.ndarray:
        height, width = _check_fits("CenterCrop", self.size, images.shape)
        top, left = (images.shape[1] - height) // 2, (images.shape[2] - width) // 2
        return images[:, top : top + height, left : left + width]


@checked
class RandomCrop(Transform):
    """Pads every side, then cuts out `size` (by default the image's own) at a random place."""

    size: Size | None = None
    padding: Annotated[int, Field(ge=0, le=MAX_SIDE)] = 0
    fill: Fill = 0
    padding_mode: Literal["constant", "reflect", "edge", "symmetric"] = "constant"

    def apply(self, images: np.ndarray, context: Context) -> np.ndarray:
        count, _, _, channels = images.shape
        padded = self._pad(images) if self.padding else images
        size = self.size or (images.shape[1], images.shape[2])
        height, width = _check_fits("RandomCrop", size, padded.shape)
        rows = padded.reshape(count, padded.shape[1], -1)
        windows = sliding_window_view(rows, (height, width * channels), axis=(1, 2))
        top = context.rng.integers(padded.shape[1] - height + 1, size=count)
        left = context.rng.integers(padded.shape[2] - width + 1, size=count)
        return windows[np.arange(count), top, left * channels].reshape(count, height, width, -1)

    def _pad(self, images: np.ndarray) -> np.ndarray:
        count, height, width, channels = images.shape
        margin = self.padding
        if self.padding_mode != "constant":
            margins = [(0, 0), (margin, margin), (margin, margin), (0, 0)]
            return np.pad(_pixels(images), margins, self.padding_mode).view(images.dtype)
        padded = np.empty((count, height + 2 * margin, width + 2 * margin, channels), images.dtype)
        row = like(across_row(self.fill, padded, "fill"), images)
        padded[:] = np.broadcast_to(row, padded.shape[1:]).astype(images.dtype, order="C")
        padded[:, margin:-margin, margin:-margin] = images
        return padded


def _mirror(images: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    result = np.array(images, order="C")
    _, height, width, channels = images.shape
    rows = result.reshape(-1, height, width * channels)
    backwards = np.arange(width * channels).reshape(width, channels)[::-1].ravel()
    rows[chosen] = rows[chosen].take(backwards, axis=2, mode="wrap")
    return result


@checked
class RandomHorizontalFlip(Transform):
    """Mirrors each image with probability `p`."""

    p: Probability = 0.5

    def apply(self, images: np.ndarray, context: Context) -> np.ndarray:
        return _mirror(images, context.rng.random(len(images)) < self.p)


@checked
class AlternatingFlip(Transform):
    """Mirrors a random half in the first epoch, and each image the other way in the next."""

    def apply(self, images: np.ndarray, context: Context) -> np.ndarray:
        first = _first_flips(context.seed, int(context.ids.max()).bit_length())[context.ids]
        return _mirror(images, first != bool(context.epoch % 2))


@functools.lru_cache(maxsize=8)
def _first_flips(seed: int, row_bits: int) -> np.ndarray:
    # A longer draw starts with the shorter one, so a row's value does not depend on `row_bits`.
    return generator(seed, Stream.FLIP).random(1 << row_bits) < 0.5


def _resample(images: np.ndarray, vertical: np.ndarray, horizontal: np.ndarray) -> np.ndarray:
    """Weigh rows by `vertical` [.., new, old], then columns by `horizontal`, as two products."""
    count, height, _, channels = images.shape
    rows = vertical @ images.reshape(count, height, -1).astype(np.float32)
    if len(horizontal) == 1 and rows.shape[2] <= _WHOLE_ROW_VALUES:
        spread = np.kron(horizontal[0].T, np.eye(channels, dtype=np.float32))
        return like(rows @ spread, images).reshape(count, rows.shape[1], -1, channels)
    columns = _pixels(rows.reshape(count, rows.shape[1], -1, channels)).swapaxes(1, 2)
    flat = np.ascontiguousarray(columns).view(np.float32).reshape(count, columns.shape[1], -1)
    result = like(horizontal @ flat, images).reshape(count, -1, rows.shape[1], channels)
    return np.ascontiguousarray(_pixels(result).swapaxes(1, 2)).view(result.dtype)


def _triangle(old: int, new: int, start: np.ndarray, length: np.ndarray) -> np.ndarray:
    """Pillow's bilinear filter, [n, new, old], for the spans `start` to `start + length`."""
    start, length = (x.astype(np.float32)[:, None, None] for x in (start, length))
    sources = np.arange(old, dtype=np.float32) + 0.5 - start
    centres = (np.arange(new, dtype=np.float32)[:, None] + 0.5) * (length / new)
    weights = np.maximum(np.maximum(length / new, 1) - np.abs(sources - centres), 0)
    weights *= (sources > 0) & (sources < length)
    return weights / weights.sum(axis=2, keepdims=True)


@functools.lru_cache(maxsize=8)
def _whole_triangle(old: int, new: int) -> np.ndarray:
    return _triangle(old, new, np.zeros(1), np.array([old]))


@checked
class Resize(Transform):
    """Bilinear, antialiased. One number sets the shorter side; two set height and width."""

    size: Size

    def apply(self, images: np.ndarray, context: Context) -> np.ndarray:
        old = images.shape[1:3]
        size = self.size
        new = tuple(size * side // min(old) for side in old) if isinstance(size, int) else size
        if new == old:
            return images
        return _resample(images, *map(_whole_triangle, old, new, strict=True))


@checked
class RandomResizedCrop(Transform):
    """Cuts out a random share (`scale`) of the area in a random aspect `ratio`; resizes it."""

    size: Size
    scale: tuple[Probability, Probability] = (0.08, 1.0)
    ratio: tuple[PositiveFloat, PositiveFloat] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        if self.scale[0] > self.scale[1] or self.ratio[0] > self.ratio[1]:
            raise ValueError("give scale and ratio as (lowest, highest)")

    def apply(self, images: np.ndarray, context: Context) -> np.ndarray:
        count, old_height, old_width, _ = images.shape
        tops, lefts, heights, widths = self.boxes(count, old_height, old_width, context.rng)
        height, width = height_and_width(self.size)
        vertical = _triangle(old_height, height, tops, heights)
        return _resample(images, vertical, _triangle(old_width, width, lefts, widths))

    def boxes(
        self, count: int, height: int, width: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, ...]:
        """Tops, lefts, heights, widths: the first of ten tries that fits, else the largest box."""
        area = height * width * rng.uniform(*self.scale, (count, 10))
        ratio = np.exp(rng.uniform(np.log(self.ratio[0]), np.log(self.ratio[1]), (count, 10)))
        heights, widths = np.rint(np.sqrt(area / ratio)), np.rint(np.sqrt(area * ratio))
        fits = (heights > 0) & (heights <= height) & (widths > 0) & (widths <= width)
        first = np.arange(count), fits.argmax(axis=1)
        heights = np.where(fits[first], heights[first], np.clip(width / self.ratio[0], 1, height))
        widths = np.where(fits[first], widths[first], np.clip(height * self.ratio[1], 1, width))
        heights, widths = np.rint(heights).astype(int), np.rint(widths).astype(int)
        return rng.integers(height - heights + 1), rng.integers(width - widths + 1), heights, widths
