"""Labelled grids of images."""

import io
import math
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def tile(images: np.ndarray, columns: int = 8, top: int = 1, side: int = 1) -> np.ndarray:
    """0-255 images, grey or colour, as one uint8 RGB sheet with white margins around each."""
    count, height, width = images.shape[:3]
    rows = math.ceil(count / columns)
    cells = np.full((rows * columns, top + height + 1, width + 2 * side, 3), 255, np.uint8)
    pixels = images.reshape(count, height, width, -1).clip(0, 255)
    cells[:count, top:-1, side:-side] = pixels
    sheet = cells.reshape(rows, columns, *cells.shape[1:]).swapaxes(1, 2)
    return sheet.reshape(rows * cells.shape[1], -1, 3)


def grid(panels: dict[str, np.ndarray], captions: Sequence[str], columns: int = 8) -> Figure:
    """Titled sheets side by side, with the same caption over the same place in each."""
    from matplotlib.figure import Figure

    rows = math.ceil(len(captions) / columns)
    lines = 1 + max(caption.count("\n") for caption in captions)
    inches = (0.9 * columns * len(panels), (0.85 + 0.15 * lines) * rows + 0.4)
    figure = Figure(inches, layout="constrained")
    for axes, (title, images) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        top = lines * images.shape[1] // 5 + 2
        sheet = tile(images, columns, top, side=2)
        axes.imshow(sheet, interpolation="nearest")
        axes.set_title(title, parse_math=False)
        axes.set_axis_off()
        height, width = sheet.shape[0] / rows, sheet.shape[1] / columns
        for index, caption in enumerate(captions):
            x, y = (index % columns + 0.5) * width, index // columns * height + top - 1
            axes.text(x, y, caption, ha="center", va="bottom", size=7.5, parse_math=False)
    return figure


def png(figure: Figure) -> bytes:
    """A figure as the bytes of a PNG file."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # one warning a letter, for names in CJK scripts
        figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
