"""Metrics over a full split, with memory use that does not scale with images × classes."""

import collections
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from cifar10 import metrics
from cifar10.inference.classifier import Classifier
from data_utils import Dataset

_LOGITS_AT_ONCE = 2**23


class EvaluationResult(NamedTuple):
    metrics: dict[str, float]
    predictions: np.ndarray
    confidence: np.ndarray  # probability of each prediction, after temperature scaling
    tta_accuracy: float  # with test-time augmentation
    temperature: float


def evaluate_split(
    classifier: Classifier,
    split: Dataset,
    labels: np.ndarray,
    metric_set: metrics.MetricSet,
    temperature: float | None = 1,
    views: int = 1,
    poll: Callable[[], None] = lambda: None,
) -> EvaluationResult:
    """Evaluate `split` in shards. If `temperature` is None, it is fitted on this split."""
    class_count = classifier.model.output_shape[1]
    shard_count = -(-len(labels) * class_count // _LOGITS_AT_ONCE)
    predictions, confidence = np.empty_like(labels), np.empty(len(labels))
    means, tta_correct = collections.Counter[str](), 0
    for index in range(shard_count):
        rows = np.arange(index, len(labels), shard_count)  # strided: data may be sorted by class
        shard = split.take(rows) if shard_count > 1 else split
        logits = classifier.compute_split_logits(shard, poll=poll)
        values = metric_set(tf.constant(logits), tf.one_hot(labels[rows], class_count))
        means.update({name: float(x) * (len(rows) / len(labels)) for name, x in values.items()})
        temperature = temperature or metrics.fit_temperature(logits, labels[rows])
        predictions[rows] = logits.argmax(axis=1)
        confidence[rows] = metrics.compute_probabilities(logits / temperature).max(axis=1)
        if views > 1:
            logits = classifier.compute_split_logits(shard, views, logits, poll)
        tta_correct += int(np.sum(logits.argmax(axis=1) == labels[rows]))
    arrays = (predictions, labels, confidence)
    split_metrics = {name: float(metric(*arrays)) for name, metric in metrics.SPLIT_METRICS.items()}
    exact = {"accuracy": float(np.mean(predictions == labels))}  # float32 would print 0.90119999
    merged, tta_accuracy = dict(means) | split_metrics | exact, tta_correct / len(labels)
    return EvaluationResult(merged, predictions, confidence, tta_accuracy, temperature or 1)


def format_result_keys(split: str, result: EvaluationResult, views: int = 1) -> dict[str, float]:
    """Return the metrics under the keys of result.json and `evaluate --json`."""
    keys = {f"{split}_{name}": value for name, value in result.metrics.items()}
    if split == "test":
        keys |= {name: keys.pop(f"test_{name}") for name in metrics.SPLIT_METRICS}
    keys[f"{split}_images"] = len(result.predictions)
    return keys | ({"tta_accuracy": result.tta_accuracy, "tta_views": views} if views > 1 else {})
