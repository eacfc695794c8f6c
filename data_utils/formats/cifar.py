"""The official layouts of CIFAR-10 and CIFAR-100: numbered batch files, binary or pickled."""

import itertools
import logging
import pickle
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from data_utils.errors import DataError, reading
from data_utils.files import child, entries, natural_order
from data_utils.formats.contents import Contents, Found, Split, read_class_list, write_class_list
from data_utils.formats.pickles import read_fields
from data_utils.imageset import CIFAR10_CLASSES, ImageSet
from data_utils.labels import number_labels

log = logging.getLogger(__name__)

_PIXELS = 3 * 32 * 32
_IMAGES_PER_FILE = 10_000
_BATCH_FILE = re.compile(r"(data_batch|train|test)(_batch)?(_\d+)?(\.bin)?", re.IGNORECASE)
_KEPT_FILES = 8  # of pickles, between reading their labels and their images

# The labels by their kind ("" in CIFAR-10; "fine_" and "coarse_" in CIFAR-100), and planar pixels.
Records = tuple[dict[str, np.ndarray], np.ndarray]


def find(path: Path) -> Found | None:
    folder = path if path.is_dir() else path.parent
    present = [Path(e.path) for e in entries(path) if e.is_file()] if path.is_dir() else [path]
    if not (files := [file for file in present if _BATCH_FILE.fullmatch(file.name)]):
        return None
    binary = any(file.suffix for file in files)
    files = [file for file in files if bool(file.suffix) == binary]
    files.sort(key=lambda file: natural_order(file.name.lower()))
    test = [file for file in files if file.name.lower().startswith("test")]
    train = [file for file in files if file not in test]
    if path.is_dir():
        _check_none_missing(train)
        if not train:
            log.warning("%s has no data_batch files, so its test batch is read as one set.", path)
        for file in present:
            is_like = "_batch" in file.name.lower() or file.suffix.lower() == ".bin"
            if is_like and not _BATCH_FILE.fullmatch(file.name):
                log.warning("Left out %s: name it like data_batch_1.bin or test_batch.bin", file)
    lists = {"": "batches.meta.txt"} | {k: f"{k}label_names.txt" for k in ("fine_", "coarse_")}
    metas = {
        k: child(folder, *([name] if binary else ["batches.meta", "meta"]))
        for k, name in lists.items()
    }
    records = _read_binary if binary else _read_python

    def read(wanted: str = "fine_") -> Contents:
        kind, labels = None, {}
        kept: dict[Path, np.ndarray] = {}
        for file in [*train, *test]:
            found, pixels = records(file)
            kind = (wanted if wanted in found else "") if kind is None else kind
            if kind not in found:
                raise DataError(f"{folder} mixes CIFAR-10 and CIFAR-100 files. Keep them apart.")
            labels[str(file)] = np.array(found[kind])
            kept |= {file: pixels} if len(kept) < _KEPT_FILES else {}
        meta = metas[kind or ""]
        listed = (
            read_class_list(meta, labels)
            if binary
            else meta and read_fields(meta).get(f"{kind}label_names")
        )
        names, ids = number_labels(labels, listed or (None if kind else CIFAR10_CLASSES))
        splits = [
            Split(np.concatenate(part), _images(group, records, kept))
            for group, part in ((train, ids[: len(train)]), (test, ids[len(train) :]))
            if group
        ]
        sizes = [len(split.labels) for split in splits]
        if path.is_dir() and len(train) < 5 and sizes == [len(train) * 10_000, 10_000]:
            log.warning("%s has %d training files; CIFAR-10 has five.", path, len(train))
        other = (lambda: read("coarse_")) if kind else None
        return Contents("cifar-binary" if binary else "cifar-python", names, *splits, coarse=other)

    size = sum(file.stat().st_size for file in files)
    return Found([*files, *filter(None, metas.values())], read, raw_bytes=size)


def _check_none_missing(train: list[Path]) -> None:
    numbers = [int(found[0]) for file in train if (found := re.search(r"\d+", file.name))]
    for before, number in itertools.pairwise([0, *numbers]):
        if number > before + 1:
            missing = train[0].with_stem(f"data_batch_{before + 1}")
            raise DataError(f"{missing} is missing. Restore it, or renumber the later files.")


def _images(
    files: list[Path], records: Callable[[Path], Records], kept: dict[Path, np.ndarray]
) -> Iterator[np.ndarray]:
    for file in files:
        pixels = kept.pop(file) if file in kept else records(file)[1]
        for start in range(0, len(pixels), 128):  # small enough to stay in the CPU's cache
            yield pixels[start : start + 128].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)


def _read_binary(path: Path) -> Records:
    size = path.stat().st_size
    layouts = [
        kinds for kinds in ([""], ["coarse_", "fine_"]) if size % (len(kinds) + _PIXELS) == 0
    ]
    if size == 0 or not layouts:
        raise DataError(
            f"{path} is truncated: {size:,} bytes is not a whole number of images "
            f"({1 + _PIXELS:,} bytes each, or one more in CIFAR-100). Get a fresh copy."
        )
    kinds = layouts[-1] if child(path.parent, "fine_label_names.txt") else layouts[0]
    rows = np.asarray(np.memmap(path, np.uint8, "r")).reshape(-1, len(kinds) + _PIXELS)
    return dict(zip(kinds, rows.T, strict=False)), rows[:, len(kinds) :]


def _read_python(path: Path) -> Records:
    fields = read_fields(path)
    with reading(path, "a CIFAR batch"):
        pixels, kinds = fields["data"], ["fine_", "coarse_"] if "fine_labels" in fields else [""]
        labels = {kind: np.fromiter(fields[f"{kind}labels"], np.float64) for kind in kinds}
        if pixels.dtype != np.uint8 or {pixels.shape} != {
            (len(x), _PIXELS) for x in labels.values()
        }:
            raise ValueError(f"its labels do not go with {pixels.dtype} data of {pixels.shape}")
    return labels, pixels


def write_binary(data: ImageSet, folder: Path) -> None:
    if len(data.class_names) > 256:
        raise DataError("cifar-binary holds at most 256 classes. Choose another format.")
    for path, labels, pixels in _batch_files(data, folder):
        np.column_stack([labels.astype(np.uint8), pixels]).tofile(path.with_suffix(".bin"))
    write_class_list(data.class_names, folder / "batches.meta.txt")


def write_python(data: ImageSet, folder: Path) -> None:
    for path, labels, pixels in _batch_files(data, folder):
        path.write_bytes(pickle.dumps({"data": pixels, "labels": labels.tolist()}, protocol=4))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": list(data.class_names)}))


def _batch_files(data: ImageSet, folder: Path) -> Iterator[tuple[Path, np.ndarray, np.ndarray]]:
    folder.mkdir()
    for name, split in data.splits().items():
        for number, batch in enumerate(split.batches(_IMAGES_PER_FILE, shuffle=False), 1):
            if batch["image"][0].size != _PIXELS:
                raise DataError("CIFAR's formats hold 32x32 images only. Choose another format.")
            test_stem = "test_batch" if number == 1 else f"test_batch_{number}"
            stem = f"data_batch_{number}" if name == "train" else test_stem
            planar = batch["image"].transpose(0, 3, 1, 2).reshape(-1, _PIXELS)
            yield folder / stem, batch["label"], planar
