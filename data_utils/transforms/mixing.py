"""Transforms that hide part of an image, or blend it with another."""

import numpy as np
from pydantic import PositiveFloat

from data_utils.errors import DataError
from data_utils.transforms.base import Context, Transform, across_row, checked, like
from data_utils.transforms.geometry import Fill, Side


def _spans(starts: np.ndarray, ends: np.ndarray, limit: int) -> list[slice]:
    return list(
        map(slice, starts.clip(0, limit).tolist(), ends.clip(0, limit).tolist(), strict=True)
    )


@checked
class Cutout(Transform):
    """Fills one square of each image: wholly `inside` it, or else centred anywhere."""

    size: Side
    fill: Fill = 0
    inside: bool = True

    def apply(self, images: np.ndarray, context: Context) -> np.ndarray:
        if self.inside and self.size > min(images.shape[1:3]):
            raise DataError(f"Cutout's size {self.size} is larger than the image. Make it smaller.")
        spans = []
        for side in images.shape[1:3]:
            if self.inside:
                starts = context.rng.integers(side - self.size + 1, size=len(images))
            else:
                starts = context.rng.integers(side, size=len(images)) - self.size // 2
            spans.append(_spans(starts, starts + self.size, side))
        fill = like(across_row(self.fill, images, "fill"), images).astype(images.dtype)
        result = images.copy()
        for image, rows, columns in zip(result, *spans, strict=True):
            image[rows, columns] = fill[columns]
        return result


def _mix_labels(name: str, own_share: np.ndarray, context: Context) -> None:
    """Each image's partner is the one before it in the (shuffled) batch."""
    if context.labels is None or np.ndim(context.labels) != 2:
        raise DataError(
            f"{name} needs one-hot labels: pass them, or map OneHot over `label` first."
        )
    share = own_share.astype(np.float32)[:, None]
    context.labels = share * context.labels + (1 - share) * np.roll(context.labels, 1, axis=0)


@checked
class Mixup(Transform):
    """Blends each image and label with another's, in a share drawn from Beta(alpha, alpha)."""

    alpha: PositiveFloat = 1.0

    def apply(self, images: np.ndarray, context: Context) -> np.ndarray:
        share = context.rng.beta(self.alpha, self.alpha, len(images)).astype(np.float32)
        _mix_labels("Mixup", share, context)
        partners = np.roll(images, 1, axis=0)
        result = np.subtract(images, partners, dtype=np.float32)
        result *= share[:, None, None, None]
        result += partners
        return result


@checked
class CutMix(Transform):
    """Pastes a box from another image into each, and blends the labels by the area pasted."""

    alpha: PositiveFloat = 1.0

    def apply(self, images: np.ndarray, context: Context) -> np.ndarray:
        count, height, width, _ = images.shape
        reach = np.sqrt(1 - context.rng.beta(self.alpha, self.alpha, count)) / 2
        spans = []
        for side in (height, width):
            centres, half = context.rng.integers(side, size=count), (reach * side).astype(int)
            spans.append(_spans(centres - half, centres + half, side))
        result, pasted = images.copy(), np.empty(count)
        for index, (rows, columns) in enumerate(zip(*spans, strict=True)):
            result[index, rows, columns] = images[index - 1, rows, columns]
            pasted[index] = (rows.stop - rows.start) * (columns.stop - columns.start)
        _mix_labels("CutMix", 1 - pasted / (height * width), context)
        return result
