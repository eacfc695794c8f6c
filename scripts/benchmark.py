"""The training benchmarks of docs/performance.md. Run them on an idle Linux machine.

`--peer` needs the `peer` extra: uv run --extra peer python -m scripts.benchmark ...
"""

import dataclasses
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import click
import numpy as np
from matplotlib.figure import Figure

import data_utils
from cifar10.config import load_config
from cifar10.experiments.seeds import format_mean_and_std
from cifar10.models.spec import get_model_spec
from cifar10.runtime import hardware
from data_utils import Dataset, pixel_statistics
from scripts.timing import (
    TimedProcess,
    measure_fit_throughput,
    read_scalars,
    read_step_seconds,
    time_command,
    time_training,
)

# Enough steps for a stable measurement. PyTorch's step trains the whitening bias, so ours does.
# The demo dataset's short epochs would trigger full evaluations far too often.
# The per-step metrics get as many images as in the full-length run.
_STEP_SETTINGS = {
    "tutorial": ["train.steps=300", "log.evaluate_every=0", "log.test_batch_size=4"],
    "resnet20": ["train.steps=60", "log.test_batch_size=4"],
    "airbench94": ["train.steps=4", "optimizer.groups.0.until=100%", "log.test_batch_size=70"],
}


_IMPORT_SCRIPT = (
    "from cifar10.runtime import hardware; import os; hardware.load_tensorflow(); os._exit(0)"
)
_PEER_OPTION = click.option("--peer", is_flag=True, help="Time PyTorch too.")


def _run_peer(*arguments: str) -> tuple[TimedProcess, dict[str, Any]]:
    process = time_command(sys.executable, "-m", "scripts.torch_peer", *arguments)
    return process, json.loads(process.output.splitlines()[-1])


def _write_subset(directory: Path, train_count: int, test_count: int = 10_000) -> str:
    """Write a subset of CIFAR-10, and return the `data.path` override for it."""
    data, path = data_utils.load(), directory / "first.npz"
    splits = zip(data.splits().values(), (train_count, test_count), strict=True)
    train, test = (split.take(np.arange(count)) for split, count in splits)
    data_utils.save(dataclasses.replace(data, train=train, test=test), path, "npz")
    return f"data.path={path}"


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@_PEER_OPTION
@click.argument("recipes", nargs=-1, type=click.Choice(list(_STEP_SETTINGS)))
def steps(peer: bool, recipes: tuple[str, ...]) -> None:
    """Measure images/s of our full training loop, Keras `fit`, and PyTorch's bare step."""
    for recipe in recipes or _STEP_SETTINGS:
        with tempfile.TemporaryDirectory() as run:
            process = time_training(recipe, run, "data.path=demo", *_STEP_SETTINGS[recipe])
            throughput = load_config(recipe).train.batch_size / read_step_seconds(run).mean()
        keras_process = time_command(sys.executable, "-m", "scripts.benchmark", "keras-fit", recipe)
        baselines = {"Keras fit": float(keras_process.output)}
        for name, flags in {"peer": [], "peer compiled": ["--compile"]}.items() if peer else ():
            baselines[name] = _run_peer("steps", recipe, *flags)[1]["images_per_second"]
        ratios = "; ".join(
            f"{name} {rate:.0f} ({throughput / rate:.2f}×)" for name, rate in baselines.items()
        )
        click.echo(f"{recipe}: ours {throughput:.0f} in {process.peak_megabytes:.0f} MB; {ratios}")


@main.command()
@click.argument("recipes", nargs=-1, required=True)
def memory(recipes: tuple[str, ...]) -> None:
    """Measure peak memory over three steps and an evaluation (512 training, 256 test images)."""
    with tempfile.TemporaryDirectory() as temporary_dir:
        data = _write_subset(Path(temporary_dir), 512, 256)
        for recipe in recipes:
            process = time_training(recipe, Path(temporary_dir, recipe), data, "train.steps=3")
            click.echo(f"{recipe}: {process.peak_megabytes:.0f} MB")


