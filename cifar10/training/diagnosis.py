"""Recognizes a finished run that has not learned, or that clearly overfits."""

from collections.abc import Mapping

import numpy as np

from cifar10.config import Config
from cifar10.inference.full_evaluation import EvaluationResult
from cifar10.intervals import compute_wilson_interval, format_accuracy

_CHANCE_MARGIN = 1.1
_MIN_OVERFITTING_GAP = 0.1  # between the 95% intervals; a ResNet-20 baseline ends 8 points apart
_FEW_STEPS, _FEW_IMAGES = 50, 10_000


def diagnose_run(
    config: Config,
    evaluations: Mapping[str, EvaluationResult],
    train_labels: np.ndarray,
    objectives: np.ndarray,
    is_pretrained: bool,
) -> str | None:
    """One line, with the setting to try first. `objectives` has one value for each step."""
    split = "validation" if "validation" in evaluations else "test"
    train, held_out = (
        (evaluations[name].metrics["accuracy"], len(evaluations[name].predictions))
        for name in ("train", split)
    )
    train_low = compute_wilson_interval(*train)[0]
    balanced = evaluations["train"].metrics["balanced_accuracy"]
    chance = 1 / len(np.unique(train_labels))  # even if the classes are imbalanced
    if compute_wilson_interval(balanced, train[1])[0] <= _CHANCE_MARGIN * chance:
        hint = "a higher optimizer.lr"
        if objectives.max(initial=0) > 1.5 * objectives[:1].sum():
            hint = "a lower optimizer.lr"
        elif len(objectives) < _FEW_STEPS:
            hint = "more train.steps"
        accuracy = format_accuracy(*train, decimals=0)
        return f"The run ended at chance ({accuracy} on training images). Try {hint} first."
    if train_low - compute_wilson_interval(*held_out)[1] > _MIN_OVERFITTING_GAP:
        hint = "train.patience, with data.validation_size,"
        if len(train_labels) <= _FEW_IMAGES and not is_pretrained:
            hint = "pretrained weights (the finetune recipe), or more data.transforms,"
        elif not any("Cutout" in transform for transform in config.data.transforms):
            hint = "RandomCrop and Cutout in data.transforms"
        accuracies = f"train {format_accuracy(*train, 0)}, {split} {format_accuracy(*held_out, 0)}"
        return f"The run overfits ({accuracies}). Try {hint} first."
    return None
