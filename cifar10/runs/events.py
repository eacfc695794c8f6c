"""TensorBoard event files, written unbuffered so that each point appears immediately."""

import contextlib
import errno
import io
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from data_utils.files import discard, sync

Event, SessionLog, Summary = tf.compat.v1.Event, tf.compat.v1.SessionLog, tf.compat.v1.Summary

_HISTOGRAM_BINS = 30
_FILE_PATTERN = re.compile(r"events\.out\.tfevents\.(\d{10})\.cifar10")


@contextlib.contextmanager
def _convert_to_os_error() -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        is_disk_full = isinstance(error, tf.errors.ResourceExhaustedError)
        raise OSError(errno.ENOSPC if is_disk_full else errno.EIO, error.message) from error


class _EventFile:
    @_convert_to_os_error()
    def __init__(self, path: Path) -> None:
        self._writer = tf.io.TFRecordWriter(os.fsencode(path.absolute()))
        self.write(file_version="brain.Event:2")

    @_convert_to_os_error()
    def write(self, **fields: Any) -> None:
        self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._writer.flush()

    @_convert_to_os_error()
    def close(self) -> None:
        self._writer.close()


class EventLog:
    """The event files of one split. Each process that trains the run adds a new file.

    Events after the checkpoint are truncated, which suffices for a newly started TensorBoard.
    A running TensorBoard purges them when it reads the START record.
    """

    def __init__(self, log_dir: Path, step: int, sizes: dict[str, int]) -> None:
        log_dir.mkdir(exist_ok=True)
        paths = sorted(path for path in log_dir.iterdir() if _FILE_PATTERN.fullmatch(path.name))
        last_key = max((name for name in sizes if name.startswith(f"{log_dir.name}/")), default="")
        self.is_complete = not last_key
        for path in paths:
            if _get_size_key(path) > last_key:
                os.truncate(path, 0)
            elif _get_size_key(path) == last_key:
                self.is_complete = path.stat().st_size >= sizes[last_key]
                os.truncate(path, min(sizes[last_key], path.stat().st_size))
        # Never reuse a file name: a running TensorBoard keeps a read offset for each.
        timestamp = max([int(time.time()), *(int(p.name.split(".")[3]) + 1 for p in paths)])
        self.path = log_dir / f"events.out.tfevents.{timestamp:010d}.cifar10"
        self._file = _EventFile(self.path)
        for path in paths:
            if path.stat().st_size == 0:
                discard(path)
        # TensorBoard's Python loader treats the first START as the run's start, and purges nothing.
        for _ in range(2):
            self._file.write(step=step + 1, session_log=SessionLog(status=SessionLog.START))

    def add_scalars(self, step: int, values: dict[str, float]) -> None:
        self._file.write(step=step, summary=create_scalar_summary(values))

    def add_histograms(self, step: int, arrays: dict[str, np.ndarray]) -> None:
        values = []
        for tag, array in arrays.items():
            counts, edges = np.histogram(array := array.astype(float), _HISTOGRAM_BINS)
            moments = {"num": array.size, "sum": array.sum(), "sum_squares": np.vdot(array, array)}
            bins = {"min": edges[0], "max": edges[-1], "bucket_limit": edges[1:], "bucket": counts}
            values.append(Summary.Value(tag=tag, histo=moments | bins))
        self._file.write(step=step, summary=Summary(value=values))

    def sync(self) -> dict[str, int]:
        sync(self.path)
        return {_get_size_key(self.path): self.path.stat().st_size}

    def close(self) -> None:
        self._file.close()


def _get_size_key(path: Path) -> str:
    return f"{path.parent.name}/{path.name}"


def create_scalar_summary(values: dict[str, float]) -> Any:
    return Summary(value=[Summary.Value(tag=tag, simple_value=x) for tag, x in values.items()])


def create_image_summary(tag: str, png: bytes) -> Any:
    width, height = Image.open(io.BytesIO(png)).size
    image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=png)
    return Summary(value=[Summary.Value(tag=tag, image=image)])


def create_text_summary(tag: str, markdown: str) -> Any:
    metadata = {"plugin_data": {"plugin_name": "text"}}
    text = tf.make_tensor_proto(markdown.encode(errors="replace"))
    return Summary(value=[Summary.Value(tag=tag, tensor=text, metadata=metadata)])


def write_summaries(log_dir: Path, name: str, step: int, summaries: list[Any]) -> None:
    """Write `summaries` to an event file, replacing any earlier one named `name`."""
    # Overwrite in place: Windows cannot replace a file that TensorBoard has open.
    with contextlib.closing(_EventFile(log_dir / f"events.out.tfevents.{name}.cifar10")) as file:
        for summary in summaries:
            file.write(step=step, summary=Summary.FromString(summary.SerializeToString()))
