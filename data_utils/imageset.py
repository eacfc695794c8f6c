"""A labelled image set, as every format reads it, and what can be said about one."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from data_utils.dataset import Dataset
from data_utils.holdout import HELD_OUT_SHARE, content_ids, hold_out_by_position, hold_out_share
from data_utils.images import WHITE_16
from data_utils.text import Lookup, Vocab

CIFAR10_CLASSES = (
    *("airplane", "automobile", "bird", "cat", "deer"),
    *("dog", "frog", "horse", "ship", "truck"),
)
_OFFICIAL_CONTENT = ("3ee5543babe632ad", "68b8d39d5b26215e")


@dataclasses.dataclass(frozen=True)
class ImageSet:
    """Splits with the columns `image` (uint8, [n, size, size, 3]) and `label` (int64, [n])."""

    train: Dataset
    test: Dataset | None
    class_names: tuple[str, ...]
    format: str
    source: str
    test_is_held_out: bool = False
    original_size: int = 32  # the longest side of any image, before it was resized
    white: int = WHITE_16  # the value that was taken for white in any 16-bit files

    def splits(self) -> dict[str, Dataset]:
        """The splits that exist, by name."""
        return {"train": self.train} | ({} if self.test is None else {"test": self.test})

    @property
    def image_size(self) -> int:
        return self.train.take(np.arange(1))["image"].shape[1]

    @functools.cached_property
    def is_uneven(self) -> bool:
        """Whether plain accuracy would mostly tell of the larger classes."""
        return any(is_uneven(split["label"]) for split in self.splits().values())

    def with_test_set(self, by_position: bool = False) -> ImageSet:
        """This set, with about a tenth held out if it has no test images of its own."""
        if self.test is not None:
            return self
        if by_position:
            count = max(1, round(HELD_OUT_SHARE * len(self.train)))
            train, test = hold_out_by_position(self.train, count)
        else:
            train, test = hold_out_share(self.train)
        return dataclasses.replace(self, train=train, test=test, test_is_held_out=True)

    def with_classes(self, names: Sequence[str]) -> ImageSet:
        """With its labels numbered by `names`, among which are all of its classes."""
        ids = np.array(Lookup(Vocab(names))(self.class_names))
        splits = {
            name: one.with_column("label", ids[one["label"]]) for name, one in self.splits().items()
        }
        train, test = splits["train"], splits.get("test")
        return dataclasses.replace(self, train=train, test=test, class_names=tuple(names))

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes with any pixel, label or position, but not with the file format."""
        digest = hashlib.sha256(str(len(self.class_names)).encode())
        for split in self.splits().values():
            digest.update(split["label"].astype("<i8").tobytes())
            for images in split.chunks("image"):
                digest.update(np.ascontiguousarray(images).data)
        return digest.hexdigest()[:16]

    @functools.cached_property
    def is_official(self) -> bool:
        """Whether both splits hold exactly CIFAR-10's images and labels, in any order."""
        splits = self.splits().values()
        sizes = [len(split) for split in splits]
        return sizes == [50_000, 10_000] and tuple(map(_content, splits)) == _OFFICIAL_CONTENT

    def summary(self) -> dict[str, str | bool]:
        """What a result needs to say about its data."""
        return {
            "source": "CIFAR-10" if self.is_official else Path(self.source).name,
            "format": self.format,
            "fingerprint": self.fingerprint,
            "uneven": self.is_uneven,
            "official": self.is_official,
            "test_is_held_out": self.test_is_held_out,
        }

    def test_images_in_train(self) -> list[int]:
        """The test rows whose pixels equal a training image's."""
        if self.test is None:
            return []
        is_known = np.isin(content_ids(self.test), content_ids(self.train))
        return np.flatnonzero(is_known).tolist()


def is_uneven(labels: np.ndarray) -> bool:
    """Whether one class has twice the images of another, beyond what chance would make."""
    counts = np.unique_counts(labels).counts
    chi_squared = counts.var() / counts.mean() * len(counts)
    is_chance = chi_squared < len(counts) + 4 * (2 * len(counts)) ** 0.5
    return bool(counts.max() >= 2 * counts.min() and not is_chance)


def _content(split: Dataset) -> str:
    pairs = zip(content_ids(split).tolist(), split["label"].tolist(), strict=True)
    return hashlib.sha256(repr(sorted(pairs)).encode()).hexdigest()[:16]


class Statistics(NamedTuple):
    """Of a split's pixels, on the 0-255 scale."""

    mean: np.ndarray  # [3]
    std: np.ndarray  # [3]
    mean_image: np.ndarray  # [size, size, 3]


def pixel_statistics(split: Dataset) -> Statistics:
    """Exact, in one pass and constant memory."""
    counts = np.zeros((3, 256))
    total: np.ndarray = np.zeros(())
    for images in split.chunks("image"):
        sheet = Image.fromarray(images.reshape(len(images), -1, 3))
        counts += np.reshape(sheet.histogram(), (3, 256))
        total = total + images.sum(axis=0, dtype=np.uint32)
    shares, levels = counts / counts[0].sum(), np.arange(256)
    mean = (shares * levels).sum(axis=1)
    variance = (shares * (levels - mean[:, None]) ** 2).sum(axis=1)
    return Statistics(mean, np.sqrt(variance), total / len(split))
