"""Helpers that time commands and training runs."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

from cifar10.runtime import hardware


class TimedProcess(NamedTuple):
    started: float
    seconds: float
    peak_megabytes: float
    output: str


def time_command(*command: str | Path, directory: str | None = None) -> TimedProcess:
    started = time.time()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=directory)
    output = process.stdout.read() if process.stdout else ""
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"{shlex.join(map(str, command))} failed.")
    return TimedProcess(started, time.time() - started, usage.ru_maxrss / 1024, output)


def time_training(recipe: str, run: str | Path, *overrides: str) -> TimedProcess:
    return time_command(
        sys.executable, "-m", "cifar10", "train", recipe, f"run.dir={run}", *overrides
    )


def read_scalars(directory: Path, tag: str) -> list[tuple[float, float]]:
    """Return (wall time, value) for each scalar event with this `tag`."""
    hardware.load_tensorflow()
    import tensorflow as tf

    files = sorted(directory.glob("events.*"))
    events = (event for file in files for event in tf.compat.v1.train.summary_iterator(str(file)))
    return [(e.wall_time, v.simple_value) for e in events for v in e.summary.value if v.tag == tag]


def read_step_seconds(run: str | Path) -> np.ndarray:
    """Return the duration of each step but the first two. A point is written one step late."""
    return np.diff([timestamp for timestamp, _ in read_scalars(Path(run, "train"), "loss")][:-1])


def measure_fit_throughput(model: Any, images: np.ndarray) -> float:
    """Return the images/s of a compiled model under Keras `fit`, with `images` as one batch."""
    import keras

    timestamps: list[float] = []
    timer = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: timestamps.append(time.time())
    )
    batches = np.tile(images, (8, 1, 1, 1)), np.arange(8 * len(images)) % 10
    model.fit(*batches, batch_size=len(images), verbose=0, callbacks=[timer])
    return len(images) / np.median(np.diff(timestamps))