@main.command(hidden=True)
@click.argument("recipe")
def keras_fit(recipe: str) -> None:
    """Measure the same network under Keras `fit`, in float32 on one fixed batch of 128."""
    hardware.load_tensorflow()
    import keras

    from cifar10.models.network import build_network

    images = np.random.default_rng(0).integers(0, 256, (128, 32, 32, 3), np.uint8)
    config, statistics = load_config(recipe), pixel_statistics(Dataset(image=images))
    model = build_network(get_model_spec(config.model.name), config, 10, statistics, images).model
    model.compile(keras.optimizers.SGD(0.01, 0.9), keras.losses.SparseCategoricalCrossentropy(True))
    click.echo(measure_fit_throughput(model, images))


@main.command()
@click.argument("recipe")
@click.option("--seeds", default=3, show_default=True)
@_PEER_OPTION
@click.option("--eager", is_flag=True, help="Skip torch.compile; `steps` shows which is faster.")
@click.option("--images", type=int, help="Train on only the first N images of CIFAR-10.")
@click.option("--runs", type=click.Path(path_type=Path), required=True, help="A new directory.")
def accuracy(
    recipe: str, seeds: int, peer: bool, eager: bool, images: int | None, runs: Path
) -> None:
    """Time end-to-end runs with default settings, and plot accuracy over time in RUNS/accuracy.png.

    The peer runs after the first seed: timm for `finetune`, and airbench94 for any other recipe.
    """
    runs.mkdir(parents=True)
    airbench_task = ["airbench94"] if eager else ["airbench94", "--compile"]
    task = (
        ["finetune"] if get_model_spec(load_config(recipe).model.name).pretrained else airbench_task
    )
    settings = []
    if images:
        if peer and task != ["finetune"]:
            raise click.UsageError("Only finetune has a peer for --images.")
        settings.append(_write_subset(runs, images))
        task += [f"--images={images}", f"--epochs={max(1, 6000 // images)}"]
    import_seconds = time_command(sys.executable, "-c", _IMPORT_SCRIPT).seconds
    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.subplots()
    results, seconds = [], []
    for seed in range(seeds):
        run = runs / f"seed-{seed}"
        process = time_training(recipe, run, f"run.seed={seed}", *settings)
        results.append(json.loads((run / "result.json").read_text()))
        seconds.append(process.seconds)
        batch_points, full_points = (
            np.array(
                [(t - process.started, 100 * value) for t, value in read_scalars(run / "test", tag)]
            )
            for tag in ("accuracy", "full_accuracy")
        )
        smoothed = np.array([part.mean(axis=0) for part in np.array_split(batch_points, 20)])
        axes.plot(*smoothed.T, color=f"C{seed}", label=f"seed {seed}")
        axes.plot(*full_points.T, "o", color=f"C{seed}")
        click.echo(
            f"seed {seed}: {results[-1]['test_accuracy']:.2%} in {process.seconds:.0f} s, "
            f"{process.peak_megabytes:.0f} MB; first step done after {batch_points[0, 0]:.1f} s, "
            f"of which importing TensorFlow takes {import_seconds:.1f} s"
        )
        if peer and seed == 0:
            peer_run, peer_result = _run_peer(*task)
            click.echo(
                f"peer: {peer_result} in {peer_run.seconds:.0f} s, {peer_run.peak_megabytes:.0f} MB"
            )
    axes.set(xlabel="seconds since the command", ylabel="test accuracy, %", ylim=(50, 100))
    axes.set_title(f"{recipe}: test batches (lines) and the full test set (dots)")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(runs / "accuracy.png", dpi=100)
    for key in ("test_accuracy", "tta_accuracy"):
        if key in results[0]:
            click.echo(f"{key}: {format_mean_and_std([result[key] for result in results])}")
    if peer:
        click.echo(f"{peer_run.seconds / statistics.mean(seconds):.1f}× faster than the peer")


if __name__ == "__main__":
    main()
