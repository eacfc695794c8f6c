"""Kills a run repeatedly at random times, and compares it with an uninterrupted run.

python -m scripts.kill_test [--kills 50] [CONFIG] [key=value ...]
"""

import contextlib
import json
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from cifar10.runs.checkpoints import CheckpointManager
from scripts.timing import read_scalars


@contextlib.contextmanager
def tensorboard(logdir: str | Path, fast: bool) -> Iterator[str]:
    """Start TensorBoard on loopback, with its Rust loader (`fast`) or its Python loader."""
    command = [
        *(sys.executable, "-m", "tensorboard.main", f"--logdir={logdir}", "--host=127.0.0.1"),
        *("--port=0", f"--load_fast={str(fast).lower()}", "--reload_interval=1"),
        "--samples_per_plugin=scalars=1000000",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            matches = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in process.stderr)
            yield next(filter(None, matches))[0]
        finally:
            process.terminate()


def fetch_served_steps(url: str, run: str, tag: str, last_step: int) -> list[int]:
    """Return the steps that TensorBoard serves for `tag`, once it has loaded `last_step`."""
    steps: list[int] = []
    deadline = time.monotonic() + 60
    while last_step not in steps and time.monotonic() < deadline:
        time.sleep(0.2)
        address = f"{url}/data/plugin/scalars/scalars?run={run}&tag={tag}"
        with contextlib.suppress(OSError), urllib.request.urlopen(address) as response:
            steps = [step for _, step, _ in json.load(response)]
    return steps


def _start_training(arguments: tuple[str, ...], run: Path) -> subprocess.Popen:
    command = [sys.executable, "-m", "cifar10", "train", *arguments, f"run.dir={run}"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _count_rows(run: Path) -> int:
    table = run / "metrics.csv"
    return table.read_bytes().count(b"\n") - 1 if table.exists() else 0


def _wait_for_phase(phase: str, step: int, run: Path, process: subprocess.Popen) -> None:
    """Block until `process` is in `phase`, no earlier than `step`."""
    if phase == "start-up":
        time.sleep(random.uniform(0, 8))
        return
    old_files = set(run.glob("train/*"))
    patterns = {
        "step": "metrics.csv",
        "save": "checkpoints/.*.partial/*",
        "export": ".model*.partial",
    }
    while process.poll() is None:
        if set(run.glob("train/*")) - old_files and _count_rows(run) >= step:
            break
        time.sleep(0.01)
    while process.poll() is None and not any(run.glob(patterns[phase])):
        time.sleep(0.0002)
    time.sleep(random.uniform(0, 0.05 if phase == "step" else 0.002))


def _find_differences(run: Path, reference: Path, steps: int) -> list[str]:
    def read_state(run_dir: Path) -> dict[str, bytes]:
        checkpoint = CheckpointManager(run_dir / "checkpoints").read_latest()
        arrays = checkpoint.arrays if checkpoint else {}
        return {name: array.tobytes() for name, array in arrays.items()}

    state = read_state(run)
    differences = ["weights and optimizer"] * (not state or state != read_state(reference))
    if (run / "metrics.csv").read_bytes() != (reference / "metrics.csv").read_bytes():
        differences.append("metrics.csv")
    for split in ("train", "test"):
        for tag in ("loss", "accuracy", "batch_accuracy", "full_accuracy"):
            actual, expected = (
                [x for _, x in read_scalars(d / split, tag)] for d in (run, reference)
            )
            if not expected or actual != expected:
                differences.append(f"the values of {split}/{tag}")
    for fast in (True, False):
        with tensorboard(run, fast) as url:
            for split in ("train", "test"):
                if fetch_served_steps(url, split, "loss", steps) != list(range(1, steps + 1)):
                    differences.append(f"the {split} curve with load_fast={fast}")
    return differences


@click.command(help=__doc__)
@click.argument("arguments", nargs=-1)
@click.option("--kills", default=50, show_default=True)
def main(arguments: tuple[str, ...], kills: int) -> None:
    arguments = arguments or ("demo", "checkpoint.every_steps=4")
    with tempfile.TemporaryDirectory() as temporary_dir:
        reference, run = Path(temporary_dir, "reference"), Path(temporary_dir, "killed")
        if _start_training(arguments, reference).wait():
            sys.exit("The uninterrupted run failed. Try it with `cifar10 train`.")
        steps, kill_counts = _count_rows(reference), Counter[str]()
        for step in sorted(random.randrange(steps * 9 // 10) for _ in range(kills)):
            phase = random.choice(["start-up", "step", "step", "save", "save"])
            phase = "export" if kill_counts.total() == kills - 1 else phase
            kill_signal = signal.SIGKILL
            if phase == "step":
                kill_signal = random.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
            process = _start_training(arguments, run)
            _wait_for_phase(phase, step, run, process)
            process.send_signal(kill_signal)
            if process.wait() not in (-kill_signal, 128 + kill_signal):
                sys.exit(f"{kill_signal.name} in {phase} gave exit status {process.returncode}.")
            kill_counts[f"{kill_signal.name} in {phase}"] += 1
            click.echo(
                f"{kill_counts.total()}: {kill_signal.name} in {phase}, at step {_count_rows(run)}"
            )
        if _start_training(arguments, run).wait():
            sys.exit("The killed run could not finish.")
        if differences := _find_differences(run, reference, steps):
            sys.exit(f"Different after {kills} kills: {', '.join(differences)}.")
    click.echo(f"Identical after {kills} kills: {dict(kill_counts)}")


if __name__ == "__main__":
    main()
