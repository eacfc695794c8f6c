"""MXNet's .rec and .lst files as a labelled set. An image's first label is its class."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from data_utils import recordio
from data_utils.errors import DataError
from data_utils.files import child, entries
from data_utils.formats.contents import (
    Contents,
    Found,
    Split,
    png_files,
    read_class_list,
    write_class_list,
)
from data_utils.formats.splits import by_split, split_of
from data_utils.images import Encoded
from data_utils.imageset import ImageSet
from data_utils.labels import CLASS_LIST, clean_name, number_labels


def _files(path: Path) -> list[Path]:
    if path.is_file() and path.suffix.lower() == ".idx":
        path = recordio.companion(path, ".rec") or path
    present = [Path(entry.path) for entry in entries(path)] if path.is_dir() else [path]
    packed, lists = ([p for p in present if p.suffix.lower() == s] for s in (".rec", ".lst"))
    return packed or [file for file in lists if file == path or split_of(file.name)]


def find(path: Path) -> Found | None:
    if not (candidates := _files(path)):
        return None
    groups = by_split(path if path.is_dir() else candidates[0], candidates)
    files = [file for group in groups for file in group]
    lists = {f: recordio.read_list(twin) for f in files if (twin := recordio.companion(f, ".lst"))}
    loose = {
        f: _listed_images(f, listed) for f, listed in lists.items() if f.suffix.lower() == ".lst"
    }
    class_list = child(files[0].parent, CLASS_LIST)

    def labels(file: Path) -> list[float]:
        rows = [x.labels for x in (lists[file] if file in loose else recordio.read_records(file))]
        if rows and all(map(_is_detection, rows)):
            raise DataError(
                f"{file} holds detection records: boxes, where one class an image is needed. "
                "Cut the objects out into a folder for each class."
            )
        return [row[0] for row in rows]

    def images(group: list[Path]) -> Iterator[Encoded]:
        for file in group:
            packed = (record.file for record in recordio.read_records(file))
            yield from map(Encoded, loose[file]) if file in loose else packed

    def read() -> Contents:
        columns = {" + ".join(map(str, g)): np.concatenate([labels(f) for f in g]) for g in groups}
        names, ids = number_labels(
            columns, read_class_list(class_list, columns) or _folder_names(lists)
        )
        splits = (Split(i, encoded=images(group)) for i, group in zip(ids, groups, strict=True))
        return Contents("recordio", names, *splits)

    beside = (recordio.companion(file, suffix) for file in files for suffix in (".lst", ".idx"))
    sources = [*files, *filter(None, [*beside, class_list])]
    return Found([*sources, *(image for group in loose.values() for image in group)], read)


def _is_detection(labels: Sequence[float]) -> bool:
    """Such labels begin with the length of their header, and that of each box after it."""
    if len(labels) < 7 or labels[0] < 2 or labels[1] < 5:
        return False
    return len(labels) > labels[0] and (len(labels) - labels[0]) % labels[1] == 0


def _listed_images(file: Path, listed: list[recordio.ListEntry]) -> list[str]:
    images = [file.parent / entry.path for entry in listed]
    if missing := next((image for image in images if not image.is_file()), None):
        raise DataError(f"{file} lists {missing}, which does not exist. Put it beside its images.")
    return list(map(str, images))


def _folder_names(lists: dict[Path, list[recordio.ListEntry]]) -> list[str] | None:
    """Class names, if the lists were made from one folder a class, as im2rec does it."""
    first, *others = [
        {(e.labels[0], clean_name(PurePosixPath(e.path).parent.name)) for e in listed}
        for listed in lists.values()
    ] or [set()]
    names = [name for _, name in sorted(first)]
    if sorted(label for label, _ in first) != list(range(len(set(names)))) or not all(names):
        return None
    if clashes := sorted(name for _, name in set().union(*others) - first if name in names):
        raise DataError(
            f"The lists of {', '.join(map(str, lists))} give {clashes[0]} different labels. "
            "Make them again, with the same class folders."
        )
    return names or None


def write(data: ImageSet, folder: Path) -> None:
    folder.mkdir()
    for name, split in data.splits().items():
        with recordio.RecordWriter(folder / f"{name}.rec") as writer:
            for key, (content, label) in enumerate(png_files(split)):
                writer.write(key, recordio.pack(key, label, content))
    write_class_list(data.class_names, folder / CLASS_LIST)
