"""Rotation, and the policies that draw from a list of operations. They follow torchvision's."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
from pydantic import Field

from data_utils.transforms.base import Context, Transform, across_row, checked

# Each operation takes uint8 [n, height, width, channels], and a magnitude for each image.
Operation = Callable[[np.ndarray, np.ndarray], np.ndarray]
Fill = float | tuple[float, ...]
_LUMA = np.array([0.2989, 0.587, 0.114], np.float32)
_PIXELS_IN_CACHE = 2**14
_LEVELS = np.arange(256, dtype=np.float32)


def warp(images: np.ndarray, matrices: np.ndarray, fill: Fill) -> np.ndarray:
    """Each pixel takes the nearest one to `matrix @ (x, y, 1)`, measured from the centre."""
    _, height, width, _ = images.shape
    down, across = np.indices((height, width), np.float32).reshape(2, -1)
    grid = np.stack([across - (width - 1) / 2, down - (height - 1) / 2, np.ones_like(down)])
    result, few = np.empty(images.shape, images.dtype), max(1, _PIXELS_IN_CACHE // len(down))
    for start in range(0, len(images), few):
        part = slice(start, start + few)
        _warp_into(result[part], images[part], matrices[part], grid, fill)
    return result


def _warp_into(
    result: np.ndarray, images: np.ndarray, matrices: np.ndarray, grid: np.ndarray, fill: Fill
) -> None:
    count, height, width, channels = images.shape
    framed = np.empty((count, height + 2, width + 2, channels), images.dtype)
    framed[:] = across_row(fill, framed, "fill").astype(images.dtype)
    framed[:, 1:-1, 1:-1] = images

    def framed_places(axis: int, side: int) -> np.ndarray:
        shifted = matrices[:, axis] + (0, 0, side / 2 + 1)  # so that cutting off rounds to nearest
        places = shifted.astype(np.float32) @ grid
        return places.clip(0, side + 1, out=places).astype(np.int32)

    places = framed_places(1, height)
    places += np.arange(count, dtype=np.int32)[:, None] * (height + 2)
    places *= width + 2
    places += framed_places(0, width)
    # Channel by channel, because NumPy is slow to copy three values at a time.
    places *= channels
    indices = places.astype(np.intp).reshape(count, height, width)
    for channel in range(channels):
        result[..., channel] = framed.ravel()[channel:].take(indices)


def _matrices(count: int, **entries: np.ndarray) -> np.ndarray:
    """The identity, but for entries named like `xy`: what y adds to the source's x."""
    matrices = np.tile(np.eye(2, 3), (count, 1, 1))
    for name, values in entries.items():
        matrices[:, "xy".index(name[0]), "xyc".index(name[1])] = values
    return matrices


def _rotation(degrees: np.ndarray, *_: int) -> np.ndarray:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return _matrices(len(degrees), xx=cos, xy=-sin, yx=sin, yy=cos)


# From magnitudes, height and width to matrices. A shear keeps the top left corner in place.
MOVES: dict[str, Callable[..., np.ndarray]] = {
    "ShearX": lambda m, height, _: _matrices(len(m), xy=m, xc=m * height / 2),
    "ShearY": lambda m, _, width: _matrices(len(m), yx=m, yc=m * width / 2),
    "TranslateX": lambda m, *_: _matrices(len(m), xc=-np.trunc(m)),
    "TranslateY": lambda m, *_: _matrices(len(m), yc=-np.trunc(m)),
    "Rotate": _rotation,
}


def _blend(images: np.ndarray, other: np.ndarray | float, magnitudes: np.ndarray) -> np.ndarray:
    factor = (1 + magnitudes).astype(np.float32).reshape(-1, 1, 1, 1)
    return (images * factor + other * (1 - factor)).clip(0, 255).astype(np.uint8)


def _grey(images: np.ndarray) -> np.ndarray:
    return np.floor(images[..., :3] @ _LUMA[:, None]) if images.shape[3] >= 3 else images


def _sharpness(images: np.ndarray, magnitudes: np.ndarray) -> np.ndarray:
    smooth = images.astype(np.float32)
    rows = smooth[:, :-2] + smooth[:, 1:-1] + smooth[:, 2:]
    box = rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:]
    smooth[:, 1:-1, 1:-1] = np.rint((box + 4 * smooth[:, 1:-1, 1:-1]) / 13)
    return _blend(images, smooth, magnitudes)


def _by_histogram(tables: Callable[[np.ndarray], np.ndarray]) -> Operation:
    """`tables` maps each channel's 256 counts to its 256 new levels."""

    def operation(images: np.ndarray, _: np.ndarray) -> np.ndarray:
        count, _height, width, channels = images.shape
        starts = 256 * np.arange(count * channels).reshape(count, 1, 1, channels)
        places = images + starts.repeat(width, axis=2)
        counts = np.bincount(places.ravel(), minlength=256 * count * channels).reshape(-1, 256)
        return tables(counts).clip(0, 255).astype(np.uint8).take(places)

    return operation


