"""What all transforms share: one image or a batch in, separate draws for each image."""

import dataclasses
import enum
import inspect
from collections.abc import Callable, Sequence
from typing import Any, dataclass_transform

import numpy as np
import pydantic
from PIL import Image

from data_utils.errors import DataError


class Stream(enum.IntEnum):
    """The uses of one seed, kept apart."""

    ORDER = 1
    BATCH = 2
    FLIP = 3
    MODEL = 4


def generator(seed: int, stream: Stream, *position: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *position)))


@dataclasses.dataclass
class Context:
    """What a transform may know about a batch besides its pixels."""

    rng: np.random.Generator
    ids: np.ndarray  # each image's row in its dataset
    seed: int = 0
    epoch: int = 0
    labels: np.ndarray | None = None  # Mixup and CutMix replace these
    byte_scale: bool = False  # whether floats stand for the 0-255 of the bytes that they came from


@dataclass_transform()
def checked[T](cls: type[T]) -> type[T]:
    """Make a dataclass whose arguments are validated, from Python and from YAML alike."""
    rules = pydantic.ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)
    return pydantic.dataclasses.dataclass(cls, config=rules)  # type: ignore[return-value]


def is_channels_first(images: np.ndarray) -> bool:
    """Whether a batch is [n, channels, height, width]."""
    return images.shape[1] in (1, 3) and images.shape[3] > 4


class Transform:
    """Subclasses write `apply`, for a batch laid out as [n, height, width, channels]."""

    def apply(self, images: np.ndarray, context: Context) -> Any:
        raise NotImplementedError

    def run(self, images: Any, context: Context) -> Any:
        """`apply`, for a batch in any layout. The layout is kept."""
        images = np.asarray(images)
        context.byte_scale |= images.dtype == np.uint8
        if images.ndim == 3:
            return self.apply(images[..., None], context)[..., 0]
        if images.ndim != 4:
            raise DataError(
                f"{type(self).__name__} takes images, not the shape {images.shape[1:]}."
            )
        if is_channels_first(images):
            return self.apply(images.transpose(0, 2, 3, 1), context).transpose(0, 3, 1, 2)
        return self.apply(images, context)

    def __call__(
        self,
        images: Any,
        labels: np.ndarray | None = None,
        *,
        seed: int | np.random.Generator | None = None,
    ) -> Any:
        """Transform an image or a batch. With `labels`, return (images, labels)."""
        array = np.asarray(images.convert("RGB") if _has_palette(images) else images)
        single = array.ndim < 3 or (
            array.ndim == 3 and (array.shape[2] <= 4 or len(array) in (1, 3))
        )
        batch = array[None] if single else array
        context = Context(np.random.default_rng(seed), np.arange(len(batch)), labels=labels)
        result = self.run(batch, context)
        result = result[0] if single else result
        return result if labels is None else (result, context.labels)


def _has_palette(image: object) -> bool:
    return isinstance(image, Image.Image) and image.mode == "P"


class Compose(Transform):
    """Applies `transforms` in order. A plain function among them counts as a Lambda."""

    def __init__(self, transforms: Sequence[Callable]) -> None:
        self.transforms = [t if isinstance(t, Transform) else Lambda(t) for t in transforms]

    def run(self, images: Any, context: Context) -> Any:
        for transform in self.transforms:
            images = transform.run(images, context)
        return images


class Lambda(Transform):
    """Applies `function(image)` to each image, or to the whole batch if `batched`.

    A function with a parameter named `rng` gets the seeded generator to draw from.
    """

    def __init__(self, function: Callable, batched: bool = False) -> None:
        self.function = function
        self.batched = batched
        self._draws = "rng" in _parameter_names(function)

    def run(self, images: Any, context: Context) -> Any:
        extra = {"rng": context.rng} if self._draws else {}
        context.byte_scale = False  # the function may change the scale
        if self.batched:
            return self.function(images, **extra)
        return np.stack([self.function(image, **extra) for image in images])


def _parameter_names(function: Callable) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:  # built-in functions may have no signature
        return []


def like(values: np.ndarray, original: np.ndarray) -> np.ndarray:
    """Computed floats in the type of `original`: rounded and clipped if that is uint8."""
    if original.dtype != np.uint8:
        return values
    return np.rint(values, out=values).clip(0, 255, out=values).astype(np.uint8)


def across_row(values: Sequence[float] | float, images: np.ndarray, name: str) -> np.ndarray:
    """One value, or one a channel, as [width, channels]: NumPy is slow over an axis of three."""
    if np.size(values) not in (1, images.shape[3]):
        raise DataError(f"{name} has {np.size(values)} values for {images.shape[3]} channel(s).")
    return np.full(images.shape[2:], values, np.float32)
