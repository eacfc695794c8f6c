"""Evaluates a run on a test set: overall and per-class metrics, and figures."""

import contextlib
import csv
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cifar10 import user_code
from cifar10.config import Config, parse_override
from cifar10.errors import InputError
from cifar10.figures import plot_confusion_matrix, plot_mistakes
from cifar10.intervals import compute_wilson_interval, format_accuracy
from cifar10.runs import provenance
from cifar10.runs.directory import RunDirectory
from cifar10.runtime import hardware
from cifar10.terminal import format_table
from data_utils import DataError, Dataset, ImageSet
from data_utils.files import creating, replacing, spreadsheet_text
from data_utils.plots import png

log = logging.getLogger(__name__)


def evaluate_run(
    run: RunDirectory,
    overrides: Sequence[str] = (),
    views: int | None = None,
    best: bool = False,
    csv_path: Path | None = None,
    data: ImageSet | None = None,
    trained: Callable[[], Any] | None = None,
) -> dict[str, Any]:
    """`csv_path` receives per-image results. `data` and `trained` supply preloaded objects."""
    names = run.read_metadata().class_names
    changes = dict(map(parse_override, overrides))
    if immutable := sorted(k for k in changes if not k.startswith(("data.path", "evaluate."))):
        raise InputError(f"{immutable[0]} cannot change after training; data.path can.")
    config = run.read_config(changes.items())
    data, split, excluded_count = _select_test_split(run, config, data, "data.path" in changes)
    labels = _remap_labels(split["label"], data, names)
    run.check_has_model(best)
    if "evaluate.metrics" not in changes:  # do not execute untrusted code just for a metric
        builtin = [name for name in config.evaluate.metrics if not user_code.is_reference(name)]
        config = config.replace_settings("evaluate", metrics=builtin)

    hardware.load_tensorflow()
    from cifar10.inference.full_evaluation import evaluate_split, format_result_keys
    from cifar10.inference.loading import load_trained_model
    from cifar10.models.objectives import create_metric_set

    loaded = trained() if trained else load_trained_model(run, config, best)
    classifier, step, temperature = loaded
    views, metric_set = views or config.evaluate.views, create_metric_set(config.evaluate.metrics)
    result = evaluate_split(classifier, split, labels, metric_set, temperature, views)
    report: dict[str, Any] = {
        **format_result_keys("test", result, views),
        "confidence_interval": compute_wilson_interval(result.metrics["accuracy"], len(labels)),
        "temperature": temperature,
        "trained_on_left_out": excluded_count,
        "steps": step,
        "seconds": (run.read_result() or {}).get("seconds"),
        "data": data.summary(),
        "classes": _compute_class_metrics(labels, result.predictions, names),
    }
    if pretrained := run.read_metadata().pretrained:
        report["pretrained"] = pretrained
    if csv_path:
        _write_csv(csv_path, split, labels, result, names)
    output_dir = run.path / "evaluation" / f"step-{step}-{data.fingerprint[:8]}"
    try:
        _write_figures(output_dir, step, split, labels, result, names)
        report["pictures"] = str(output_dir)
    except OSError as error:
        log.warning("The figures could not be written to %s: %s", output_dir, error.strerror)
    return report


def _select_test_split(
    run: RunDirectory, config: Config, data: ImageSet | None, is_explicit: bool
) -> tuple[ImageSet, Dataset, int]:
    """Return the dataset, its test split (all images if it has none), and the excluded count.

    Images that the run was trained on are excluded.
    """
    is_explicit = is_explicit or data is not None
    data, metadata = data or run.load_data(config), run.read_metadata()
    by_position = metadata.conventions.split_by == "position"
    with contextlib.suppress(DataError):  # too small to split, so not the training dataset
        if (with_test := data.with_test_set(by_position)).fingerprint == metadata.fingerprint:
            data = with_test
    is_same_data = data.fingerprint == metadata.fingerprint
    if not is_same_data and not is_explicit:
        raise InputError(
            f"{data.source} has changed since {run.path} was trained on it. To evaluate on "
            "its unseen images, pass it explicitly with data.path=..."
        )
    candidates = data.train if data.test is None else data.test
    if is_same_data and by_position:
        return data, candidates, 0
    split = provenance.exclude_trained(candidates, provenance.read_training_ids(run).all, data)
    if not len(split):
        raise InputError(
            f"{run.path} was trained on all {len(candidates):,} of these images, so they cannot "
            "be used for evaluation. Use other images, or `predict`, which accepts any."
        )
    return data, split, len(candidates) - len(split)


