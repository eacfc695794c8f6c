"""Setting images aside by their content, so that each keeps its side wherever its file goes."""

import hashlib
from collections.abc import Iterator

import numpy as np

from data_utils.dataset import Dataset
from data_utils.errors import DataError
from data_utils.images import conform

ID_SIZE = 32  # an image is known by its pixels at this size, whatever size it is loaded at
HELD_OUT_SHARE = 0.1


def digests(images: np.ndarray) -> Iterator[bytes]:
    return (hashlib.sha256(image.tobytes()).digest()[:16] for image in images)


def ids_of(images: np.ndarray) -> np.ndarray:
    return np.frombuffer(b"".join(digests(conform(images, ID_SIZE))), "<u8")[::2]


def content_ids(split: Dataset) -> np.ndarray:
    """A number for each image, which only its duplicates share."""
    if "id" in split.columns:  # made from the originals, before these were resized
        return split["id"]
    return np.concatenate([ids_of(images) for images in split.chunks("image")])


def hold_out_share(dataset: Dataset) -> tuple[Dataset, Dataset]:
    """Split into (the rest, about a tenth). An image's side depends on that image alone.

    Only in tiny sets do the others matter: each class keeps an image, and one is always held out.
    """
    ids, labels = content_ids(dataset), dataset["label"]
    spare = _spare(ids, labels)
    if not spare.any():
        raise DataError("No class has two different images, so none can be held out. Add images.")
    held = spare & (ids < HELD_OUT_SHARE * 2**64)
    return _parted(dataset, held if held.any() else ids == ids[spare].min())


def hold_out(
    dataset: Dataset, count: int, unfit: np.ndarray | None = None
) -> tuple[Dataset, Dataset]:
    """Split into (the rest, `count` images and their duplicates), with each class in proportion.

    Images whose ids are among `unfit` stay with the rest.
    """
    ids, labels = content_ids(dataset), dataset["label"]
    firsts = np.unique(ids, return_index=True)[1]
    firsts = firsts[(_spare(ids, labels) & ~np.isin(ids, () if unfit is None else unfit))[firsts]]
    order = firsts[_in_turns(labels[firsts], np.bincount(labels))]
    _check_spare(count, len(labels), len(order))
    return _parted(dataset, np.isin(ids, ids[order[:count]]))


def hold_out_by_position(dataset: Dataset, count: int) -> tuple[Dataset, Dataset]:
    """As runs of format 1 had it. RandomState's stream is the same in every NumPy release."""
    labels = dataset["label"]
    shuffled = np.random.RandomState(0).permutation(len(labels))
    sizes = np.bincount(labels)
    _check_spare(count, len(labels), len(labels) - int(np.count_nonzero(sizes)))
    order = shuffled[_in_turns(labels[shuffled], sizes)]
    return _parted(dataset, np.isin(np.arange(len(labels)), order[:count]))


def _spare(ids: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """All but the image of each class that is the last to go."""
    last = np.zeros(labels.max() + 1, ids.dtype)
    np.maximum.at(last, labels, ids)
    return ~np.isin(ids, last)


def _in_turns(labels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """An order that takes from each class in proportion to its size, and a whole class last."""
    by_class = np.argsort(labels, kind="stable")
    ordered = labels[by_class]
    rank, size = np.arange(len(labels)) - np.searchsorted(ordered, ordered), sizes[ordered]
    return by_class[np.argsort(np.where(rank == size - 1, 2, (rank + 0.5) / size), kind="stable")]


def _check_spare(count: int, total: int, spare: int) -> None:
    if count > spare:
        raise DataError(f"Cannot hold out {count} of {total} images: at most {spare} are spare.")


def _parted(dataset: Dataset, held: np.ndarray) -> tuple[Dataset, Dataset]:
    return dataset.take(np.flatnonzero(~held)), dataset.take(np.flatnonzero(held))
