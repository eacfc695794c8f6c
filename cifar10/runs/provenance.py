"""Which images a run's weights were trained on, so that none is ever evaluated as held out."""

from typing import NamedTuple

import numpy as np

from cifar10.runs.directory import RunDirectory
from cifar10.runs.migration import recover_training_ids
from data_utils import Dataset, ImageSet
from data_utils.errors import reading
from data_utils.files import replacing
from data_utils.holdout import content_ids

NO_IDS = np.zeros(0, np.uint64)


class TrainingIds(NamedTuple):
    """Content hashes of images. The field names are the keys of trained-on.npz."""

    own: np.ndarray
    inherited: np.ndarray  # from `run.init_from`, or from a teacher

    @property
    def all(self) -> np.ndarray:
        return np.concatenate(self)


def write_training_ids(directory: RunDirectory, ids: TrainingIds) -> None:
    with replacing(directory.path / "trained-on.npz") as path, open(path, "wb") as file:
        np.savez(file, allow_pickle=False, **ids._asdict())


def read_training_ids(directory: RunDirectory) -> TrainingIds:
    path, metadata = directory.path / "trained-on.npz", directory.read_metadata()
    if path.exists() or metadata.conventions.split_by == "content":
        with reading(path, "image ids", "Restore it from a backup."), np.load(path) as arrays:
            return TrainingIds(**arrays)
    return TrainingIds(recover_training_ids(directory), NO_IDS)


def exclude_trained(split: Dataset, trained_ids: np.ndarray, data: ImageSet) -> Dataset:
    """The official test set stays whole, or its figures could not be compared with any other."""
    if split is data.test and data.is_official:
        return split
    return split.take(np.flatnonzero(~np.isin(content_ids(split), trained_ids)))
