"""MXNet's RecordIO files, read and written without MXNet.

A record is a magic number, a word of flags and length, and its bytes padded to four. Where the
bytes themselves hold the magic number on a word boundary, the record is cut there into parts.
"""

import logging
import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import numpy as np

from data_utils.dataset import Dataset
from data_utils.errors import DataError, reading
from data_utils.files import child, text_lines
from data_utils.images import Encoded, open_image
from data_utils.loader import Batch
from data_utils.transforms import CenterCrop, Compose, RandomCrop, Resize, Transform

log = logging.getLogger(__name__)

_MAGIC = struct.pack("<I", 0xCED7230A)
_LENGTH_BITS = 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_IMAGE_HEADER = struct.Struct("<IfQQ")  # count of labels that follow, lone label, id, second id


def companion(path: Path, suffix: str) -> Path | None:
    """The file beside `path` with the same stem and this suffix, in any letter case."""
    return child(path.parent, path.stem + suffix)


class RecordFile(Mapping[int, bytes]):
    """The records of a .rec file by key: those of its .idx file, or 0, 1, 2... without one."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._offsets: dict[int, int] = {}
        if index := companion(self.path, ".idx"):
            with reading(index, "an index", "Remove it: the .rec file can be read alone."):
                rows = (line.split() for line in text_lines(index) if line.strip())
                self._offsets = {int(key): int(offset) for key, offset in rows}
            self._check_index(index)
        else:
            self._offsets = dict(enumerate(offset for offset, _ in _scan(self.path)))

    def _check_index(self, index: Path) -> None:
        """The last record that it lists must end the file, or one of the two was cut short."""
        size = self.path.stat().st_size
        with (
            reading(self.path, f"the RecordIO file of {index.name}"),
            open(self.path, "rb") as file,
        ):
            if self._offsets:
                file.seek(max(self._offsets.values()))
                _read_record(file, size)
            if file.tell() < size:
                log.warning("%s does not list the last records of %s.", index, self.path.name)

    def __getitem__(self, key: int) -> bytes:
        offset = self._offsets[key]
        with reading(self.path, "RecordIO"), open(self.path, "rb") as file:
            file.seek(offset)
            return _read_record(file, self.path.stat().st_size)

    def __iter__(self) -> Iterator[int]:
        return iter(self._offsets)

    def __len__(self) -> int:
        return len(self._offsets)


def _scan(path: Path) -> Iterator[tuple[int, bytes]]:
    with reading(path, "RecordIO"), open(path, "rb") as file:
        size = path.stat().st_size
        while (offset := file.tell()) < size:
            yield offset, _read_record(file, size)


def _read_record(file: BinaryIO, file_size: int) -> bytes:
    parts: list[bytes] = []
    while True:
        offset, head = file.tell(), file.read(8)
        flag, length = divmod(int.from_bytes(head[4:], "little"), 1 << _LENGTH_BITS)
        if head[:4] != _MAGIC or flag not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)):
            raise ValueError(f"no record starts at byte {offset:,}")
        if offset + 8 + length > file_size:
            raise ValueError(
                f"it is truncated: the record at byte {offset:,} claims {length:,} bytes"
            )
        parts.append(file.read(length + -length % 4)[:length])
        if flag in (_WHOLE, _LAST):
            return _MAGIC.join(parts)


class RecordWriter:
    """Writes a new .rec file and its .idx. Use it in a `with` block."""

    def __init__(self, path: str | Path) -> None:
        self._records = open(path, "xb")  # noqa: SIM115
        self._index = open(Path(path).with_suffix(".idx"), "xb")  # noqa: SIM115
        self._keys: set[int] = set()

    def write(self, key: int, record: bytes) -> None:
        if key in self._keys:
            raise DataError(f"The key {key} is already in the file. Give each record its own.")
        self._keys.add(key)
        if len(record) >> _LENGTH_BITS:
            raise DataError(f"Record {key} is too large: RecordIO holds under 512 MB a record.")
        self._index.write(b"%d\t%d\n" % (key, self._records.tell()))
        words = np.frombuffer(record, "<u4", len(record) // 4)
        cuts = (4 * np.flatnonzero(words == int.from_bytes(_MAGIC, "little"))).tolist()
        flags = [_FIRST, *[_MIDDLE] * (len(cuts) - 1), _LAST] if cuts else [_WHOLE]
        for flag, start, end in zip(flags, [-4, *cuts], [*cuts, len(record)], strict=True):
            part = record[start + 4 : end]
            head = _MAGIC + struct.pack("<I", flag << _LENGTH_BITS | len(part))
            self._records.write(head + part + bytes(-len(part) % 4))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._records.close()
        self._index.close()


class ImageRecord(NamedTuple):
    id: int
    labels: tuple[float, ...]
    file: Encoded

    def pixels(self, grey: bool = False) -> np.ndarray:
        """[height, width, 3] in RGB order, or [height, width, 1]."""
        image = open_image(self.file)
        return np.asarray(image.convert("L"))[..., None] if grey else np.asarray(image)


def pack(image_id: int, labels: float | Sequence[float], content: bytes) -> bytes:
    """A record of an image file's bytes and its label or labels."""
    values = np.asarray(labels, "<f4")
    if values.ndim == 0:
        return _IMAGE_HEADER.pack(0, values.item(), image_id, 0) + content
    return _IMAGE_HEADER.pack(values.size, 0, image_id, 0) + values.tobytes() + content


