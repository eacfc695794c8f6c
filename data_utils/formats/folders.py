"""One folder of images a class, under train/ and test/ (or val/), or on their own."""

import logging
import os
from pathlib import Path

import numpy as np

from data_utils.errors import DataError
from data_utils.files import (
    IMAGE_SUFFIXES,
    child,
    entries,
    image_files,
    images_and_others,
    report_others,
    subfolders,
)
from data_utils.formats.contents import (
    Contents,
    Found,
    Split,
    png_files,
    read_class_list,
    write_class_list,
)
from data_utils.formats.splits import by_split, split_of
from data_utils.formats.stored import arrays_in
from data_utils.images import Encoded
from data_utils.imageset import ImageSet
from data_utils.labels import CLASS_LIST, clean_name, number_labels, sorted_names

log = logging.getLogger(__name__)

Classes = dict[str, list[str]]  # image files by class name


def _split_folders(path: Path) -> list[Path]:
    """Empty if the folders are classes: a `train` full of images, among others, is on rails."""
    folders = subfolders(path)
    named = [folder for folder in folders if split_of(folder.name)]
    are_splits = len(folders) - len(named) < min(2, len({split_of(f.name) for f in named}))
    return folders if are_splits or any(map(subfolders, named)) else []


def find(path: Path) -> Found | None:
    folders = _split_folders(path)
    inside = (entry for folder in subfolders(path) for entry in entries(folder))
    filled = {
        entry.path.rpartition(os.sep)[0]
        for entry in inside
        if entry.name.lower().endswith(IMAGE_SUFFIXES)
    }
    if not (filled or any(image_files(folder, quietly=True) for folder in folders)):
        return None
    if (
        len(filled) == 1
        and not folders
        and any(arrays_in(Path(e.path)) for e in entries(path) if e.is_file())
    ):
        return None  # pictures of a set of arrays
    for folder in [f for f in folders if split_of(f.name) in ("test", "val") and not subfolders(f)]:
        if len(folders) > 1:
            log.warning("Left out %s: it has no class folders.", folder)
            folders.remove(folder)
    groups = by_split(path, folders) if folders else [[path]]
    if twins := next((group for group in groups if len(group) > 1), None):
        raise DataError(f"Both {twins[0]} and {twins[1]} could be the same split. Move one away.")
    splits = {str(folder): class_files(folder) for (folder,) in groups}
    first = groups[0][0]
    class_list = child(path, CLASS_LIST)

    def read() -> Contents:
        columns = {
            folder: np.repeat(np.array(list(classes), object), [len(f) for f in classes.values()])
            for folder, classes in splits.items()
        }
        present = sorted_names(splits[str(first)])
        filled = [name for name in present if any(one.get(name) for one in splits.values())]
        if not (listed := read_class_list(class_list, columns)) and filled != present:
            empty = ", ".join(name for name in present if name not in filled)
            log.warning("Left out these folders of %s, which have no images: %s.", first, empty)
        names, labels = number_labels(columns, listed or filled)
        encoded = (map(Encoded, _flatten(classes)) for classes in splits.values())
        parts = [Split(ids, encoded=files) for ids, files in zip(labels, encoded, strict=True)]
        return Contents("folders", names, *parts)

    images = [file for classes in splits.values() for file in _flatten(classes)]
    return Found([*subfolders(first), *images, *filter(None, [class_list])], read)


def class_files(folder: Path) -> Classes:
    """Looks through a folder that only wraps the class folders, as unpacking often leaves one."""
    while len(inside := subfolders(folder)) == 1 and len(subfolders(inside[0])) > 1:
        folder = inside[0]
    found: Classes = {}
    others = []
    for entry in entries(folder):
        if entry.is_dir():
            images, rest = images_and_others(entry.path)
            found.setdefault(clean_name(entry.name), []).extend(images)
            others += rest
        elif entry.name.lower().endswith(IMAGE_SUFFIXES):
            raise DataError(
                f"{entry.path} is in no class folder. Move it into one, or label all the images "
                "in a labels.csv with the columns file and label."
            )
        elif entry.name.lower() != CLASS_LIST:
            others.append(entry.path)
    report_others(others)
    if not any(found.values()):
        raise DataError(f"{folder} has no class folders with images. Give each class a folder.")
    return {name: found[name] for name in sorted_names(found)}


def _flatten(classes: Classes) -> list[str]:
    return [file for files in classes.values() for file in files]


def write(data: ImageSet, folder: Path) -> None:
    for name in data.class_names:
        if not name or name.startswith(".") or set(name) & set("/\\:\0"):
            raise DataError(f"The class {name!r} cannot name a folder. Choose another format.")
    for split_name, split in data.splits().items():
        folders = [folder / split_name / name for name in data.class_names]
        for class_folder in folders:
            class_folder.mkdir(parents=True)
        for row, (content, label) in enumerate(png_files(split)):
            (folders[label] / f"{row:07d}.png").write_bytes(content)
    write_class_list(data.class_names, folder / CLASS_LIST)
