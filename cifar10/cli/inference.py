"""The commands that read finished or interrupted runs."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from cifar10.cli.command import TRUST_CODE_OPTION, Command

_PATH = click.Path(path_type=Path)
_EXPORT_FORMATS = ["savedmodel", "tflite", "onnx"]
_RUN = click.argument("run", type=_PATH)
_BEST = click.option("--best", is_flag=True, help="Use the best checkpoint on validation data.")
_VIEWS = click.option(
    "--views", type=click.Choice([1, 2, 6]), help="Test-time augmentation: 2 flips; 6 also shifts."
)


def _open_run(run: Path, trust_code: bool) -> Any:
    from cifar10.runs.directory import RunDirectory

    return RunDirectory(run, trust_code)


@click.command(cls=Command)
@_RUN
@click.argument("overrides", nargs=-1, metavar="[data.path=PATH]")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the keys of result.json.")
@click.option("--rows", type=_PATH, help="Also write a CSV file with one row per image.")
@_VIEWS
@_BEST
@TRUST_CODE_OPTION
def evaluate(
    run: Path,
    overrides: tuple[str, ...],
    as_json: bool,
    rows: Path | None,
    views: int | None,
    best: bool,
    trust_code: bool,
) -> None:
    """Evaluate a run on its test set, or on another dataset."""
    from cifar10.inference.evaluate import evaluate_run, format_report

    report = evaluate_run(_open_run(run, trust_code), overrides, views, best, rows)
    click.echo(json.dumps(report, indent=2) if as_json else format_report(report))


@click.command(cls=Command)
@_RUN
@click.argument(
    "images", nargs=-1, required=True, type=click.Path(exists=True), metavar="IMAGE_OR_DIR..."
)
@click.option("--json", "style", flag_value="json", help="Print JSON with all probabilities.")
@click.option("--csv", "style", flag_value="csv", help="Print CSV with all probabilities.")
@click.option("--kaggle", "style", flag_value="kaggle", help="Print Kaggle's id,label submission.")
@_VIEWS
@_BEST
@TRUST_CODE_OPTION
def predict(
    run: Path,
    images: tuple[str, ...],
    style: str | None,
    views: int | None,
    best: bool,
    trust_code: bool,
) -> None:
    """Predict the class of each image."""
    from cifar10.inference.predict import predict_files

    directory = _open_run(run, trust_code)
    sys.stdout.writelines(predict_files(directory, images, style or "table", views or 1, best))


@click.command(cls=Command)
@_RUN
@click.option("--format", "format_name", required=True, type=click.Choice(_EXPORT_FORMATS))
@click.option("--output", required=True, type=_PATH, help="Output path. It must not exist.")
@_BEST
@TRUST_CODE_OPTION
def export(run: Path, format_name: str, output: Path, best: bool, trust_code: bool) -> None:
    """Export the model for another runtime. It takes raw pixels and includes the class names."""
    from cifar10.inference.export import export_run

    export_run(_open_run(run, trust_code), format_name, output, best)
    click.echo(f"Wrote {output}")


@click.command(cls=Command)
@click.argument("runs", nargs=-1, required=True, type=_PATH)
@click.option("--output", type=_PATH, help="Plot file. [default: a new compare.png]")
def compare(runs: tuple[Path, ...], output: Path | None) -> None:
    """Compare the settings, results and learning curves of runs."""
    from cifar10.experiments.compare import format_comparison, plot_comparison
    from cifar10.figures import save_figure

    click.echo(format_comparison(runs))
    click.echo(f"\nCurves: {save_figure(plot_comparison(runs), output, 'compare')}")
