"""Arrays in files, read a piece at a time so that they may be larger than memory."""

import contextlib
import functools
import gzip
import math
import re
import struct
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from data_utils.errors import DataError, reading

_CHUNK_BYTES = 1 << 22
_IDX = re.compile(r".*idx\d-ubyte(\.gz)?", re.IGNORECASE)
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_FEWEST_PIXELS = 64  # columns; a table with fewer is about something else
_LABEL_COLUMNS = ("label", "class", "target", "y", "category")


class Stored(NamedTuple):
    name: str  # for errors
    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: Callable[[], Iterator[np.ndarray]]

    def whole(self) -> np.ndarray:
        values = np.concatenate(list(self.chunks()))
        with reading(self.name, "UTF-8 text"):
            return np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values


def arrays_in(file: Path) -> dict[str, Callable[[], Stored]]:
    """By their names in the file, and not yet opened. Empty for any other kind of file."""
    suffix = file.suffix.lower()
    if suffix == ".npz":
        with reading(file, "an .npz file"), zipfile.ZipFile(file) as bundle:
            members = {Path(member.filename).stem.lower(): member for member in bundle.infolist()}
        return {key: functools.partial(_member, file, one) for key, one in members.items()}
    if suffix == ".npy":
        return {
            "": lambda: _streamed(str(file), lambda: open(file, "rb"), _npy, file.stat().st_size)
        }  # noqa: SIM115
    if _IDX.fullmatch(file.name):
        opener = gzip.open if suffix == ".gz" else open
        return {"": lambda: _streamed(str(file), lambda: opener(file, "rb"), _idx, None)}
    return _pixel_table(file) if suffix in (".csv", ".tsv") else {}


def _member(path: Path, member: zipfile.ZipInfo) -> Stored:
    @contextlib.contextmanager
    def opened() -> Iterator[IO[bytes]]:
        with zipfile.ZipFile(path) as bundle, bundle.open(member) as file:
            yield file

    return _streamed(f"{path} ({Path(member.filename).stem})", opened, _npy, member.file_size)


def _npy(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    npy = np.lib.format
    is_newer = npy.read_magic(file) > (1, 0)
    return (npy.read_array_header_2_0 if is_newer else npy.read_array_header_1_0)(file)


def _idx(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    _, kind, axes = struct.unpack(">HBB", file.read(4))
    return struct.unpack(f">{axes}I", file.read(4 * axes)), False, np.dtype(_IDX_TYPES[kind])


def _streamed(name: str, opened: Callable, read_header: Callable, size: int | None) -> Stored:
    with reading(name, "an array"), opened() as file:
        shape, is_fortran, dtype = read_header(file)
        start, claimed = file.tell(), math.prod(shape) * dtype.itemsize
        if dtype.kind not in "buifUS":
            raise DataError(
                f"{name} holds {dtype} values; only numbers and text are read. "
                "Save the images as one array of one size, and the labels as numbers or text."
            )
        if not 0 < claimed == (size or file.seek(0, 2)) - start or not shape:
            raise ValueError(f"its header claims {claimed:,} bytes, in the shape {shape}")

    def chunks() -> Iterator[np.ndarray]:
        row_bytes = claimed // shape[0]
        rows = shape[0] if is_fortran else max(1, _CHUNK_BYTES // row_bytes)
        with reading(name, "an array"), opened() as file:
            file.read(start)
            for first in range(0, shape[0], rows):
                count = min(rows, shape[0] - first)
                flat = np.frombuffer(file.read(count * row_bytes), dtype)
                yield flat.reshape(count, *shape[1:], order="F" if is_fortran else "C")

    return Stored(name, shape, dtype, chunks)


def _pixel_table(file: Path) -> dict[str, Callable[[], Stored]]:
    """A row for each image: its label, and a column for each pixel."""
    with open(file, encoding="utf-8-sig", errors="replace") as text:
        top = [text.readline(2**24) for _ in range(20)]
    rows = (
        (n, s, [x.strip(' "\n').lower() for x in line.split(s)])
        for n, line in enumerate(top)
        for s in ",;\t"
    )
    wide = [(n, s, cells) for n, s, cells in rows if sum(map(bool, cells)) >= _FEWEST_PIXELS]
    if not wide:
        return {}
    start, separator, header = wide[0]
    header = header[: len(header) - (not header[-1])]
    is_count = ",".join(map(str, range(1, _FEWEST_PIXELS - 1))) in ",".join(header)  # from pandas
    has_header = is_count or not all(re.fullmatch(r"[-+.\de]+", cell) for cell in header[1:-1])
    label = next((header.index(name) for name in _LABEL_COLUMNS if name in header), None)
    columns = [n for n, name in enumerate(header) if n != label and name not in ("", "id")]
    if label is None and _is_square(len(columns) - 1) and len(wide) > has_header:
        # It stands first or last. A corner pixel is the same in most images, or has many values.
        ends = [{row[2][n] for row in wide[has_header:]} for n in (columns[0], columns[-1])]
        sizes = [max(map(len, end)) if len(end) > 1 else 99 for end in ends]
        label = columns.pop(0 if sizes[0] <= sizes[1] else -1)
    if not _is_square(len(columns)) or len(wide) == has_header:
        raise DataError(
            f"{file} needs a row for each square image: its pixels, and its class in a column "
            f"named label. It has {len(columns)} other columns. Give each split a file of its own."
        )

    def read(wanted: list[int], dtype: type) -> np.ndarray:
        with (
            reading(file, "a table of pixels", "Correct it."),
            open(file, encoding="utf-8-sig") as text,
        ):
            lines = (
                x
                for n, x in enumerate(text)
                if n >= start + has_header and x.strip(f" \n{separator}")
            )
            return np.loadtxt(lines, dtype, None, separator, usecols=wanted, ndmin=2, quotechar='"')

    def labels() -> Stored:
        values = np.char.strip(read([label or 0], str))
        with contextlib.suppress(ValueError):
            values = values.astype(float)
        return _in_memory(str(file), values)

    found = {"x": lambda: _in_memory(str(file), read(columns, np.float32))}
    return found | ({} if label is None else {"y": labels})


def _is_square(count: int) -> bool:
    return any(math.isqrt(count // channels) ** 2 * channels == count for channels in (1, 3))


def _in_memory(name: str, values: np.ndarray) -> Stored:
    pieces = np.array_split(values, -(-values.nbytes // _CHUNK_BYTES) or 1)
    return Stored(name, values.shape, values.dtype, lambda: (x for x in pieces if len(x)))
