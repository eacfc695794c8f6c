"""Splits a dataset for a run, so that no image that it trains on is evaluated as held out."""

from typing import NamedTuple

import numpy as np

from cifar10.errors import InputError
from cifar10.runs.provenance import NO_IDS, exclude_trained
from data_utils import DataError, Dataset, ImageSet, hold_out
from data_utils.holdout import content_ids, hold_out_by_position


class Splits(NamedTuple):
    data: ImageSet
    train: Dataset
    held_out: dict[str, Dataset]  # "test", and "validation" if there is one
    excluded_count: int  # of test images that are training images too


def create_splits(
    data: ImageSet, validation_size: int, inherited_ids: np.ndarray = NO_IDS, by: str = "content"
) -> Splits:
    """`inherited_ids` are the training images of `run.init_from` and of any teacher."""
    if len(labels := np.unique(data.train["label"])) < 2:
        raise InputError(
            f"In {data.source}, only {data.class_names[labels[0]]} has training images. "
            "Training needs two classes: a directory for each, or a table of labels."
        )
    data = data.with_test_set(by == "position")
    train, test = data.splits().values()
    held_out = {"test": test}
    try:
        if validation_size and by == "position":
            train, held_out["validation"] = hold_out_by_position(train, validation_size)
        elif validation_size:
            train, held_out["validation"] = hold_out(train, validation_size, inherited_ids)
    except DataError as error:
        hint = " Images that a teacher or run.init_from was trained on cannot be held out."
        message = f"data.validation_size is too large. {error}{hint * bool(inherited_ids.size)}"
        raise InputError(message) from error
    if by == "content" and not data.is_official:
        trained_ids = np.concatenate([content_ids(train), inherited_ids])
        held_out["test"] = exclude_trained(test, trained_ids, data)
    if not len(held_out["test"]):
        raise InputError(
            f"Every test image of {data.source} is a training image too, of this run, a teacher "
            "or run.init_from. Give it separate test images."
        )
    return Splits(data, train, held_out, len(test) - len(held_out["test"]))
