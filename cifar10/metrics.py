"""The loss and the metrics, each defined once.

A metric maps a batch's logits and targets, both [images, classes], to a scalar. Decorating a
function with `@register_metric` adds it to TensorBoard, metrics.csv, result.json and `evaluate`.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

Metric = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
MetricSet = Callable[[tf.Tensor, tf.Tensor], dict[str, tf.Tensor]]
SplitMetric = Callable[[np.ndarray, np.ndarray, np.ndarray], float]
METRICS: dict[str, Metric] = {}
SPLIT_METRICS: dict[str, SplitMetric] = {}


def register_metric(function: Metric) -> Metric:
    METRICS[function.__name__] = function
    return function


@register_metric
def loss(logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Cross-entropy."""
    return tf.reduce_mean(tf.reduce_sum(targets * -tf.nn.log_softmax(logits), axis=1))


@register_metric
def accuracy(logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """With soft targets (mixup), a prediction scores the target weight of its class."""
    return tf.reduce_mean(tf.gather(targets, tf.argmax(logits, axis=1), batch_dims=1))


def compute_metrics(logits: tf.Tensor, targets: tf.Tensor) -> dict[str, tf.Tensor]:
    return {name: function(logits, targets) for name, function in METRICS.items()}


def register_split_metric(function: SplitMetric) -> SplitMetric:
    """Register a metric that is only meaningful on a full split, so is not logged per step."""
    SPLIT_METRICS[function.__name__] = function
    return function


@register_split_metric
def balanced_accuracy(predicted: np.ndarray, labels: np.ndarray, confidence: np.ndarray) -> float:
    """The mean recall over the classes present in `labels`."""
    counts, correct = np.bincount(labels), np.bincount(labels, predicted == labels)
    return np.mean(correct[counts > 0] / counts[counts > 0])


@register_split_metric
def calibration_error(predicted: np.ndarray, labels: np.ndarray, confidence: np.ndarray) -> float:
    """The expected calibration error (ECE), with 15 equal-width confidence bins."""
    bins = np.ceil(np.nan_to_num(confidence) * 15).astype(int)
    return np.abs(np.bincount(bins, (predicted == labels) - confidence)).sum() / len(labels)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Temperature scaling: bisect [0.1, 10] for the logit divisor that minimizes the loss."""
    true_logit, (low, high) = logits[np.arange(len(labels)), labels].mean(), (0.1, 10.0)
    for _ in range(14):
        middle = (low * high) ** 0.5
        expected = (compute_probabilities(logits / middle) * logits).sum(axis=1).mean()
        # A pseudo-sample with a uniform target keeps 100% accuracy from driving it to 0.
        smoothing = (true_logit - logits.mean()) / (len(labels) + 1)
        low, high = (middle, high) if expected > true_logit - smoothing else (low, middle)
    return round((low * high) ** 0.5, 3)


def compute_probabilities(logits: np.ndarray) -> np.ndarray:
    return tf.nn.softmax(logits.astype(np.float64)).numpy()
