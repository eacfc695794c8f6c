"""Images with label tables: Kaggle's, Roboflow's, Tiny ImageNet's and the like.

A table stands at the top or in a split's folder. A split without one may have class folders.
"""

import csv
import functools
import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from data_utils.errors import DataError
from data_utils.files import child, entries, image_files, spreadsheet_text, subfolders
from data_utils.formats import folders
from data_utils.formats.contents import (
    Contents,
    Found,
    Split,
    png_files,
    read_class_list,
    write_class_list,
)
from data_utils.formats.label_table import Images, NoLabels, Row, read_table
from data_utils.formats.splits import split_of
from data_utils.images import Encoded
from data_utils.imageset import CIFAR10_CLASSES, ImageSet
from data_utils.labels import CLASS_LIST, number_labels

log = logging.getLogger(__name__)

_TABLE = re.compile(r".*\.[ct]sv|.*(label|annotation|train|test|val).*\.txt", re.IGNORECASE)
_NOT_LABELS = re.compile(r"submission|predict|result", re.IGNORECASE)
_SHARD = re.compile(r"(.*(part|batch|shard|chunk|fold)|images?|imgs?)[ _-]?\d*", re.IGNORECASE)


def find(path: Path) -> Found | None:
    root = path if path.is_dir() else path.parent
    if path != root and not _TABLE.fullmatch(path.name):
        return None
    tables = _tables(path, root)
    files = image_files(root, quietly=True) if tables else []
    splits, unlabelled = _labelled(root, tables, files) if files else ({}, set())
    if not splits:
        if kaggles := child(root, "trainLabels.csv"):
            raise DataError(f"{kaggles} names no image that is beside it. Unpack the images there.")
        return None
    for folder in subfolders(root):
        split, inside = split_of(folder.name), [f for f in files if _is_in(f, folder)]
        if split and split not in splits and _are_in_class_folders(inside, folder):
            classes = folders.class_files(folder).items()
            splits[split] = [Row(file, name, split) for name, files in classes for file in files]
    files = [file for file in files if file not in unlabelled]
    _check_unlabelled(tables[0], files, splits)
    chosen = {name: splits[name] for name in ("train", "test", "val") if name in splits}
    for name in list(chosen)[2 if "train" in chosen else 1 :]:
        log.warning("Left out the %s split: it is neither the train nor the test split.", name)
        del chosen[name]
    class_list = child(root, CLASS_LIST)

    def read() -> Contents:
        labels = (np.array([row.label for row in rows], object) for rows in chosen.values())
        columns = dict(zip((f"{tables[0]} ({name})" for name in chosen), labels, strict=True))
        columns, listed = _interpret(columns, class_list)
        names, ids = number_labels(columns, listed)
        images = ([Encoded(row.file) for row in rows] for rows in chosen.values())
        kind = "kaggle" if child(root, "trainLabels.csv") else "table"
        return Contents(
            kind, names, *(Split(i, encoded=e) for i, e in zip(ids, images, strict=True))
        )

    used = [row.file for rows in chosen.values() for row in rows]
    return Found([*tables, *used, *filter(None, [class_list])], read)


def _tables(path: Path, root: Path) -> list[Path]:
    if path != root and split_of(path.name) != "train":
        return [path]
    if child(root, "trainLabels.csv"):
        return list(filter(None, (child(root, f"{name}Labels.csv") for name in ("train", "test"))))
    places = [root, *(folder for folder in subfolders(root) if split_of(folder.name))]
    present = (Path(entry.path) for place in places for entry in entries(place) if entry.is_file())
    return [f for f in present if _TABLE.fullmatch(f.name) and not _NOT_LABELS.search(f.name)]


def _is_in(file: str, folder: Path) -> bool:
    return file.startswith(f"{folder}{os.sep}")


@functools.lru_cache(maxsize=1024)
def _split_and_class(folder: str, root: Path) -> tuple[str | None, str | None]:
    """What the folders from `root` down to this one say about their images."""
    parts = Path(folder).relative_to(root).parts
    splits = filter(None, map(split_of, parts))
    names = (part for part in parts[::-1] if not split_of(part) and not _SHARD.fullmatch(part))
    return next(splits, None), next(names, None)


def _are_in_class_folders(files: list[str], root: Path) -> bool:
    return (
        len({_split_and_class(f, root)[1] for f in set(map(os.path.dirname, files))} - {None}) > 1
    )


