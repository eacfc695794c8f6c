"""Telling the training set from the test set by the names of files and folders."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from data_utils.errors import DataError
from data_utils.files import entries

log = logging.getLogger(__name__)

_SPLIT_WORD = re.compile(
    r"(?<![a-z])[xy]?(train|test|val|t10k|^dev$)(id|idation|ing)?(set|data|labels|x|y)?(?![a-z])"
)


def split_of(name: str) -> str | None:
    """One of train, test and val, for names like Training, seg_test or validation-00001."""
    found = _SPLIT_WORD.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return {"t10k": "test", "dev": "val"}.get(found[1], found[1]) if found else None


def without_split(name: str) -> str:
    return _SPLIT_WORD.sub("", name.lower())


def by_split(path: Path, candidates: Sequence[Path]) -> list[list[Path]]:
    """The training files or folders, then any for testing.

    Where `path` is one file, that is the training set, and its namesake beside it the test set.
    """
    root = path
    if path.is_file():
        if split_of(path.name) != "train":
            return [[path]]
        root, pattern = path.parent, without_split(path.name)
        candidates = [Path(e.path) for e in entries(root) if without_split(e.name) == pattern]
    train, test, val, unnamed = (
        [one for one in candidates if split_of(str(one.relative_to(root))) == name]
        for name in ("train", "test", "val", None)
    )
    if not train and (test or val) and len(test or val) < len(candidates):
        raise DataError(
            f"{path} has {(test or val)[0].name} but nothing named train. "
            "Put that word in the name of the training set, or give the path of just one."
        )
    groups = [group for group in (train or unnamed, test or val) if group]
    if unused := [one.name for one in candidates if not any(one in group for group in groups)]:
        log.warning("Left out, as neither the train nor the test split: %s.", ", ".join(unused))
    if not train and (len(unnamed) > 1 or not unnamed):
        log.warning("Nothing in %s is named train, so all of it is read as one set.", path)
    return groups
