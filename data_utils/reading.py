"""The ways in: any supported path as an ImageSet, or as the four arrays of cs231n."""

import logging
import os
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from data_utils import cache, formats
from data_utils.demo import demo_data
from data_utils.download import OFFICIAL, find_official
from data_utils.errors import DataError
from data_utils.files import writable_cache
from data_utils.formats.contents import Contents
from data_utils.imageset import ImageSet

log = logging.getLogger(__name__)

DEMO = "demo"
_IN_MEMORY_BYTES = 400_000_000


def load(path: str | Path | None = None, size: int = 32, labels: str = "fine") -> ImageSet:
    """Read any supported format. `labels` may be "coarse" for CIFAR-100.

    None finds or downloads CIFAR-10, and "cifar100" CIFAR-100. "demo" makes the demo data.
    """
    if labels not in ("fine", "coarse") or (path == DEMO and labels != "fine"):
        raise DataError(f"labels is {labels!r}. Use fine, or for CIFAR-100 coarse.")
    if path == DEMO:
        return demo_data(size)
    named = path or "cifar10"
    if named in OFFICIAL and not (path and os.path.exists(path)):
        named = find_official(str(named))
    source = Path(os.path.abspath(os.path.expanduser(named)))
    if not os.path.exists(source):
        raise DataError(f"{source} does not exist. Give the path of a data folder or file.")
    try:
        data = _read(source, size, labels)
    except OSError as error:
        raise DataError(f"Cannot load {source}: {error}") from error
    counts = np.bincount(data.train["label"], minlength=len(data.class_names))
    unseen = np.setdiff1d([] if data.test is None else data.test["label"], counts.nonzero())
    if names := [data.class_names[label] for label in unseen]:
        more = f" So do {len(names) - 1} more." * (len(names) > 1)
        log.warning(
            "In %s, class %s has test images and no training images, and cannot be learnt.%s",
            *(source, names[0], more),
        )
    return data


def _read(source: Path, size: int, labels: str) -> ImageSet:
    found, place = formats.recognise(source)

    def prepare(workshop: Path) -> Callable[[], Contents]:
        read = found.read if found else formats.unpacked(place, workshop)
        return lambda: read().with_labels(labels, place)

    if found and found.raw_bytes and found.raw_bytes * max(1, size / 32) ** 2 < _IN_MEMORY_BYTES:
        return cache.in_memory(prepare(place)(), size, place)
    try:
        return cache.cached(prepare, found.files if found else [place], size, place, labels)
    except DataError as error:  # name the archive, not the folder that it was unpacked to
        inside = re.escape(str(writable_cache() / "decoded")) + r"\S+?unpacked"
        raise DataError(re.sub(inside, lambda _: str(place), str(error))) from error


def load_CIFAR10(
    path: str | Path | None = None, dtype: DTypeLike = np.float64
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """X_train, y_train, X_test, y_test. Images are [n, 32, 32, 3], 0-255, in file order."""
    data = load(path).with_test_set()
    if data.test_is_held_out:
        log.warning("%s has no labelled test set: about a tenth is held out.", data.source)
    train, test = data.splits().values()
    return train["image"].astype(dtype), train["label"], test["image"].astype(dtype), test["label"]
