"""Estimates a split's metrics at the current step from the few images of each recent step."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

_WINDOW_IMAGES = 2400
_WINDOW_FRACTION = 0.9  # of the completed steps, since the first ones follow no trend
_LAG_CORRECTION = 0.85  # below 1, because the fitted slope is noisy
_MIN_POOLED_IMAGES = 512
_POOLED_FRACTION = 0.25  # smaller, as nothing corrects the lag of pooled metrics


class Estimate(NamedTuple):
    metrics: dict[str, float]
    standard_errors: dict[str, float]  # of loss and accuracy, from sampling alone
    image_count: float  # a plain sample of this size would be as precise


def _correct_lag(weights: np.ndarray, step: int) -> np.ndarray:
    """Adjusts the weights of a mean over the steps up to `step`. They still sum to 1.

    A mean describes the middle of the window. The result evaluates a least-squares line toward its
    end instead, against log(step), in which learning curves are nearly straight.
    """
    if len(weights) < 3:
        return weights
    offsets = np.log(np.arange(step - len(weights) + 1, step + 1))
    offsets -= weights @ offsets
    return weights * (1 + _LAG_CORRECTION * offsets[-1] * offsets / (weights @ offsets**2))


def _add_in_log_odds(accuracy: float, change: float) -> float:
    """`accuracy + change` to first order, but saturating as accuracy does near 0 and 1."""
    if (variance := accuracy * (1 - accuracy)) <= 0:
        return accuracy
    log_odds = math.log(accuracy / (1 - accuracy)) + change / variance
    return (1 + math.tanh(log_odds / 2)) / 2


class MetricEstimator:
    """`arrays` is its whole state, and is stored in checkpoints."""

    def __init__(self, split_size: int, arrays: Mapping[str, np.ndarray]) -> None:
        self._split_size = split_size
        # A row of `history` is one step's image count, mean loss and accuracy.
        self.arrays = {"history": np.zeros((0, 3))} | dict(arrays)

    def update(self, step: int, image_count: int, loss: float, accuracy: float) -> Estimate:
        # Two passes over a small split leave little sampling error, and one step may cover it all.
        limit = min(_WINDOW_IMAGES, 2 * self._split_size) / image_count
        length = 1 if image_count >= self._split_size else min(limit, _WINDOW_FRACTION * step)
        history = np.vstack([self.arrays["history"], [image_count, loss, accuracy]])
        self.arrays["history"] = history = history[-math.ceil(length) :]
        counts, values = history[:, 0], history[:, 1:]
        taper = counts * np.arange(1, len(counts) + 1)  # so that no step drops out abruptly
        mean_weights = taper / taper.sum()
        weights = _correct_lag(mean_weights, step)
        (loss, accuracy), mean_accuracy = weights @ values, float(mean_weights @ values[:, 1])
        accuracy = _add_in_log_odds(mean_accuracy, accuracy - mean_accuracy)
        loss, accuracy = np.clip([loss, accuracy], values.min(axis=0), values.max(axis=0))
        effective_count = 1 / np.sum(weights**2 / counts)
        # Differences of consecutive steps leave out the trend, and have twice a step's variance.
        differences = np.diff(values[:, 0])
        loss_variance = image_count * np.mean(differences**2) / 2 if len(differences) else np.nan
        variances = {"loss": loss_variance, "accuracy": accuracy * (1 - accuracy)}
        is_sampled = image_count < self._split_size
        errors = {
            k: math.sqrt(x / effective_count) if is_sampled else 0 for k, x in variances.items()
        }
        metrics = {"loss": float(loss), "accuracy": float(accuracy)}
        return Estimate(metrics, errors, min(effective_count, self._split_size))

    def pool_metrics(
        self, step: int, logits: np.ndarray, labels: np.ndarray, compute_metrics: Callable
    ) -> dict[str, float]:
        """Metrics over the pooled images of recent steps, as AUC is no mean of single images."""
        if (count := len(labels)) >= self._split_size:
            return compute_metrics(logits, labels)
        size = max(_MIN_POOLED_IMAGES, 1 << (count - 1).bit_length())
        for name, values in {"logits": logits, "labels": labels}.items():
            self.arrays[name] = np.concatenate([self.arrays.get(name, values[:0]), values])[-size:]
        # Early on fewer are used, each repeated equally often: a new shape would need a new trace.
        available = min(len(self.arrays["labels"]), count * math.ceil(_POOLED_FRACTION * step))
        rows = -1 - np.arange(size) % (1 << available.bit_length() - 1)
        return compute_metrics(self.arrays["logits"][rows], self.arrays["labels"][rows])
