"""Reads a run's metrics.csv, and plots learning curves."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cifar10.errors import InputError
from cifar10.intervals import Z_95
from data_utils.plots import png

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Curve = dict[str, np.ndarray]  # the columns of metrics.csv
_SPLIT_STYLES = {"train": (":", "^"), "test": ("-", "o"), "validation": ("--", "s")}
_LEGEND = "band: 95% sampling interval, or ± 1 std over seeds    markers: full evaluations"


def read_metrics(run_dir: Path) -> dict[str, np.ndarray]:
    """Read metrics.csv by column. A partial last row, from a run in progress, is ignored."""
    path = run_dir / "metrics.csv"
    try:
        header, *rows = path.read_text(encoding="utf-8-sig").split("\n")[:-1]
        names = header.split(",")
        with warnings.catch_warnings(action="ignore"):  # loadtxt warns if there are no rows
            table = np.loadtxt(rows, delimiter=",", ndmin=2).reshape(-1, len(names))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read ({error}). Restore it from a backup.") from error
    return dict(zip(names, table.T, strict=True))


def downsample_history(curve: Curve, point_count: int = 300) -> Curve:
    """Keep about `point_count` rows, and those with a full evaluation."""
    length = len(curve["step"])
    starts = np.unique(np.linspace(0, length, point_count, endpoint=False).astype(int))[:length]
    if "test_full_accuracy" not in curve:  # raw points, which only their means make readable
        starts = starts[:: -(-len(starts) // 50) or 1]
        sizes = np.diff(starts, append=length)
        return {name: np.add.reduceat(values, starts) / sizes for name, values in curve.items()}
    evaluated = np.flatnonzero(np.isfinite(curve["test_full_accuracy"]))
    rows = np.unique(np.concatenate([starts, evaluated, np.arange(length)[-1:]]))
    return {name: values[rows] for name, values in curve.items()}


def render_curves(run_dir: Path) -> bytes:
    return png(plot_curves({run_dir.name: [downsample_history(read_metrics(run_dir))]}))


def _average_seeds(
    seeds: Sequence[Curve], column: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The steps, the mean and the band's half-width, over the seeds that have reached each step."""
    series = [(c["step"][ok], c[column][ok]) for c in seeds if (ok := np.isfinite(c[column])).any()]
    steps = np.unique(np.concatenate([np.zeros(0), *(x for x, _ in series)]))
    table = np.ma.masked_invalid(
        [np.interp(steps, x, y, np.nan, np.nan) for x, y in series] or [steps]
    )
    if len(seeds) == 1 and f"{column}_stderr" in seeds[0]:
        spread = (
            Z_95 * np.interp(steps, seeds[0]["step"], seeds[0][f"{column}_stderr"])
            if steps.size
            else steps
        )
    else:
        spread = np.ma.filled(table.std(axis=0, ddof=1), 0)
    return steps, np.ma.filled(table.mean(axis=0), np.nan), spread


def _plot_series(
    axes: Any, seeds: Sequence[Curve], split: str, metric: str, color: str, style: str
) -> Any:
    steps, mean, spread = _average_seeds(seeds, f"{split}_{metric}")
    axes.fill_between(steps, mean - spread, mean + spread, color=color, alpha=0.15, linewidth=0)
    if evaluated := [curve for curve in seeds if f"{split}_full_{metric}" in curve]:
        full = _average_seeds(evaluated, f"{split}_full_{metric}")[:2]
        axes.plot(
            *full,
            _SPLIT_STYLES[split][1],
            color=color,
            markersize=5,
            markeredgecolor="white",
            zorder=3,
        )
    return axes.plot(steps, mean, style, color=color, linewidth=1.4)[0]


def plot_curves(curves: Mapping[str, Sequence[Curve]]) -> Figure:
    """Plot a color per name and a line style per split; for a single name, a color per split."""
    from matplotlib.figure import Figure

    is_single, lines = len(curves) == 1, {}
    figure = Figure((11, 4.4 + 0.2 * len(curves)), layout="constrained")
    for axes, metric in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        for index, (name, all_seeds) in enumerate(curves.items()):
            for split_index, (split, (style, _)) in enumerate(_SPLIT_STYLES.items()):
                if seeds := [curve for curve in all_seeds if f"{split}_{metric}" in curve]:
                    look = (f"C{split_index}", "-") if is_single else (f"C{index % 10}", style)
                    line = _plot_series(axes, seeds, split, metric, *look)
                    if is_single or split == "test":
                        lines[split if is_single else name] = line
        axes.set(xlabel="step", ylabel=metric)
        axes.grid(alpha=0.3)
    # Clip the axes, so that an outlier or a wide early band does not flatten the curves.
    losses = (curve["train_loss"] for seeds in curves.values() for curve in seeds)
    max_loss = 1.5 * max(np.nanquantile(np.append(loss, 1), 0.95) for loss in losses)
    for axes, limit in zip(figure.axes, (max_loss, 1.02), strict=True):
        low, high = axes.get_ylim()
        axes.set_ylim(low if 0 < low < high <= limit else 0, min(high, limit))
    title = (
        next(iter(curves)) if is_single else "dotted: train    solid: test    dashed: validation"
    )
    figure.suptitle(f"{title}\n{_LEGEND}", size=10, parse_math=False)
    column_count = 3 if is_single else 1
    legend = figure.legend(lines.values(), lines, loc="outside lower center", ncols=column_count)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
