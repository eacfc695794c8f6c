"""The command line: parsing and printing only. Commands import their dependencies lazily."""

import click

from cifar10.cli.data import data
from cifar10.cli.inference import compare, evaluate, export, predict
from cifar10.cli.training import reproduce, sweep, train
from cifar10.version import __version__


@click.group(
    commands=[train, evaluate, predict, export, compare, sweep, reproduce, data],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def main() -> None:
    """Train Keras networks on CIFAR-10 or a custom dataset. Start with: cifar10 train demo"""


__all__ = ["main", "train"]
