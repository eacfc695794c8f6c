"""One table of image names and labels, whatever its separator, header and columns."""

import csv
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from data_utils.errors import DataError, reading
from data_utils.files import IMAGE_SUFFIXES, text_lines
from data_utils.formats.splits import split_of
from data_utils.labels import clean_name

_HEADER_WITHIN_LINES = 50
_IMAGE = re.compile(r"((image|img|file)s?)?(id|name|path|file|filename)?s?")
# In the order of preference.
_LABELS = (
    *("label", "labels", "classname", "labelname", "class", "category", "target", "breed"),
    *("species", "diagnosis", "dx", "classid", "categoryid", "y"),
)
_LABEL_KEYS = set(_LABELS)
_SPLITS = ("split", "set", "subset", "dataset", "usage", "partition")
_MARKS = ("0", "1", "0.0", "1.0")


class Row(NamedTuple):
    file: str
    label: str
    split: str | None


class NoLabels(DataError):
    """The table lists images, but nothing that is plainly their class."""

    def __init__(self, message: str, files: set[str]) -> None:
        super().__init__(message)
        self.files = files


class Images:
    """Finds a file by its path, any ending of that, or either without the suffix."""

    def __init__(self, root: Path, files: Sequence[str]) -> None:
        self.files = files
        self._exact: dict[str, str] = {}
        self._loose: dict[str, str | None] = {}  # None where several files fit
        for file in files:
            parts = _plain(file[len(str(root)) + 1 :]).split("/")
            self._exact["/".join(parts)] = file
            for ending in ("/".join(parts[n:]) for n in range(len(parts))):
                for key in (ending, os.path.splitext(ending)[0]):
                    self._loose[key] = None if key in self._loose else file

    def find(self, name: str) -> str | None:
        parts = _plain(name).split("/")
        endings = ("/".join(parts[n:]) for n in range(len(parts)))
        key = next((ending for ending in endings if ending in self._loose), "")
        return self._exact.get(key) or self._loose.get(key)


def _plain(name: str) -> str:
    return clean_name(name).replace("\\", "/").lower()


def read_table(table: Path, images: Images, has_class_folders: bool) -> list[Row] | None:
    """None if it is about something else. Beside class folders, it must plainly hold labels."""
    with open(table, encoding="utf-8-sig", errors="replace") as text:
        top = [line.rstrip("\n") for line in itertools.islice(text, 2 * _HEADER_WITHIN_LINES)]
    with reading(table, "CSV", "Save it again as CSV."):
        layout = _layout(top, images)
        if layout is None:
            if not has_class_folders and "label" in table.name.lower():
                raise DataError(
                    f"{table} names none of the images beside it. Give it a row for each, "
                    "with the file's name and its label, and save it as UTF-8."
                )
            return None
        separator, start, header, column = layout
        keys = [_key(name) for name in header]
        is_plain = _LABEL_KEYS & set(keys) or not header or _is_one_hot(top[start:], separator)
        if has_class_folders and not (is_plain and (not header or _names_images(header[column]))):
            return None
        numbered = enumerate(_cells(text_lines(table)[start:], separator), start + 1)
        body = [(line, cells) for line, cells in numbered if any(cells)]
    width = len(header) or len(body[0][1])
    for line, cells in body:
        if len(cells) <= max(column, width > 1) or any(cells[width:]):
            raise DataError(f"{table}, line {line}: expected one image and one label. Correct it.")
        cells += [""] * (width - len(cells))
    if (labels := _labels(table, header, keys, column, body)) is None:
        listed = {file for _, cells in body if (file := images.find(cells[column]))}
        raise NoLabels(
            f"{table} has the columns {header}. Name the one with the classes label.", listed
        )
    splits = _splits(table, keys, body)
    rows: dict[str, Row] = {}
    for (line, cells), label, split in zip(body, labels, splits, strict=True):
        place, name = f"{table}, line {line}", cells[column]
        if (file := images.find(name)) is None:
            raise DataError(
                f"{place}: there is no image {name!r}, or more than one. Correct the line."
            )
        if file in rows:
            raise DataError(
                f"{place}: {name!r} is labelled twice, as in a table of boxes. Keep one line."
            )
        if not label:
            raise DataError(f"{place}: expected one image and one label. Correct it.")
        rows[file] = Row(file, re.sub(r"^'(?=[-+=@])", "", label), split)
    return list(rows.values())


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _is_one_hot(lines: list[str], separator: str) -> bool:
    return all(
        sum(cell in _MARKS for cell in row) >= max(2, len(row) - 1)
        for row in _cells(lines[:1], separator)
    )


