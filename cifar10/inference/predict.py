"""Predicts the classes of image files, and streams the results as text."""

import csv
import io
import itertools
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from cifar10.errors import InputError
from cifar10.runs.directory import RunDirectory
from cifar10.runtime import hardware
from data_utils.files import image_files, natural_order, spreadsheet_text
from data_utils.images import Encoded, decode_all

Predictions = Iterable[tuple[str, np.ndarray]]  # each file, with its class probabilities


def predict_files(
    run: RunDirectory, paths: Sequence[str], style: str, views: int, best: bool
) -> Iterator[str]:
    names, config = run.read_metadata().class_names, run.read_config()
    run.check_has_model(best)

    def load_model() -> Any:
        hardware.load_tensorflow()
        from cifar10.inference.loading import load_trained_model

        return load_trained_model(run, config, best)

    predictions = predict_probabilities(paths, run, load_model, views, style == "kaggle")
    first = next(predictions)  # raise input errors before the header is printed
    yield from _FORMATTERS[style](itertools.chain([first], predictions), names)


def predict_probabilities(
    paths: Iterable[str],
    run: RunDirectory,
    load_model: Callable[[], Any],
    views: int,
    as_ids: bool = False,
) -> Iterator[tuple[str, np.ndarray]]:
    with tempfile.TemporaryFile("w+") as listing:
        count = _list_files(paths, listing)
        if as_ids:
            _check_unique_stems(map(json.loads, listing))
            listing.seek(0)
        decode_paths, output_paths = itertools.tee(map(json.loads, listing))
        size = run.read_config().data.image_size
        max_pixel_value = run.read_metadata().max_pixel_value
        decoded = decode_all(map(Encoded, decode_paths), count, size, max_pixel_value)
        chunks: Iterator[np.ndarray] = (chunk.images for chunk in decoded)
        chunks = itertools.chain([next(chunks)], chunks)  # fail before importing TensorFlow
        model = load_model()
        batches = map(np.concatenate, itertools.batched(chunks, 8, strict=False))
        rows = (row for images in batches for row in model.predict_probabilities(images, views))
        yield from zip(output_paths, rows, strict=True)


def _check_unique_stems(files: Iterable[str]) -> None:
    seen: set[str] = set()
    for file in files:
        if (stem := Path(file).stem) in seen:
            raise InputError(f"{file} has the duplicate id {stem}. Rename it, or use --csv.")
        seen.add(stem)


def _list_files(paths: Iterable[str], listing: IO[str]) -> int:
    """Write the paths to `listing` on disk, so that memory does not grow with their number."""
    count = 0
    for path in paths:
        files = sorted(image_files(path), key=natural_order) if os.path.isdir(path) else [path]
        if not files:
            raise InputError(f"{path} contains no images. Pass image files or their directory.")
        listing.writelines(json.dumps(file) + "\n" for file in files)
        count += len(files)
    listing.seek(0)
    return count


def _format_table(predictions: Predictions, names: list[str]) -> Iterator[str]:
    width = max(map(len, ["runner-up", *names]))
    yield f"{'class':{width}}  probability  {'runner-up':{width}}  probability  file\n"
    for file, probabilities in predictions:
        top_two = np.argsort(-probabilities)[:2]
        cells = (f"{names[i]:{width}}  {probabilities[i]:11.1%}" for i in top_two)
        yield "  ".join([*cells, file]) + "\n"


def _format_json(predictions: Predictions, names: list[str]) -> Iterator[str]:
    for index, (file, probabilities) in enumerate(predictions):
        by_class = dict(zip(names, probabilities.round(7).tolist(), strict=True))
        top = names[probabilities.argmax()]
        row = {"file": file, "class": top, "probability": by_class[top], "probabilities": by_class}
        yield (",\n" if index else "[\n") + json.dumps(row)
    yield "\n]\n"


def _format_csv_row(texts: Iterable[str], numbers: Iterable[float] = ()) -> str:
    line = io.StringIO()
    csv.writer(line).writerow([*map(spreadsheet_text, texts), *(f"{n:.6f}" for n in numbers)])
    return line.getvalue().removesuffix("\r\n") + "\n"


def _format_csv(predictions: Predictions, names: list[str]) -> Iterator[str]:
    yield _format_csv_row(["file", "class", "probability", *names])
    for file, probabilities in predictions:
        numbers = [probabilities.max(), *probabilities.tolist()]
        yield _format_csv_row([file, names[probabilities.argmax()]], numbers)


def _format_kaggle(predictions: Predictions, names: list[str]) -> Iterator[str]:
    yield "id,label\n"
    for file, probabilities in predictions:
        yield _format_csv_row([Path(file).stem, names[probabilities.argmax()]])


_FORMATTERS: dict[str, Callable[[Predictions, list[str]], Iterator[str]]] = {
    "table": _format_table,
    "json": _format_json,
    "csv": _format_csv,
    "kaggle": _format_kaggle,
}
