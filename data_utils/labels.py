"""From labels as people write them, to class names and ids."""

import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from data_utils.errors import DataError
from data_utils.files import natural_order
from data_utils.text import Lookup, Vocab

MAX_CLASSES = 100_000
CLASS_LIST = "classes.txt"


def clean_name(name: str) -> str:
    """One spelling for names that look alike: macOS stores accents as separate characters."""
    readable = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", readable.strip())


def sorted_names(names: Iterable[str]) -> list[str]:
    """Alphabetical, as torchvision has it; by value if all are numbers."""
    distinct = set(names)
    return sorted(distinct, key=natural_order if all(map(str.isdecimal, distinct)) else None)


def number_labels(
    columns: dict[str, np.ndarray], names: Sequence[str] | None = None
) -> tuple[Sequence[str], list[np.ndarray]]:
    """Class names and checked int64 labels, from columns of names or ids, by their file's name.

    Without `names`, text in the first column (the training split) decides which classes exist.
    Numbers that start above 0 are names: 1 to 10 make ten classes.
    """
    for file, values in columns.items():
        if len(values) == 0:
            raise DataError(f"{file} holds no labelled images.")
    file, first = next(iter(columns.items()))
    are_numbers = all(values.dtype.kind not in "UO" for values in columns.values())
    used = np.unique(np.concatenate(list(columns.values()))) if are_numbers else np.zeros(0)
    if used.size and used[0] > 0 and (used % 1 == 0).all() and names is None:
        columns = {file: np.searchsorted(used, values) for file, values in columns.items()}
        names = [f"{number:.0f}" for number in used]
    elif used.size and used[0] == 1 and used[-1] == len(names or ()):  # counted from 1
        columns = {file: values - 1 for file, values in columns.items()}
    elif names is None:
        names = _numbered_classes(file, used) if are_numbers else sorted_names(map(str, first))
    assert names is not None
    if len(set(names)) != len(names) or not 0 < len(names) <= MAX_CLASSES:
        raise DataError(f"{file} needs 1 to {MAX_CLASSES:,} class names, each listed once.")
    return names, [_ids(file, values, names) for file, values in columns.items()]


def _numbered_classes(file: str, labels: np.ndarray) -> list[str]:
    used = np.unique(labels[np.isfinite(labels)])
    highest = int(used.max(initial=0))
    if highest >= 10 and highest > np.count_nonzero(used) + len(used) // 10:  # a few may be unused
        raise DataError(
            f"{file} has the label {highest} but only {len(used)} different labels, so that one is "
            "out of range. Number the classes from 0, or give their names."
        )
    return [str(label) for label in range(highest + 1)]


def _ids(file: str, values: np.ndarray, names: Sequence[str]) -> np.ndarray:
    if values.dtype.kind in "UO":
        if unknown := set(values.tolist()) - set(names):
            raise DataError(
                f"{file} has the class {min(unknown)!r}, which the training set or the "
                f"list of names ({CLASS_LIST}) lacks. Correct its name, or add it there."
            )
        return Lookup(Vocab(names))(values.tolist())
    valid = np.isin(values, np.arange(len(names)))
    if not valid.all():
        row = int(valid.argmin())
        raise DataError(
            f"{file}: image {row} has the label {values[row]}, out of range for {len(names)} "
            f"classes (0 to {len(names) - 1}). Correct the label, or the list of class names."
        )
    return values.astype(np.int64)
