"""A run's metrics, in metrics.csv and in TensorBoard: exactly one point a step, across any kill."""

import contextlib
import logging
import math
import os
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.plugins.hparams.api import hparams_pb

from cifar10.config import Config, yaml_text
from cifar10.config.identity import flatten_value, format_value, get_training_settings
from cifar10.runs import events
from cifar10.runs.checkpoints import StepRecord, TrainingCounters
from data_utils.files import discard, sync_descriptor
from data_utils.images import encode
from data_utils.plots import tile

log = logging.getLogger(__name__)


class MetricsWriter:
    """The latest step is pending until the next, since a full evaluation may still amend it.

    It is kept in `counters`, so that a checkpoint has it although the files did not yet.
    """

    def __init__(self, run_dir: Path, splits: list[str], counters: TrainingCounters) -> None:
        """Truncates the files to what they held when `counters` was saved."""
        self._counters, step = counters, counters.step - bool(counters.pending_record)
        sizes = counters.event_file_sizes
        self._logs = {name: events.EventLog(run_dir / name, step, sizes) for name in splits}
        self._csv = open(run_dir / "metrics.csv", "a+b")  # noqa: SIM115
        if self._truncate_csv(step) < step or not all(x.is_complete for x in self._logs.values()):
            log.warning("Part of the metrics in %s was removed, so they will have a gap.", run_dir)
        self._csv.seek(0)
        self._columns = self._csv.readline().decode("utf-8-sig").rstrip().split(",")
        self._csv.seek(0, os.SEEK_END)

    def _truncate_csv(self, step: int) -> int:
        """Returns the last step that is kept."""
        self._csv.seek(0)
        length = last_step = 0
        for line in self._csv:
            cell = line[: line.find(b",")]
            if not step or not line.endswith(b"\n") or (cell.isdigit() and int(cell) > step):
                break
            length += len(line)
            last_step = int(cell) if cell.isdigit() else last_step
        self._csv.truncate(length)
        self._csv.seek(length)
        return last_step

    def add_step(self, record: StepRecord) -> None:
        self.write_pending()
        self._counters.pending_record = record

    def amend_step(self, split: str, scalars: Mapping[str, float]) -> None:
        if record := self._counters.pending_record:
            record.scalars[split] |= scalars
            self.amend_row({f"{split}_{tag}": value for tag, value in scalars.items()})
        else:  # an older release has written this step's own points already
            full = {tag: value for tag, value in scalars.items() if tag.startswith("full_")}
            self._logs[split].add_scalars(self._counters.step, full)

    def amend_row(self, cells: Mapping[str, float]) -> None:
        if record := self._counters.pending_record:
            record.row |= cells

    def write_pending(self) -> None:
        record, self._counters.pending_record = self._counters.pending_record, None
        if not record:
            return
        for split, scalars in record.scalars.items():
            self._logs[split].add_scalars(int(record.row["step"]), scalars)
        if self._csv.tell() == 0:
            self._columns = list(record.row)
            self._csv.write(",".join(self._columns).encode() + b"\n")
        cells = (  # a run keeps the columns that it started with
            format(record.row.get(name, math.nan), ".0f" if name in ("step", "epoch") else ".7g")
            for name in self._columns
        )
        self._csv.write(",".join(cells).encode() + b"\n")
        self._csv.flush()

    def add_histograms(self, weights: Mapping[str, np.ndarray]) -> None:
        finite = {f"weights/{name}": x for name, x in weights.items() if np.isfinite(x).all()}
        self._logs["train"].add_histograms(self._counters.step, finite)

    def sync(self) -> dict[str, int]:
        """Put everything on disk, and return the sizes that a checkpoint must remember."""
        sync_descriptor(self._csv.fileno())
        return {name: size for x in self._logs.values() for name, size in x.sync().items()}

    def close(self) -> None:
        for close in (self.write_pending, self._csv.close, *(x.close for x in self._logs.values())):
            with contextlib.suppress(OSError):  # a full disk has been reported by the write itself
                close()


def write_overview(run_dir: Path, config: Config, augmented_images: np.ndarray) -> None:
    """The config, the hyperparameters and a grid of augmented images, as the run `summary`."""
    settings = flatten_value(get_training_settings(config))
    hparams = {key: x if isinstance(x, int | float) else format_value(x) for key, x in settings}
    markdown = textwrap.indent(yaml_text.dump(config.model_dump(mode="json")), "    ")
    summaries = [hparams_pb(hparams, str(run_dir)), events.create_text_summary("config", markdown)]
    summaries.append(events.create_image_summary("augmented", encode(tile(augmented_images))))
    (run_dir / "summary").mkdir(exist_ok=True)
    events.write_summaries(run_dir / "summary", "overview", 0, summaries)
    for pattern in ("events.out.tfevents.overview.cifar10", "summary/*.result.cifar10"):
        for outdated in run_dir.glob(pattern):
            discard(outdated)


def write_final_scores(run_dir: Path, result: Mapping[str, Any]) -> None:
    """The HParams tab shows these alone, as it reads only the run that has the hyperparameters."""
    scores = {f"result/{k}": v for k, v in result.items() if k.endswith(("accuracy", "loss"))}
    summary = events.create_scalar_summary(scores)
    events.write_summaries(run_dir / "summary", "result", result["steps"], [summary])
