"""Turns what a format reader found into arrays: in memory, or decoded once into a memory map."""

import contextlib
import hashlib
import json
import math
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from data_utils.dataset import Dataset
from data_utils.errors import DataError
from data_utils.files import cache_folder, move, scratch, sync, writable_cache
from data_utils.formats.contents import Contents, Split
from data_utils.holdout import ID_SIZE, ids_of
from data_utils.images import WHITE_16, Decoded, conform, decode_all, sensor_range
from data_utils.imageset import ImageSet

_DECODER_VERSION = 2  # raise it when the same files would give other arrays
_INDEX = "index.json"


def in_memory(contents: Contents, size: int, source: Path) -> ImageSet:
    """For raw pixels that read faster than a cache would pay back."""
    splits, largest = {}, 0
    for name, split in contents.splits().items():
        images = np.empty((len(split.labels), size, size, 3), np.uint8)
        start, ids = 0, []
        for chunk, small, _, side in _pixels(split, size, WHITE_16):
            for channel in range(3):  # four times faster than one copy, when the source is planar
                images[start : start + len(chunk), ..., channel] = chunk[..., channel]
            largest = max(largest, side)
            start += len(chunk)
            ids += [] if size == ID_SIZE else [ids_of(small)]
        more = {"id": np.concatenate(ids)} if ids else {}
        splits[name] = Dataset(image=images, label=split.labels, **more)
    names = tuple(contents.class_names)
    return ImageSet(
        splits["train"],
        splits.get("test"),
        names,
        contents.format,
        str(source),
        original_size=largest,
    )


def cached(
    prepare: Callable[[Path], Callable[[], Contents]],
    files: Iterable[str | Path],
    size: int,
    source: Path,
    variant: str,
) -> ImageSet:
    """The cache entry for `source`, made anew if any of its `files` has changed.

    `prepare` may use a folder that is removed afterwards, and returns the function that reads.
    """
    from filelock import FileLock

    key = hashlib.sha256(os.fsencode(f"{source}:{size}:{variant}")).hexdigest()[:16]
    stamp = _stamp(files)
    unusable = contextlib.suppress(OSError, ValueError, EOFError, LookupError)
    with unusable:  # absent, stale or damaged
        return _open(cache_folder() / "decoded" / key, stamp, size, source)
    entry = writable_cache() / "decoded" / key
    entry.parent.mkdir(exist_ok=True)
    with FileLock(entry.with_suffix(".lock")):
        with unusable:  # another process may have made it meanwhile
            return _open(entry, stamp, size, source)
        shutil.rmtree(entry, ignore_errors=True)
        with scratch(entry.with_suffix(".partial")) as workshop:
            read, draft = prepare(workshop / "unpacked"), workshop / "entry"
            brightest = _write(read(), draft, stamp, size, WHITE_16)
            if brightest and (white := sensor_range(brightest)[1]) != WHITE_16:
                _write(read(), draft, stamp, size, white)  # such as 12 bits in 16-bit files
            move(draft, entry)
        return _open(entry, stamp, size, source)


def _stamp(files: Iterable[str | Path]) -> str:
    digest = hashlib.sha256(b"%d" % _DECODER_VERSION)
    for file in files:
        status = os.stat(file)
        facts = (os.fsencode(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        digest.update(b"%b %d %d %d;" % facts)
    return digest.hexdigest()


def _checksum(entry: Path) -> int:
    total = 0
    for path in sorted(set(entry.iterdir()) - {entry / _INDEX}):
        with open(path, "rb") as file:
            while block := file.read(1 << 20):
                total = zlib.crc32(block, total)
    return total


def _open(entry: Path, stamp: str, size: int, source: Path) -> ImageSet:
    index = json.loads((entry / _INDEX).read_bytes())
    if index["stamp"] != stamp or index["checksum"] != _checksum(entry):
        raise ValueError("stale or damaged")
    splits = {}
    for name in index["splits"]:
        with np.load(entry / f"{name}.npz") as stored:
            columns = dict(stored)
        shape = (len(columns["label"]), size, size, 3)
        images = np.memmap(entry / f"{name}.rgb", np.uint8, "r", shape=shape)
        splits[name] = Dataset(image=images, **columns)
    facts = tuple(index["class_names"]), index["format"], str(source)
    return ImageSet(
        splits["train"],
        splits.get("test"),
        *facts,
        original_size=index["side"],
        white=index["white"],
    )


def _write(contents: Contents, entry: Path, stamp: str, size: int, white: int) -> int:
    """Returns the brightest value in any 16-bit file."""
    from tqdm import tqdm

    splits, brightest, largest = contents.splits(), 0, 0
    count = sum(len(split.labels) for split in splits.values())
    entry.mkdir(exist_ok=True)
    if (needed := count * size * size * 3) > shutil.disk_usage(entry).free:
        raise DataError(
            f"Decoding {count:,} images needs {math.ceil(needed / 1e6):,} MB in {cache_folder()}. "
            "Free some space, or set CIFAR10_CACHE to a folder on a larger disk."
        )
    with tqdm(total=count, desc="Decoding", unit=" images", disable=None, leave=False) as bar:
        for name, split in splits.items():
            ids = []
            with open(entry / f"{name}.rgb", "wb") as file:
                for chunk, small, peak, side in _pixels(split, size, white):
                    file.write(chunk.tobytes())
                    ids += [] if size == ID_SIZE else [ids_of(small)]
                    brightest, largest = max(brightest, peak), max(largest, side)
                    bar.update(len(chunk))
            more = {"id": np.concatenate(ids)} if ids else {}
            np.savez(entry / f"{name}.npz", allow_pickle=False, label=split.labels, **more)
    index = {
        **{"stamp": stamp, "checksum": _checksum(entry), "splits": list(splits), "white": white},
        **{"format": contents.format, "side": largest, "class_names": list(contents.class_names)},
    }
    (entry / _INDEX).write_text(json.dumps(index))
    for written in entry.iterdir():
        sync(written)
    return brightest


def _pixels(split: Split, size: int, white: int) -> Iterator[Decoded]:
    yield from (
        Decoded(conform(chunk, size), chunk, 0, max(chunk.shape[1:3])) for chunk in split.arrays
    )
    if split.encoded is not None:
        yield from decode_all(split.encoded, len(split.labels), size, white)