def _splits(table: Path, keys: list[str], body: list[tuple[int, list[str]]]) -> list[str | None]:
    """From a column that names them. One with no training images is about something else."""
    for column in (keys.index(key) for key in _SPLITS if key in keys):
        if "train" in (found := [split_of(cells[column]) for _, cells in body]):
            if None in found:
                line, cells = body[found.index(None)]
                raise DataError(
                    f"{table}, line {line}: write {cells[column]!r} as train, val or test."
                )
            return found
    return [None] * len(body)


def _cells(lines: Sequence[str], separator: str) -> list[list[str]]:
    spaced = (line.strip() if separator == " " else f"{line} " for line in lines)
    reader = csv.reader(spaced, delimiter=separator, skipinitialspace=True)
    return [[clean_name(cell) for cell in cells] for cells in reader]


def _layout(lines: list[str], images: Images) -> tuple[str, int, list[str], int] | None:
    """The separator, the first line of the body, any header, and the column of the images."""
    for separator in ",;\t| ":
        rows = [cells for line in lines for cells in _cells([line or " "], separator) or [[]]]
        hits = [{c: f for c, x in enumerate(row) if (f := images.find(x))} for row in rows]
        first = next((n for n, row in enumerate(rows) if len(row) > 1 and hits[n]), None)
        if first is None:
            continue
        above = [
            n for n in range(first) if any(rows[n]) and len(rows[n]) >= sum(map(bool, rows[first]))
        ]
        if above and any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in rows[above[-1]]):
            first, above = above[-1], []  # no header, but a row whose image is missing
            hits[first] = next(filter(None, hits))
        named = [n for n in above if any(_names_images(cell) for cell in rows[n])] or above
        header, start = (rows[named[-1]], named[-1] + 1) if named else ([], first)

        def merit(
            column: int,
            hits: list = hits,
            header: list = header,
            rows: list = rows,
            first: int = first,
        ) -> tuple:
            is_named = column < len(header) and _names_images(header[column])
            found = {hit[column] for hit in hits if column in hit}
            is_exact = rows[first][column].lower().endswith(IMAGE_SUFFIXES)  # unlike a row's number
            return is_exact, len(found), is_named, -column

        return separator, start, header, max(hits[first], key=merit)
    is_list = sum(images.find(line) is not None for line in lines) > len(lines) / 2
    return (",", 1, [lines[0]], 0) if is_list and _names_images(lines[0]) else None


def _names_images(cell: str) -> bool:
    return bool(cell and _IMAGE.fullmatch(_key(cell)))


def _labels(
    table: Path, header: list[str], keys: list[str], images: int, body: list[tuple[int, list[str]]]
) -> list[str] | None:
    if not header:  # the label follows the image, and then perhaps a box, as in Tiny ImageNet
        column = images + 1 if images + 1 < len(body[0][1]) else images - 1
        return [cells[column] for _, cells in body]
    others = [c for c, key in enumerate(keys) if c != images and key and key not in _SPLITS]
    known = [keys.index(key) for key in _LABELS if key in keys]
    if known or len(others) == 1:
        return [cells[(known or others)[0]] for _, cells in body]
    if not others or any(row[c] not in _MARKS for _, row in body for c in others):
        return None
    marked = [[header[c] for c in others if row[c].startswith("1")] for _, row in body]
    for (line, _), names in zip(body, marked, strict=True):
        if len(names) != 1:
            raise DataError(
                f"{table}, line {line}: {len(names)} classes are marked. Give each image one."
            )
    return [name for (name,) in marked]
