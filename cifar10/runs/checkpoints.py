"""Checkpoints: one .npz file each, written atomically and verified when read."""

import contextlib
import json
import logging
import re
import shutil
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydantic

from cifar10.errors import InputError
from cifar10.runs.migration import migrate_arrays, rename_fields
from data_utils.files import discard, move, replacing
from data_utils.imageset import Statistics

log = logging.getLogger(__name__)

_FILE_NAME = re.compile(r"step-(\d{9,10})\.npz")


class StepRecord(pydantic.BaseModel, ser_json_inf_nan="constants"):
    row: dict[str, float]  # of metrics.csv
    scalars: dict[str, dict[str, float]]  # for TensorBoard: by split, then by tag


class TrainingCounters(pydantic.BaseModel, ser_json_inf_nan="constants"):
    step: int = 0  # completed updates
    seconds: float = 0
    evaluated_step: int = 0  # of the last full evaluation
    epoch_end_step: int = 0  # of the last epoch whose end was processed
    best_step: int = 0
    best_accuracy: float = -1  # on the validation split
    best_loss: float | None = None  # on the validation split, at an epoch's end
    epochs_without_improvement: int = 0
    lr_reductions: int = 0
    stopped_early: bool = False
    callback_stop_length: int = 0  # the `total_steps` at which a callback stopped the run
    temperature: float = 1  # as last fitted to the validation split
    loss_scale: float = 2**15  # float16 only
    event_file_sizes: dict[str, int] = {}  # by path in the run directory
    pending_record: StepRecord | None = None  # of `step`, if it is not in the files yet
    callback_state: dict[str, dict[str, int | float]] = {}


class Checkpoint(NamedTuple):
    counters: TrainingCounters
    statistics: Statistics
    arrays: dict[str, np.ndarray]

    def get_inference_weights(self, names: Collection[str]) -> dict[str, np.ndarray]:
        """The moving averages if there are any, or else the weights, of a model with `names`."""
        has_averages = any(key.startswith("averages/") for key in self.arrays)
        prefix = "averages/" if has_averages else "weights/"
        arrays = migrate_arrays(self.arrays, names, [prefix + name for name in names]).items()
        prefixes = (prefix, "measured/")  # the BatchNorm statistics measured for those weights
        return {k.removeprefix(p): x for p in prefixes for k, x in arrays if k.startswith(p)}


class CheckpointManager:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.best_path = directory / "best.npz"

    def list_paths(self) -> list[Path]:
        """Latest first."""
        paths = [path for path in self.directory.glob("step-*") if _FILE_NAME.fullmatch(path.name)]
        return sorted(paths, key=lambda path: (len(path.name), path.name), reverse=True)

    def save(self, checkpoint: Checkpoint, keep_count: int) -> None:
        write_checkpoint(checkpoint, self.directory / f"step-{checkpoint.counters.step:09d}.npz")
        for path in self.list_paths()[keep_count:]:
            discard(path)

    def read_latest(self) -> Checkpoint | None:
        """The latest that is intact, or None if there are none at all."""
        paths = self.list_paths()
        for path in paths:
            with contextlib.suppress(InputError):
                checkpoint = read_checkpoint(path)
                if path != paths[0]:
                    log.warning("%s is corrupt; falling back to %s.", paths[0], path.name)
                return checkpoint
        if paths:
            raise InputError(
                f"Every checkpoint in {self.directory} is corrupt. Restore one from a backup, or "
                "start again in a new directory with run.dir=..."
            )
        return None

    def clear_after(self, step: int) -> None:
        """Rename the corrupt ones that `read_latest` skipped, and remove partial writes."""
        for path in self.list_paths():
            if int(path.stem.removeprefix("step-")) > step:
                move(path, path.with_suffix(".damaged"))
        if step == 0:  # an attempt that saved no progress, perhaps with other settings
            self.best_path.unlink(missing_ok=True)
        for staging_directory in self.directory.glob(".step-*.npz.partial"):
            shutil.rmtree(staging_directory)


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    counters = np.frombuffer(checkpoint.counters.model_dump_json().encode(), np.uint8)
    arrays = {"progress": counters, **checkpoint.statistics._asdict(), **checkpoint.arrays}
    with replacing(path) as temporary_path, open(temporary_path, "wb") as file:
        np.savez(file, allow_pickle=False, **arrays, count=len(arrays))


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():
                raise ValueError(f"the checksum of {member} is wrong")
        with np.load(path) as file:
            arrays = dict(file)
        if arrays.pop("count") != len(arrays):  # a zip file's list of names has no checksum
            raise ValueError("arrays are missing")
        counters = TrainingCounters(**rename_fields(json.loads(arrays.pop("progress").tobytes())))
        return Checkpoint(counters, Statistics(*map(arrays.pop, Statistics._fields)), arrays)
    except MemoryError, PermissionError:
        raise
    except Exception as error:  # corruption can raise almost anything
        raise InputError(f"{path} is corrupt ({error}). Restore it from a backup.") from error