def _labelled(
    root: Path, tables: list[Path], files: list[str]
) -> tuple[dict[str, list[Row]], set[str]]:
    """The tables' rows by split, and the images that they list without labels.

    Tables that are not used are removed from `tables`. None is, if class folders say the same.
    """
    found: dict[Path, list[Row]] = {}
    unlabelled: set[str] = set()
    places = {file: _split_and_class(os.path.dirname(file), root) for file in files}
    for table in tables:
        split = split_of(table.name) if table.parent == root else split_of(table.parent.name)
        scope = [file for file in files if places[file][0] == split] if split else []
        has_folders = _are_in_class_folders(scope or files, root)
        try:
            rows = read_table(table, Images(root, scope or files), has_folders)
        except NoLabels as error:
            if split not in ("test", "val"):
                raise
            log.warning("Left out %s: it has no labels.", table)
            rows, unlabelled = None, unlabelled | error.files
        if rows:
            found[table] = [r._replace(split=r.split or split or places[r.file][0]) for r in rows]
    if any(rows[0].split == "train" for rows in found.values()):
        found = {table: rows for table, rows in found.items() if rows[0].split}
    tables[:] = found
    if all(_repeats_the_folders(rows, places) for rows in found.values()):
        return {}, unlabelled
    splits: dict[str, list[Row]] = {}
    owners: dict[str, Path] = {}
    for table, rows in found.items():
        for row in rows:
            if (owner := owners.setdefault(row.file, table)) != table:
                raise DataError(f"Both {owner} and {table} label {row.file}. Move one table away.")
            splits.setdefault(row.split or "train", []).append(row)
    return splits, unlabelled


def _repeats_the_folders(rows: list[Row], places: dict[str, tuple]) -> bool:
    pairs = {(places[row.file][1], row.label) for row in rows}
    names, labels = map(set, zip(*pairs, strict=True))
    is_alike = 1 < len(pairs) == len(names) == len(labels) and None not in names
    return is_alike and all(row.split == places[row.file][0] for row in rows)


def _check_unlabelled(table: Path, files: list[str], splits: dict[str, list[Row]]) -> None:
    """A folder with no labels is a competition's test set. One with a few missing is amiss."""
    labelled = {row.file for rows in splits.values() for row in rows}
    used = set(map(os.path.dirname, labelled))
    rest = [file for file in files if file not in labelled]
    if missed := [file for file in rest if os.path.dirname(file) in used]:
        raise DataError(
            f"{table} has no label for {len(missed)} image(s), such as {missed[0]}. "
            "Label or remove them."
        )
    if rest:
        log.warning("Left out %d image(s) that no table labels, such as %s.", len(rest), rest[0])


def _interpret(
    columns: dict[str, np.ndarray], class_list: Path | None
) -> tuple[dict[str, np.ndarray], Sequence[str] | None]:
    """The labels as ids or as names, and the class names if they are known."""
    spellings = {name for column in columns.values() for name in column}
    are_numbers = all(re.fullmatch(r"-?\d+(\.\d*)?", name) for name in spellings)
    listed = read_class_list(class_list, columns)
    if are_numbers and not spellings.issubset(listed or ()):
        ids = {file: column.astype(float) for file, column in columns.items()}
        return ids, read_class_list(class_list, ids)
    if listed:
        return columns, listed
    plain = {
        name: re.sub(r"\W", "", unicodedata.normalize("NFKC", name).lower()) for name in spellings
    }
    counts = Counter(plain.values())
    # A sample of the competition keeps CIFAR-10's ids, even if it lacks a class or two.
    if counts.keys() <= set(CIFAR10_CLASSES) and len(counts) > len(CIFAR10_CLASSES) / 2:
        renamed = {file: np.array([plain[name] for name in c]) for file, c in columns.items()}
        return renamed, CIFAR10_CLASSES
    if twins := sorted(name for name in spellings if counts[plain[name]] > 1):
        raise DataError(
            f"{next(iter(columns))} has labels that differ only in letter case or punctuation: "
            f"{twins}. Spell each class one way, or list them all in {CLASS_LIST}."
        )
    return columns, None


def write(data: ImageSet, folder: Path) -> None:
    for name, split in data.splits().items():
        (folder / name).mkdir(parents=True)
        with open(folder / f"{name}Labels.csv", "w", encoding="utf-8", newline="") as file:
            table = csv.writer(file)
            table.writerow(["id", "label"])
            for number, (content, label) in enumerate(png_files(split), 1):
                (folder / name / f"{number}.png").write_bytes(content)
                table.writerow([number, spreadsheet_text(data.class_names[label])])
    write_class_list(data.class_names, folder / CLASS_LIST)
