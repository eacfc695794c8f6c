"""Images and labels as arrays: in .npz, .npy and IDX files, or in tables of pixels."""

import functools
import logging
import math
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from data_utils.arrays import as_bytes, as_labels, pixel_range
from data_utils.errors import DataError
from data_utils.files import child, entries, subfolders
from data_utils.formats.contents import Contents, Found, Split, read_class_list
from data_utils.formats.splits import split_of, without_split
from data_utils.formats.stored import Stored, arrays_in
from data_utils.imageset import ImageSet
from data_utils.labels import CLASS_LIST, number_labels

log = logging.getLogger(__name__)

_ROLES = {
    "names": re.compile(r"(class|label)_?names"),
    "y": re.compile(r"(?<![a-z])(y|labels?|targets?|lbls?)(?![a-z])"),
    "x": re.compile(r"(?<![a-z])(x|images?|imgs?|data|features|pixels)(?![a-z])"),
}
Unopened = tuple[Path, Callable[[], Stored]]


def find(path: Path) -> Found | None:
    arrays = {(file, key): one for file in _files(path) for key, one in arrays_in(file).items()}
    if not arrays:
        return None
    named: dict[tuple[str | None, str | None], Unopened] = {}
    # The plainest name wins: y_train before y_train_coarse.
    for (file, key), unopened in sorted(
        arrays.items(), key=lambda item: len(item[0][1] or item[0][0].name)
    ):
        is_alone = sum(other == file for other, _ in arrays) == 1
        role = _role(key) or (_role(file.stem) if is_alone else None)
        has_splits = any(split_of(name) for other, name in arrays if other == file)
        place = (
            split_of(key)
            if has_splits
            else split_of(file.name) or split_of(file.parent.name * (file.parent.parent == path))
        )
        split = None if role == "names" else place
        rival = named.get((split, role))
        if rival and path.is_dir() and rival[0] != file and role == "x":
            raise DataError(
                f"{path} holds several sets, such as {rival[0].name} and {file.name}. "
                "Give the path of the training images of one."
            )
        if role and not rival:
            named[split, role] = file, unopened
    whole = [s for s in ("train", None, "test", "val") if {(s, "x"), (s, "y")} <= named.keys()]
    has_train = any((split, "x") in named for split in ("train", None))
    labels = [f"{file.name} ({key})" if key else file.name for file, key in arrays]
    if not whole or (has_train and whole[0] in ("test", "val")):
        raise DataError(
            f"{path} has no training images with labels, only {', '.join(labels[:20])}. Name the "
            "arrays x_train and y_train; in a table of pixels, name a column label."
        )
    chosen = [whole[0], *[s for s in whole[1:] if s and has_train][:1]]
    used = [named[split, role] for split in chosen for role in "xy"]
    used += [named[None, "names"]] if (None, "names") in named else []
    if unused := [
        n
        for n, one in zip(labels, arrays.values(), strict=True)
        if all(one is not u for _, u in used)
    ]:
        log.warning("Left out of %s, as unlabelled or not needed: %s.", path, ", ".join(unused))
    files = list(dict.fromkeys(file for file, _ in used))
    class_list = child(files[0].parent, CLASS_LIST) if path.is_dir() else None

    def read() -> Contents:
        stored = [unopened() for _, unopened in used]
        pairs = list(zip(stored[::2], stored[1::2], strict=False))
        columns = {y.name: as_labels(y.whole(), x.shape[0], y.name) for x, y in pairs}
        listed = stored[-1].whole().astype(str).ravel().tolist() if len(stored) % 2 else None
        names, ids = number_labels(columns, listed or read_class_list(class_list, columns))
        scale = _scale([x for x, _ in pairs])
        images = (
            map(functools.partial(as_bytes, scale=scale, name=x.name), x.chunks()) for x, _ in pairs
        )
        kind = "npz" if files[0].suffix.lower() == ".npz" else "arrays"
        return Contents(kind, names, *map(Split, ids, images, strict=True))

    is_raw = all(file.suffix.lower() in (".npz", ".npy") for file in files)
    size = sum(math.prod(named[split, "x"][1]().shape) for split in chosen) if is_raw else None
    return Found([*files, *filter(None, [class_list])], read, raw_bytes=size)


def _role(name: str) -> str | None:
    words = re.sub(r"(train|test|val)(id|idation|ing)?", " ", name.lower())
    return next((role for role, pattern in _ROLES.items() if pattern.search(words)), None)


def _files(path: Path) -> list[Path]:
    """A file comes with its namesakes: its labels, and its test split."""

    def family(file: Path) -> str:
        name = re.sub(r"idx\d|\.gz$", "", without_split(file.name))
        return _ROLES["x"].sub("", _ROLES["y"].sub("", name))

    present = [Path(e.path) for e in entries(path if path.is_dir() else path.parent) if e.is_file()]
    # torchvision keeps MNIST both packed and unpacked.
    present = [
        f for f in present if f == path or f.suffix != ".gz" or not f.with_suffix("").exists()
    ]
    if path.is_dir():
        below = (entries(folder) for folder in subfolders(path) if split_of(folder.name))
        return present + [Path(e.path) for inside in below for e in inside if e.is_file()]
    splits = {split_of(path.name), *(("test", "val") if split_of(path.name) == "train" else ())}
    return [
        path,
        *(
            f
            for f in present
            if f != path and family(f) == family(path) and split_of(f.name) in splits
        ),
    ]


def _scale(images: list[Stored]) -> tuple[int, int]:
    """One for all splits."""
    black, white = pixel_range(
        (c for x in images if x.dtype != np.uint8 for c in x.chunks()), images[0].name
    )
    if np.ndim(black) or black:
        raise DataError(
            f"{images[0].name} holds pixels that were normalised, in a way that a photo to predict "
            "would not be. Store them as 0-255 or 0-1."
        )
    return black, white


def write(data: ImageSet, path: Path) -> None:
    if path.suffix.lower() != ".npz":
        raise DataError(f"The output {path.name} must end in .npz")
    arrays = {"class_names": np.array(data.class_names)}
    for name, split in data.splits().items():
        arrays |= {f"x_{name}": split["image"], f"y_{name}": split["label"]}
    with open(path, "wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