def _remap_labels(labels: np.ndarray, data: ImageSet, names: list[str]) -> np.ndarray:
    model_numeric, data_numeric = (all(map(str.isdecimal, n)) for n in (names, data.class_names))
    if model_numeric != data_numeric and len(data.class_names) == len(names):
        log.warning("Only the model or the data has class names, so classes are matched by index.")
        return labels
    if data_numeric and not model_numeric and max(map(int, data.class_names)) < len(names):
        log.warning("The data's class names are numeric, so they are used as class indices.")
        return np.array(list(map(int, data.class_names)))[labels]
    indices = {n.lower(): i for i, n in enumerate(names)} | {n: i for i, n in enumerate(names)}
    mapping = np.array([indices.get(n, indices.get(n.lower(), -1)) for n in data.class_names])
    if (unknown := labels[mapping[labels] < 0]).size:
        raise InputError(
            f"{data.source} has the class {data.class_names[unknown[0]]!r}, which the model lacks. "
            f"Rename or remove it. The model's classes: {', '.join(names[:50])}."
        )
    return mapping[labels]


def _compute_class_metrics(
    labels: np.ndarray, predictions: np.ndarray, names: list[str]
) -> dict[str, Any]:
    counts = (
        np.bincount(values, minlength=len(names)).tolist()
        for values in (labels, predictions, labels[labels == predictions])
    )
    return {
        name: {
            "images": images,
            "predicted": predicted,
            "accuracy": correct / images if images else None,
            "precision": correct / predicted if predicted else None,
        }
        for name, images, predicted, correct in zip(names, *counts, strict=True)
    }


def _write_csv(
    path: Path, split: Dataset, labels: np.ndarray, result: Any, names: list[str]
) -> None:
    cells = [spreadsheet_text(name) for name in names]
    columns = (split.rows.tolist(), labels.tolist(), result.predictions.tolist(), result.confidence)
    with (
        creating(path) as temporary_path,
        open(temporary_path, "w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(["row", "class", "predicted", "probability", "correct"])
        for row, label, predicted, probability in zip(*columns, strict=True):
            is_correct = int(label == predicted)
            writer.writerow([row, cells[label], cells[predicted], f"{probability:.6f}", is_correct])


def _write_figures(
    output_dir: Path, step: int, split: Dataset, labels: np.ndarray, result: Any, names: list[str]
) -> None:
    from cifar10.runs.events import create_image_summary, write_summaries

    predictions, confidence = result.predictions, result.confidence
    figures = {"confusion": png(plot_confusion_matrix(labels, predictions, names))}
    errors = np.flatnonzero(predictions != labels)
    if (worst := errors[np.argsort(-confidence[errors])[:32]]).size:
        cases = [(names[labels[i]], names[predictions[i]], confidence[i]) for i in worst]
        figures["mistakes"] = png(plot_mistakes(split.take(worst)["image"], cases))
    for name, content in figures.items():
        with replacing(output_dir / f"{name}.png") as temporary_path:
            temporary_path.write_bytes(content)
    summaries = [create_image_summary(*item) for item in figures.items()]
    write_summaries(output_dir, "pictures", step, summaries)


def format_report(report: dict[str, Any]) -> str:
    def format_percent(fraction: float | None, count: int = report["test_images"]) -> str:
        return "-" if fraction is None else format_accuracy(fraction, count)

    low, high = report["confidence_interval"]
    lines = [
        f"Accuracy {report['test_accuracy']:.2%} (95% interval {low:.2%} to {high:.2%}) on "
        f"{report['test_images']:,} images of {report['data']['source']}, "
        f"at step {report['steps']:,}"
    ]
    balanced = f"Balanced accuracy {format_percent(report['balanced_accuracy'])}"
    if report["data"]["uneven"]:
        lines.insert(0, f"{balanced}: the primary metric, as the classes are imbalanced")
    else:
        lines.append(balanced)
    if "pretrained" in report:
        lines.append(f"The run started from pretrained weights: {report['pretrained']['source']}.")
    if count := report["trained_on_left_out"]:
        lines.append(f"Excluded {count:,} images that the run was trained on.")
    error, temperature = report["calibration_error"], report["temperature"]
    lines.append(f"Calibration error {error:.3f}, at temperature {temperature:g}")
    if "tta_accuracy" in report:
        lines.append(f"With {report['tta_views']} views: {format_percent(report['tta_accuracy'])}")
    rows = [["class", "images", "accuracy", "precision"]]
    for name, row in report["classes"].items():
        accuracy = format_percent(row["accuracy"], row["images"])
        precision = format_percent(row["precision"], row["predicted"])
        rows.append([name, row["images"], accuracy, precision])
    lines += ["", format_table(rows)]
    if "pictures" in report:
        lines += ["", f"Confusion matrix and most confident mistakes: {report['pictures']}"]
    return "\n".join(lines)
