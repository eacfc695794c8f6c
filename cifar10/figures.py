"""Figures of a classifier's errors, and saving a figure without overwriting a file."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from cifar10.errors import InputError
from data_utils.files import creating
from data_utils.plots import grid, png

_MAX_CLASSES_SHOWN = 30


def save_figure(figure: Figure, output: Path | None, stem: str) -> Path:
    """Save to `output`, or by default to the first unused name of STEM.png, STEM-2.png, ..."""
    names = (Path(f"{stem}-{n}.png" if n > 1 else f"{stem}.png") for n in itertools.count(1))
    output = output or next(path for path in names if not path.exists())
    if output.suffix.lower() != ".png":
        raise InputError(f"--output is {output}; it must end in .png")
    with creating(output) as temporary_path:
        temporary_path.write_bytes(png(figure))
    return output


def truncate_text(name: str, length: int = 14) -> str:
    return name if len(name) <= length else f"{name[: length - 1]}…"


def plot_confusion_matrix(
    labels: np.ndarray, predicted: np.ndarray, names: Sequence[str]
) -> Figure:
    errors = np.bincount(labels[labels != predicted], minlength=len(names))
    shown = np.sort(np.argsort(-errors, kind="stable")[:_MAX_CLASSES_SHOWN])
    counts = (labels[:, None] == shown).T.astype(float) @ (predicted[:, None] == shown)
    figure = Figure((2.5 + 0.42 * len(shown),) * 2, layout="constrained")
    axes = figure.subplots()
    intensities = np.sqrt(counts / counts.max(initial=1))
    axes.imshow(intensities, cmap="Blues", vmin=0, vmax=1)
    for row, column in zip(*counts.nonzero(), strict=True):
        color = "white" if intensities[row, column] > 0.6 else "black"
        text = f"{counts[row, column]:.0f}"
        axes.text(column, row, text, ha="center", va="center", size=8, color=color)
    ticks = [truncate_text(names[i]) for i in shown]
    axes.set_xticks(range(len(shown)), ticks, rotation=45, ha="right", parse_math=False)
    axes.set_yticks(range(len(shown)), ticks, parse_math=False)
    is_complete = len(shown) == len(names)
    title = "Confusion" if is_complete else f"The {len(shown)} classes with the most errors"
    axes.set(xlabel="predicted", ylabel="true", title=title)
    return figure


def plot_mistakes(images: np.ndarray, cases: Sequence[tuple[str, str, float]]) -> Figure:
    """`cases` holds each image's true class, predicted class and predicted probability."""
    captions = [
        f"{truncate_text(label)}\n{truncate_text(predicted, 10)} {probability:.0%}"
        for label, predicted, probability in cases
    ]
    return grid({"Most confident mistakes: true class above, predicted below": images}, captions)
