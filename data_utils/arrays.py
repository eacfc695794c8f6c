"""Images and labels that are already arrays, in whatever shape and scale people keep them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from data_utils.dataset import Dataset
from data_utils.errors import DataError
from data_utils.holdout import ID_SIZE, ids_of
from data_utils.images import WHITE_16, conform, sensor_range
from data_utils.imageset import ImageSet
from data_utils.labels import number_labels

Range = Sequence[Any]  # the values of black and of white: each one number, or one a channel


def from_arrays(
    splits: Sequence[tuple[np.ndarray, np.ndarray]],
    size: int | None = None,
    scale: Range | None = None,
    names: Sequence[str] | None = None,
    sparse: bool = False,
) -> ImageSet:
    """From (x, y) for training, and perhaps for testing. With `sparse`, classes may be missing."""
    scale = scale or pixel_range([x for x, _ in splits])
    size = size or min(max(16, *channels_last(splits[0][0][:1], "x").shape[1:3]), 512)
    pairs = zip(("y_train", "y_test"), splits, strict=False)
    columns = {name: as_labels(y, len(x), name) for name, (x, y) in pairs}
    if sparse and names is None:
        names = [str(int(label)) for label in np.unique(np.concatenate(list(columns.values())))]
        columns = {name: y.astype(int).astype(str) for name, y in columns.items()}
    names, labels = number_labels(columns, names)
    train, *test = (
        Dataset(image=as_images(x, size, scale), label=y, **_ids(x, size, scale))
        for (x, _), y in zip(splits, labels, strict=True)
    )
    return ImageSet(train, test[0] if test else None, tuple(names), "arrays", "arrays")


def _ids(x: np.ndarray, size: int, scale: Range) -> dict[str, np.ndarray]:
    """Images that had to be resized are known by their originals."""
    is_resized = channels_last(x[:1], "x").shape[1:3] != (size, size)
    return {"id": ids_of(as_images(x, ID_SIZE, scale))} if is_resized else {}


def pixel_range(arrays: Iterable[np.ndarray], name: str = "x") -> Range:
    """The usual scale that the values fit; or else each channel's extremes, as if standardised."""
    lows, highs, are_whole = [], [], True
    for array in (array for array in arrays if array.dtype != np.uint8):
        images = channels_last(array, name)
        lows.append(images.min(axis=0).min(axis=(0, 1)))
        highs.append(images.max(axis=0).max(axis=(0, 1)))
        are_whole &= bool((images[:16] % 1 == 0).all())
    if not lows:
        return 0, 255
    low, high = np.min(lows, axis=0).astype(float), np.max(highs, axis=0).astype(float)
    if not np.isfinite([low, high]).all():
        raise DataError(f"{name} holds values that are not finite. Mend or remove those images.")
    usual = [(0, 1), (-1, 1)]
    if are_whole or high.max() > 32:  # or else rounding would leave few levels
        usual.append(sensor_range(min(int(high.max()), WHITE_16)) if are_whole else (0, 255))
    for black, white in usual:
        slack = 0.002 * (white - black)  # rounding may overshoot a little
        if black - slack <= low.min() and high.max() <= white + slack:
            return black, white
    return low, np.maximum(high, low + 1e-6)


def channels_last(array: np.ndarray, name: str) -> np.ndarray:
    """[images, height, width, channels], from grey, channels-first or flat ones too."""
    if array.dtype.kind not in "buif":
        raise DataError(f"{name} holds {array.dtype} values. Give the pixels, all of one size.")
    shape = array.shape
    if array.ndim == 2:
        channels = 1 if math.isqrt(shape[1]) ** 2 == shape[1] else 3
        if (side := math.isqrt(shape[1] // channels)) ** 2 * channels == shape[1] and side > 1:
            array = _unflattened(array, side, channels)
    elif array.ndim == 3:
        array = array[..., None]
    elif array.ndim == 4 and shape[1] in (1, 3) and shape[3] > 4:
        array = array.transpose(0, 2, 3, 1)
    if array.ndim != 4 or array.shape[3] > 4 or not array.size:
        raise DataError(f"{name} has the shape {shape}. Reshape it to N x H x W x 3.")
    return array


def _unflattened(rows: np.ndarray, side: int, channels: int) -> np.ndarray:
    """Colours may be interleaved or in planes. The true order gives the smoother pictures."""
    interleaved = rows.reshape(-1, side, side, channels)
    planar = rows.reshape(-1, channels, side, side).transpose(0, 2, 3, 1)

    def roughness(images: np.ndarray) -> float:
        return sum(np.abs(np.diff(images[:64].astype(float), axis=axis)).mean() for axis in (1, 2))

    return min(interleaved, planar, key=roughness)


def as_bytes(array: np.ndarray, scale: Range, name: str = "x") -> np.ndarray:
    images = channels_last(array, name)
    if images.dtype == np.uint8:
        return images
    black, white = (np.asarray(end, np.float32) for end in scale)
    levels = (images - black) * (255 / (white - black))
    return np.rint(levels, out=levels).clip(0, 255, out=levels).astype(np.uint8)


def as_images(array: np.ndarray, size: int, scale: Range) -> np.ndarray:
    """uint8 [images, size, size, 3]."""
    channels_last(array, "x")
    if array.dtype == np.uint8:
        return conform(as_bytes(array, scale), size)
    starts = range(0, len(array), 1024)
    return np.concatenate([conform(as_bytes(array[i : i + 1024], scale), size) for i in starts])


def as_labels(labels: np.ndarray, count: int, name: str) -> np.ndarray:
    """One for each of `count` images, from ids, names or one-hot rows."""
    shape = labels.shape
    has_columns = labels.dtype.kind in "buif" and labels.ndim == 2 and shape[1] > 1
    if has_columns and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if not labels.size == count or shape[:1] != (count,):
        raise DataError(
            f"{name} has the shape {shape}, for {count} images. "
            "Give one label, or one one-hot row, for each image."
        )
    return labels.ravel()
