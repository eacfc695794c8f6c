"""The commands that train."""

import os
import signal
import sys
import time
from typing import Any

import click

from cifar10.cli.command import TRUST_CODE_OPTION, Command, split_arguments
from cifar10.intervals import format_accuracy

_ARGUMENTS = click.argument("arguments", nargs=-1, metavar="[CONFIG] [KEY=VALUE]...")
_SEEDS = click.option(
    "--seeds", type=click.IntRange(1, 1000), default=1, help="Number of seeds, from run.seed up."
)


def _exit_on_signals() -> None:
    """Applies outside the training loop and to a second Ctrl-C. All file writes are crash-safe."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda signal_number, _: os._exit(128 + signal_number))


@click.command(cls=Command)
@_ARGUMENTS
@click.option("--tensorboard", is_flag=True, help="Also start TensorBoard, on localhost only.")
@TRUST_CODE_OPTION
def train(arguments: tuple[str, ...], tensorboard: bool, trust_code: bool) -> None:
    """Train a model, or resume training.

    CONFIG is a recipe (demo, quick, finetune, resnet20, ...; default: quick), a YAML file,
    or a run directory. Each KEY=VALUE overrides a setting, as in optimizer.lr=0.1
    """
    from cifar10.config import parse_override
    from cifar10.runs.directory import open_config

    _exit_on_signals()
    source, overrides = split_arguments(arguments)
    config = open_config(source, map(parse_override, overrides), trust_code)

    from cifar10.runtime import hardware
    from cifar10.terminal import print_message
    from cifar10.training.launch import TENSORBOARD_QUERY, run_training

    def start_tensorboard(flags: list[str]) -> None:
        hardware.load_tensorflow()  # otherwise TensorBoard imports it without our settings
        from tensorboard import program

        server = program.TensorBoard()
        server.configure(["", *flags, "--host=127.0.0.1", "--reload_interval=2"])
        print_message(f"TensorBoard is at {server.launch()}{TENSORBOARD_QUERY}")

    result = run_training(config, start_tensorboard if tensorboard else None, trust_code=trust_code)
    if "test_accuracy" in result:  # only the chief has a result
        print_message(_format_summary(result))
    if tensorboard and sys.stdout.isatty():
        print_message("TensorBoard is still running. Press Ctrl-C to exit.")
        signal.signal(signal.SIGINT, lambda *_: os._exit(0))
        while True:
            time.sleep(3600)  # the only wait that Ctrl-C also interrupts on Windows


def _format_summary(result: dict[str, Any]) -> str:
    data, count = result["data"], result["test_images"]
    split_name = "held-out" if data["test_is_held_out"] else "test"
    details = ""
    if "tta_accuracy" in result:
        tta_accuracy = format_accuracy(result["tta_accuracy"], count)
        details = f" ({tta_accuracy} with {result['tta_views']} views)"
    if "pretrained" in result:
        details += f", pretrained ({result['pretrained']['source']}),"
    prefix = ""
    if data.get("uneven"):
        balanced = format_accuracy(result["balanced_accuracy"], count)
        prefix = f"Balanced accuracy {balanced} (imbalanced classes).\n"
    return (
        f"{prefix}Test accuracy {format_accuracy(result['test_accuracy'], count)}{details} on "
        f"{count:,} {split_name} images of {data['source']}, "
        f"after {result['steps']:,} steps and {result['seconds']:,.0f} s.\n"
        f"The model and result.json are in {result['run_dir']}"
    )


@click.command(cls=Command)
@_ARGUMENTS
@_SEEDS
def sweep(arguments: tuple[str, ...], seeds: int) -> None:
    """Grid search: train every combination of values, as in optimizer.lr=0.1,0.2

    Rerun the command to resume. With data.validation_size set, it reports the best combination.
    """
    from cifar10.experiments.sweep import run_sweep

    _exit_on_signals()
    click.echo(run_sweep(*split_arguments(arguments), seeds))


@click.command(cls=Command)
@click.argument("recipe", required=False)
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@_SEEDS
def reproduce(recipe: str | None, overrides: tuple[str, ...], seeds: int) -> None:
    """Train a baseline and compare with its published accuracy. With no RECIPE, list them."""
    from cifar10.experiments.reproduce import list_baselines, run_baseline

    if recipe is None:
        click.echo(list_baselines())
        return
    _exit_on_signals()
    report, failed = run_baseline(recipe, overrides, seeds)
    click.echo(report)
    sys.exit(int(failed))