def unpack(record: bytes, name: str = "The record") -> ImageRecord:
    """The reverse of `pack`."""
    with reading(name, "an image record", "Pack it with im2rec or `pack`."):
        count, label, image_id, _ = _IMAGE_HEADER.unpack_from(record)
        labels = struct.unpack_from(f"<{count}f", record, _IMAGE_HEADER.size) or (label,)
    return ImageRecord(image_id, labels, Encoded(name, record[_IMAGE_HEADER.size + 4 * count :]))


def read_records(path: str | Path) -> Iterator[ImageRecord]:
    """A .rec file's images, in file order."""
    if companion(Path(path), ".idx"):
        RecordFile(path)  # only the index shows that a file was cut between two records
    for number, (_, record) in enumerate(_scan(Path(path))):
        yield unpack(record, f"{path}, record {number},")


def image_batches(
    path: str | Path,
    batch_size: int,
    shape: tuple[int, int, int],
    *,
    shuffle: bool = False,
    random_crop: bool = False,
    seed: int | None = None,
) -> Iterator[Batch]:
    """One pass of batches with `image`, `label` and `key`, decoded as they are needed.

    `shape` is (channels, height, width) as in MXNet; the images come as uint8 [n, height, width,
    channels]. Labels are [n], or [n, count] where images have several.
    """
    records, rng = RecordFile(path), np.random.default_rng(seed)
    channels, height, width = shape
    if channels not in (1, 3):
        raise DataError(f"shape is {shape}; give it as (1 or 3 channels, height, width).")
    crop = (RandomCrop if random_crop else CenterCrop)((height, width))

    def cropped(pixels: np.ndarray) -> np.ndarray:
        steps: list[Transform] = [crop]
        if (zoom := max(height / pixels.shape[0], width / pixels.shape[1])) > 1:
            steps.insert(0, Resize(tuple(math.ceil(zoom * side) for side in pixels.shape[:2])))
        return Compose(steps)(pixels, seed=rng)

    for batch in Dataset(key=list(records)).batches(batch_size, shuffle=shuffle, seed=seed):
        unpacked = [unpack(records[key], f"{path}, key {key},") for key in batch["key"].tolist()]
        if len({len(record.labels) for record in unpacked}) > 1:
            raise DataError(f"{path} has images with different numbers of labels. Use RecordFile.")
        labels = np.array([record.labels for record in unpacked], np.float32)
        images = np.stack([cropped(record.pixels(grey=channels == 1)) for record in unpacked])
        yield batch | {"image": images, "label": labels[:, 0] if labels.shape[1] == 1 else labels}


class ListEntry(NamedTuple):
    key: int
    labels: tuple[float, ...]
    path: str  # with forward slashes


def read_list(path: str | Path) -> list[ListEntry]:
    """A .lst file: a key, one or more labels and a path on each line, separated by tabs."""
    listed = []
    for number, line in enumerate(text_lines(Path(path)), 1):
        if line.strip():
            with reading(
                f"{path}, line {number},", "key, label and path", "Separate them by tabs."
            ):
                key, first, *more, image = (cell.strip() for cell in line.strip().split("\t"))
                labels = tuple(map(float, [first, *more]))
                listed.append(ListEntry(int(key), labels, image.replace("\\", "/")))
    return listed
