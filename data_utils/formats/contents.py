"""What every reader hands over, and lists of class names."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_utils.dataset import Dataset
from data_utils.errors import DataError
from data_utils.files import text_lines
from data_utils.images import Encoded, encode
from data_utils.imageset import CIFAR10_CLASSES
from data_utils.labels import clean_name

_TITLE = re.compile(r"#.*|.*:|(class(es)?|labels?|categor(y|ies)|names?)([ _]?names?)?", re.I)


class Split(NamedTuple):
    """Labels, and the images still to be read: as chunks of uint8 pixels, or as image files."""

    labels: np.ndarray
    arrays: Iterable[np.ndarray] = ()
    encoded: Iterable[Encoded] | None = None


@dataclasses.dataclass
class Contents:
    format: str
    class_names: Sequence[str]
    train: Split
    test: Split | None = None
    _: dataclasses.KW_ONLY
    coarse: Callable[[], Contents] | None = None  # the same with CIFAR-100's superclasses

    def with_labels(self, kind: str, source: Path) -> Contents:
        if kind == "fine":
            return self
        if self.coarse is None:
            raise DataError(f"{source} has no coarse labels: only CIFAR-100 does. Use fine ones.")
        return self.coarse()

    def splits(self) -> dict[str, Split]:
        return {"train": self.train} | ({} if self.test is None else {"test": self.test})


class Found(NamedTuple):
    """The files of a set, listed but not yet opened. `raw_bytes` is set if none needs decoding."""

    files: Sequence[str | Path]
    read: Callable[[], Contents]
    raw_bytes: int | None = None


def read_class_list(path: Path | None, columns: dict[str, np.ndarray]) -> list[str] | None:
    """One name a line, in the order of the labels in `columns`. A title above them is dropped."""
    if path is None:
        return None
    if not (names := [clean_name(line) for line in text_lines(path) if line.strip()]):
        raise DataError(f"{path} is empty. List the class names in it, one a line, or remove it.")
    used = {label for values in columns.values() for label in np.unique(values).tolist()}
    is_one_over = len(names) == len(used) + 1
    if names[0] not in used and len(names) > len(used) and _TITLE.fullmatch(names[0]):
        return names[1:]
    if is_one_over and used == set(range(len(used))) and tuple(names) != CIFAR10_CLASSES:
        raise DataError(
            f"{path} lists {len(names)} names for {len(used)} labels. If its first line, "
            f"{names[0]!r}, is a title, remove that. If not, remove {names[-1]!r}, "
            "which has no images."
        )
    return names


def write_class_list(names: Iterable[str], path: Path) -> None:
    path.write_text("".join(f"{name}\n" for name in names), encoding="utf-8")


def png_files(split: Dataset) -> Iterator[tuple[bytes, int]]:
    """Each image as a PNG file's bytes, with its label."""
    from tqdm import tqdm

    images = (image for chunk in split.chunks("image") for image in chunk)
    pairs = zip(map(encode, images), split["label"].tolist(), strict=True)
    yield from tqdm(pairs, "Writing", len(split), unit=" images", disable=None, leave=False)
