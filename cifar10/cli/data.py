"""The commands that inspect and convert datasets."""

import json
from pathlib import Path

import click

from cifar10.cli.command import Command

_PATH = click.argument("path", required=False)
_LABELS = click.option(
    "--labels", type=click.Choice(["fine", "coarse"]), default="fine", help="CIFAR-100 label set."
)
_FORMATS = ["cifar-binary", "cifar-python", "folders", "kaggle", "npz", "parquet", "recordio"]


@click.group()
def data() -> None:
    """Inspect, plot or convert a dataset. PATH defaults to CIFAR-10."""


@data.command(cls=Command)
@_PATH
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@_LABELS
def info(path: str | None, labels: str, as_json: bool) -> None:
    """Print the format, class counts, mean, std, and duplicates between train and test."""
    from cifar10.data_report import collect_dataset_info, format_dataset_info

    summary = collect_dataset_info(path, labels)
    click.echo(json.dumps(summary, indent=2) if as_json else format_dataset_info(summary))


@data.command(cls=Command)
@_PATH
@click.option("--recipe", default="quick", show_default=True, help="Source of the transforms.")
@click.option("--count", type=click.IntRange(1, 256), default=32, show_default=True)
@click.option("--grey", is_flag=True, help="Show the images in grayscale.")
@click.option("--output", type=click.Path(path_type=Path), help="[default: a new data.png]")
def show(path: str | None, recipe: str, count: int, grey: bool, output: Path | None) -> None:
    """Plot a labeled grid of training images, before and after augmentation."""
    from cifar10.data_report import plot_samples
    from cifar10.figures import save_figure

    click.echo(f"Wrote {save_figure(plot_samples(path, recipe, count, grey), output, 'data')}")


@data.command(cls=Command)
@_PATH
@click.option("--format", "format_name", required=True, type=click.Choice(_FORMATS))
@click.option("--output", required=True, help="Output path. It must not exist.")
@click.option(
    "--size", type=click.IntRange(1, 512), default=32, show_default=True, help="Size in pixels."
)
@_LABELS
def convert(path: str | None, labels: str, format_name: str, output: str, size: int) -> None:
    """Write a dataset in another format."""
    import data_utils

    dataset = data_utils.load(path, size, labels)
    data_utils.save(dataset, output, format_name)
    counts = " and ".join(f"{len(split):,} {name}" for name, split in dataset.splits().items())
    click.echo(f"Wrote {counts} images of {size}x{size} pixels to {output}")
