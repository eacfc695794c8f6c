"""Batches as a pure function of data, seed and step, so that any step can be sought."""

import functools
from typing import Protocol

import numpy as np

from data_utils.errors import DataError
from data_utils.transforms.base import Context, Stream, generator

Batch = dict[str, np.ndarray]


class Rows(Protocol):
    """What a loader needs of a dataset."""

    def __len__(self) -> int: ...

    def fetch(self, context: Context) -> Batch: ...


class Loader:
    """Numbers the batches of all epochs from 0. Each epoch is a new shuffle of every row."""

    def __init__(
        self,
        dataset: Rows,
        batch_size: int,
        *,
        seed: int = 0,
        shuffle: bool = True,
        drop_last: bool = False,
    ) -> None:
        if batch_size < 1:
            raise DataError(f"batch_size is {batch_size}; it must be at least 1.")
        self.dataset = dataset
        self.batch_size = batch_size
        self.seed = seed
        self.shuffle = shuffle
        whole, left_over = divmod(len(dataset), batch_size)
        self.steps_per_epoch = whole + (left_over > 0 and not drop_last)

    def rows(self, step: int) -> np.ndarray:
        """Which rows make up a batch."""
        epoch, position = divmod(step, self.steps_per_epoch)
        start, count = position * self.batch_size, len(self.dataset)
        if not self.shuffle:
            return np.arange(start, min(start + self.batch_size, count))
        return _order(count, self.seed, epoch)[start : start + self.batch_size]

    def batch(self, step: int, *, at_most: int | None = None) -> Batch:
        return self.fetch(self.rows(step)[:at_most], step)

    def fetch(self, rows: np.ndarray, step: int, start: int = 0) -> Batch:
        """Any rows, transformed as if they stood in the batch of `step`, from place `start` on.

        The draws for one part of a batch do not depend on who loads the other parts.
        """
        rng = generator(self.seed, Stream.BATCH, step, start)
        return self.dataset.fetch(Context(rng, rows, self.seed, step // self.steps_per_epoch))


@functools.lru_cache(maxsize=8)
def _order(count: int, seed: int, epoch: int) -> np.ndarray:
    return generator(seed, Stream.ORDER, epoch).permutation(count)


class OneHot:
    """Turns label ids into rows of `num_classes` floats."""

    def __init__(self, num_classes: int) -> None:
        self.classes = np.arange(num_classes)

    def __call__(self, labels: np.ndarray) -> np.ndarray:
        rows = np.reshape(labels, (len(labels), -1))
        if rows.shape[1] > 1 or not (matches := rows == self.classes).any(axis=1).all():
            raise DataError(f"OneHot takes one label a row, from 0 to {len(self.classes) - 1}.")
        return matches.astype(np.float32)