def _ends(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    used = counts > 0
    return used.argmax(axis=1, keepdims=True), 255 - used[:, ::-1].argmax(axis=1, keepdims=True)


def _stretched(counts: np.ndarray) -> np.ndarray:
    low, high = _ends(counts)
    return np.where(high > low, (_LEVELS - low) * 255 / np.maximum(high - low, 1), _LEVELS)


def _equalised(counts: np.ndarray) -> np.ndarray:
    below = counts.cumsum(axis=1) - counts
    step = np.take_along_axis(below, _ends(counts)[1], axis=1) // 255
    return np.where(step > 0, (below + step // 2) // np.maximum(step, 1), _LEVELS)


def _each(magnitudes: np.ndarray) -> np.ndarray:
    return magnitudes.reshape(-1, 1, 1, 1)


RECOLOURINGS: dict[str, Operation] = {
    "Identity": lambda images, _: images,
    "Brightness": lambda images, m: _blend(images, 0, m),
    "Color": lambda images, m: _blend(images, _grey(images), m),
    "Contrast": lambda images, m: _blend(images, _grey(images).mean((1, 2, 3), keepdims=True), m),
    "Sharpness": _sharpness,
    "Posterize": lambda images, bits: images & _each(256 - 2 ** (8 - bits)).astype(np.uint8),
    "Solarize": lambda images, m: np.where(images >= _each(255 * m), ~images, images),
    "AutoContrast": _by_histogram(_stretched),
    "Equalize": _by_histogram(_equalised),
}


def _apply_drawn(
    images: np.ndarray,
    strengths: np.ndarray,
    limits: tuple[float, ...],
    fill: Fill,
    rng: np.random.Generator,
) -> np.ndarray:
    """One operation for each image, at a strength from 0 to 1 of these `limits`."""
    shear, across, down, degrees, colour, lost_bits = limits
    signed = strengths * rng.choice([-1, 1], len(images))
    magnitudes = {
        **dict.fromkeys(RECOLOURINGS, colour * signed),
        **{"ShearX": shear * signed, "ShearY": shear * signed, "Rotate": degrees * signed},
        **{"TranslateX": across * signed, "TranslateY": down * signed},
        **{"Posterize": np.rint(8 - lost_bits * strengths), "Solarize": 1 - strengths},
    }
    pixels = images if images.dtype == np.uint8 else np.rint(images).clip(0, 255).astype(np.uint8)
    result, drawn = np.empty_like(pixels), rng.integers(len(magnitudes), size=len(images))
    for number, (name, values) in enumerate(magnitudes.items()):
        if (rows := np.flatnonzero(drawn == number)).size and name in MOVES:
            result[rows] = warp(pixels[rows], MOVES[name](values[rows], *images.shape[1:3]), fill)
        elif rows.size:
            result[rows] = RECOLOURINGS[name](pixels[rows], values[rows])
    return result


@checked
class RandomRotation(Transform):
    """Turns each image anticlockwise by up to ± `degrees`, or by an angle between two."""

    degrees: float | tuple[float, float]
    fill: Fill = 0

    def apply(self, images: np.ndarray, context: Context) -> np.ndarray:
        ends = self.degrees if isinstance(self.degrees, tuple) else (-self.degrees, self.degrees)
        degrees = context.rng.uniform(min(ends), max(ends), len(images))
        return warp(images, _rotation(degrees), self.fill)


@checked
class RandAugment(Transform):
    """`num_ops` operations in a row, each at `magnitude` out of `num_magnitude_bins` - 1."""

    num_ops: Annotated[int, Field(ge=0, le=100)] = 2
    magnitude: Annotated[int, Field(ge=0)] = 9
    num_magnitude_bins: Annotated[int, Field(ge=2)] = 31
    fill: Fill = 0

    def __post_init__(self) -> None:
        if self.magnitude >= self.num_magnitude_bins:
            raise ValueError("magnitude must be below num_magnitude_bins")

    def apply(self, images: np.ndarray, context: Context) -> np.ndarray:
        count, height, width, _ = images.shape
        strengths = np.full(count, self.magnitude / (self.num_magnitude_bins - 1))
        limits = (0.3, 150 / 331 * width, 150 / 331 * height, 30, 0.9, 4)
        for _ in range(self.num_ops):
            images = _apply_drawn(images, strengths, limits, self.fill, context.rng)
        return images


@checked
class TrivialAugmentWide(Transform):
    """One operation, at a magnitude drawn from a wide range."""

    num_magnitude_bins: Annotated[int, Field(ge=2, le=10**6)] = 31
    fill: Fill = 0

    def apply(self, images: np.ndarray, context: Context) -> np.ndarray:
        bins = self.num_magnitude_bins
        strengths = context.rng.integers(bins, size=len(images)) / (bins - 1)
        return _apply_drawn(images, strengths, (0.99, 32, 32, 135, 0.99, 6), self.fill, context.rng)
