"""The files of a finished run."""

import math
import platform
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cifar10.config import Config
from cifar10.errors import DivergenceError
from cifar10.inference.full_evaluation import EvaluationResult, format_result_keys
from cifar10.models.weights import assign_model_weights
from cifar10.runs.directory import write_text
from cifar10.runs.history import read_metrics, render_curves
from cifar10.runs.metrics_writer import write_final_scores
from cifar10.terminal import print_message
from cifar10.training.checkpointer import Checkpointer
from cifar10.training.diagnosis import diagnose_run
from cifar10.version import __version__
from data_utils.files import replacing


def write_results(
    config: Config, evaluations: Mapping[str, EvaluationResult], checkpointer: Checkpointer
) -> dict[str, Any]:
    evaluator, logger = checkpointer.evaluator, checkpointer.logger
    directory, data = checkpointer.directory, evaluator.splits.data
    counters, runtime = evaluator.state.counters, evaluator.state.runtime
    if not math.isfinite(evaluations["test"].metrics["loss"]):
        learning_rate = logger.scheduler.get_learning_rate(counters.step - 1)
        raise DivergenceError("test loss is", counters.step, learning_rate)
    result: dict[str, Any] = format_result_keys("test", evaluations["test"], config.evaluate.views)
    result |= format_result_keys("train", evaluations["train"])
    if "validation" in evaluations:
        result |= format_result_keys("validation", evaluations["validation"])
        result |= {"best_step": counters.best_step, "temperature": counters.temperature}
        result["best_validation_accuracy"] = counters.best_accuracy
    if pretrained := directory.read_metadata().pretrained:
        result["pretrained"] = pretrained
    if counters.stopped_early:
        result["stopped_early"] = True

    assign_model_weights(evaluator.model, evaluator.weights)
    _save_model(evaluator.model, directory.model_path)
    with replacing(directory.path / "curves.png") as temporary_path:
        temporary_path.write_bytes(render_curves(directory.path))
    lines: list[str] = []
    evaluator.model.summary(100, print_fn=lambda text, **_: lines.append(text), expand_nested=True)
    write_text(directory.path / "summary.txt", "\n".join(lines))
    result |= {
        "steps": counters.step,
        "seconds": round(logger.get_seconds(), 1),
        "model": config.model.name,
        "seed": config.run.seed,
        "precision": runtime.precision,
        "class_names": list(data.class_names),
        "data": data.summary(),
        "hardware": runtime.describe_hardware(),
        "versions": {
            "cifar10": __version__,
            "python": platform.python_version(),
            **{module.__name__: module.__version__ for module in (tf, keras, np)},
        },
    }
    write_final_scores(directory.path, result)
    directory.write_result(result)
    labels, objectives = evaluator.splits.train["label"], read_metrics(directory.path)["objective"]
    if diagnosis := diagnose_run(config, evaluations, labels, objectives, bool(pretrained)):
        print_message(diagnosis)
    return result


def _save_model(model: keras.Model, path: Path) -> None:
    try:
        with replacing(path) as temporary_path, warnings.catch_warnings(action="ignore"):
            model.save(temporary_path)  # it warns of any Lambda layer
    except (NotImplementedError, TypeError) as error:  # a custom layer lacks `get_config`
        print_message(
            f"Keras cannot write model.keras for this model: {str(error).strip()[:200]}\n"
            "evaluate, predict and export will use the last checkpoint instead."
        )


def serialize_architecture(model: keras.Model) -> str:
    """The JSON from which standard Keras can rebuild the model, or "" if there is none."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return model.to_json()
    except NotImplementedError, TypeError:
        return ""
