"""Columns of arrays, and the transforms to apply to them batch by batch."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from data_utils.errors import DataError
from data_utils.loader import Batch, Loader
from data_utils.transforms import Context, Transform

_CHUNK_ROWS = 1024


class Dataset:
    """Named columns of equal length: `Dataset(image=images, label=labels)`.

    Nothing is copied until a batch is asked for, so a column may be a memory map.
    """

    def __init__(self, **columns: ArrayLike) -> None:
        self._columns = {name: _as_column(values) for name, values in columns.items()}
        lengths = {name: len(values) for name, values in self._columns.items()}
        if len(set(lengths.values())) != 1:
            raise DataError(f"A dataset needs columns of one length, not {lengths}.")
        self._rows: np.ndarray | None = None
        self._maps: tuple[tuple[Callable, str], ...] = ()

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())) if self._rows is None else self._rows)

    def __getitem__(self, column: str) -> np.ndarray:
        """A whole column as stored, before any transform."""
        return self._stored(column, slice(None))

    def chunks(self, column: str) -> Iterator[np.ndarray]:
        """The same, a few megabytes at a time."""
        for start in range(0, len(self), _CHUNK_ROWS):
            yield self._stored(column, slice(start, start + _CHUNK_ROWS))

    @property
    def columns(self) -> list[str]:
        return list(self._columns)

    @property
    def rows(self) -> np.ndarray:
        """Where each row stands in the columns that were first given."""
        return np.arange(len(self)) if self._rows is None else self._rows

    def take(self, rows: np.ndarray) -> Dataset:
        """A dataset of just these rows."""
        subset = copy.copy(self)
        subset._rows = self.rows[rows]
        return subset

    def with_column(self, name: str, values: np.ndarray) -> Dataset:
        """A dataset that has these values, one for each of its rows, under `name`."""
        changed = copy.copy(self)
        column = np.zeros(len(next(iter(self._columns.values()))), values.dtype)
        column[self.rows] = values
        changed._columns = self._columns | {name: column}
        return changed

    def map(self, transform: Callable, column: str = "image") -> Dataset:
        """A dataset whose batches have `column` passed through `transform`."""
        if column not in self._columns:
            raise DataError(f"There is no column {column!r}; choose from {list(self._columns)}.")
        mapped = copy.copy(self)
        mapped._maps = (*self._maps, (transform, column))
        return mapped

    def batches(
        self,
        batch_size: int,
        *,
        shuffle: bool = True,
        seed: int | None = None,
        epoch: int = 0,
        drop_last: bool = False,
    ) -> Iterator[Batch]:
        """One epoch of batches. Without a seed, every call draws anew."""
        seed = int(np.random.default_rng().integers(2**63)) if seed is None else seed
        loader = Loader(self, batch_size, seed=seed, shuffle=shuffle, drop_last=drop_last)
        first = epoch * loader.steps_per_epoch
        return map(loader.batch, range(first, first + loader.steps_per_epoch))

    def fetch(self, context: Context) -> Batch:
        """The rows `context.ids`, transformed."""
        batch = {name: self._stored(name, context.ids) for name in self._columns}
        for transform, column in self._maps:
            if isinstance(transform, Transform):
                context.labels = batch.get("label")
                result = transform.run(batch[column], context)
                if context.labels is not None:
                    batch["label"] = context.labels
            else:
                result = transform(batch[column])
            batch[column] = result
        return batch

    def _stored(self, column: str, rows: slice | np.ndarray) -> np.ndarray:
        return self._columns[column][rows if self._rows is None else self._rows[rows]]


def _as_column(values: Any) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError:  # rows of different lengths
        return np.fromiter(values, object)
