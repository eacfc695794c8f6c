"""Any image in, RGB bytes of one size out."""

import contextlib
import io
import itertools
import os
import threading
import time
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from data_utils.errors import DataError, reading

# Pillow reads more formats, but some of them (EPS) by running another program.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
WHITE_16 = 65535
_DRAFT_SIZE = 256
_PIXELS_PER_TASK = 128 * 32 * 32
_TASKS_PER_ROUND = 64
_WORTH_PROCESSES = 8000  # images; below this, starting the workers takes longer than it saves


class Encoded(NamedTuple):
    """An image file: on disk at `name`, or held in `content` and only called `name` in errors."""

    name: str
    content: bytes | None = None


class Decoded(NamedTuple):
    images: np.ndarray
    small: np.ndarray  # the same, as they are known by: at 32 pixels, or at their own size
    brightest: int  # in any 16-bit file among them
    side: int  # the longer one, of the largest before it was resized


def _open(source: Encoded, at_least: int | None) -> Image.Image:
    """Upright. A JPEG far larger than `at_least` pixels is decoded smaller."""
    file = source.name if source.content is None else io.BytesIO(source.content)
    with (
        reading(source.name, "an image", "Replace or remove it."),
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        Image.open(file, formats=_FORMATS) as image,
    ):
        if at_least:
            whole = image.size
            image.draft("RGB", (at_least, at_least))
            image.info["drafted"] = image.size != whole
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "F":
            raise DataError(f"{source.name} has floating-point pixels. Save it with 8 or 16 bits.")
        return image.copy() if image.mode.startswith("I") else _to_rgb(image)


def open_image(source: Encoded) -> Image.Image:
    return _to_rgb(_open(source, None))


def _to_rgb(image: Image.Image, white: int = WHITE_16) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip at 255
        levels = np.asarray(image).clip(0, white) >> white.bit_length() - 8
        image = Image.fromarray(levels.astype(np.uint8))
    elif image.has_transparency_data:
        ground = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(ground, image.convert("RGBA"))
    return image.convert("RGB")


def sensor_range(brightest: int) -> tuple[int, int]:
    """Black and white, for pixels of the fewest bits (8, 10, 12...) that can hold `brightest`."""
    return 0, 2 ** max(8, brightest.bit_length() + brightest.bit_length() % 2) - 1


def _fit(image: Image.Image, size: int) -> np.ndarray:
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def decode(sources: Iterable[Encoded], size: int, white: int = WHITE_16) -> Decoded:
    """Image files as [n, size, size, 3]. `white` is that of 16-bit files."""
    images, small, brightest, side = [], [], 0, 0
    for source in sources:
        # First as for 32 pixels, whatever the size, so that an image is known alike at each.
        image = _open(source, at_least=_DRAFT_SIZE)
        side = max(side, *image.size)
        is_drafted = image.info.get("drafted", False)
        if image.mode.startswith("I"):
            brightest = max(brightest, min(int(np.asarray(image).max()), WHITE_16))
            image = _to_rgb(image, white)
        small.append(_fit(image, 32))
        if size != 32 and is_drafted:
            image = _open(source, at_least=8 * size)
        images.append(small[-1] if size == 32 else _fit(image, size))
    return Decoded(np.stack(images), np.stack(small), brightest, side)


def decode_all(
    sources: Iterable[Encoded], count: int, size: int, white: int = WHITE_16
) -> Iterator[Decoded]:
    """Decode `count` images on every core, and yield them in order, a few at a time."""
    import joblib

    tasks = itertools.batched(sources, max(4, _PIXELS_PER_TASK // size**2), strict=False)
    options: dict[str, object] = {"prefer": "threads"}
    if count > _WORTH_PROCESSES:
        options = {"prefer": "processes", "initializer": _end_with, "initargs": (os.getpid(),)}
    with joblib.Parallel(n_jobs=-1, **options) as parallel:
        # In rounds, so that decoded images cannot pile up ahead of a slow consumer.
        for round_ in itertools.batched(tasks, _TASKS_PER_ROUND, strict=False):
            yield from parallel(joblib.delayed(decode)(task, size, white) for task in round_)


def _end_with(parent: int) -> None:
    """Or a worker would outlive a process that was killed."""
    import psutil

    def watch() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def conform(images: np.ndarray, size: int) -> np.ndarray:
    """uint8 [n, height, width, 1 to 4 channels] as [n, size, size, 3], just as if decoded."""
    if images.shape[1:] == (size, size, 3):
        return images
    planes = images[..., 0] if images.shape[-1] == 1 else images
    return np.stack([_fit(_to_rgb(Image.fromarray(pixels)), size) for pixels in planes])


def encode(pixels: np.ndarray, image_format: str = "PNG", quality: int = 95) -> bytes:
    """One uint8 image as the bytes of a file."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format, quality=quality)
    return buffer.getvalue()
