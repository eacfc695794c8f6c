"""Custom losses and metrics: by Keras name, from a user file, or from `model.compile`."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from cifar10 import metrics, user_code
from cifar10.errors import InputError
from cifar10.metrics import Metric, MetricSet
from cifar10.models.user_model import UserModel
from cifar10.models.weights import strip_numbering

CROSS_ENTROPY, COMPILED = "cross_entropy", "compiled"


def create_loss(name: str, user_model: UserModel | None, label_format: str = "one_hot") -> Metric:
    if name == CROSS_ENTROPY:
        return metrics.loss
    if user_code.is_reference(name):
        return _load_function(name)
    if name != COMPILED:
        loss = _get_from_keras(keras.losses.get, name, "train.loss")
        return lambda *pair: _reduce_mean(loss(*_to_keras_args(loss, *pair)))
    if user_model is None or not user_model.model.loss:
        raise InputError("train.loss is compiled, but the model was not compiled with a loss.")
    (loss,) = map(keras.losses.get, keras.tree.flatten(user_model.model.loss))
    from_logits = isinstance(loss, keras.Loss) and loss.get_config().get("from_logits")

    def compute_loss(logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        # A cross-entropy gets the logits or probabilities it expects, whatever the model outputs.
        needs_probabilities = not from_logits if "crossentropy" in _get_name(loss) else None
        targets, outputs = user_model.convert_for_loss(logits, targets, needs_probabilities)
        return _reduce_mean(loss(_to_labels(targets, _get_format(loss, label_format)), outputs))

    return compute_loss


def create_metric_set(
    names: Sequence[str], user_model: UserModel | None = None, label_format: str = "one_hot"
) -> MetricSet:
    """Return a function that computes the built-in metrics, then those in `names`."""
    sources: list[MetricSet] = [metrics.compute_metrics]
    for name in names:
        if name != COMPILED:
            sources.append(_create_named_metric(name))
        elif user_model and user_model.model.compiled:
            sources.append(_create_compiled_metrics(user_model, label_format))

    def compute_metrics(logits: tf.Tensor, targets: tf.Tensor) -> dict[str, tf.Tensor]:
        results: dict[str, tf.Tensor] = {}
        for source in sources:
            results |= {k: v for k, v in source(logits, targets).items() if k not in results}
        return results

    return compute_metrics


def _create_named_metric(name: str) -> MetricSet:
    if user_code.is_reference(name):
        function = _load_function(name)
        return lambda logits, targets: {name.rpartition(":")[2]: function(logits, targets)}
    metric = _get_from_keras(keras.metrics.get, name, "evaluate.metrics")
    if not isinstance(metric, keras.Metric):
        return lambda *pair: {name: _reduce_mean(metric(*_to_keras_args(metric, *pair)))}

    def compute_metrics(logits: tf.Tensor, targets: tf.Tensor) -> dict[str, tf.Tensor]:
        arguments = _to_keras_args(metric, logits, targets)
        with keras.StatelessScope():
            metric.update_state(*arguments)
            return {name.lower(): _reduce_mean(metric.result())}

    return compute_metrics


def _create_compiled_metrics(user_model: UserModel, label_format: str) -> MetricSet:
    model = user_model.model
    losses = map(keras.losses.get, keras.tree.flatten(model.loss or []))
    target_format = next((_get_format(loss, label_format) for loss in losses), label_format)

    def compute_metrics(logits: tf.Tensor, targets: tf.Tensor) -> dict[str, tf.Tensor]:
        targets, outputs = user_model.convert_for_loss(logits, targets)
        with keras.StatelessScope():
            model.reset_metrics()
            results = model.compute_metrics(None, _to_labels(targets, target_format), outputs)
        names = (
            name if re.match(r"top_?\d", name) else base_name
            for name, base_name in zip(results, strip_numbering(results), strict=True)
        )
        return dict(zip(names, map(_reduce_mean, results.values()), strict=True))

    return compute_metrics


def _load_function(reference: str) -> Metric:
    loaded = user_code.load_reference(reference)
    with user_code.wrap_user_errors(reference):
        function = loaded() if isinstance(loaded, type) else loaded

    def call_function(logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        with user_code.wrap_user_errors(reference), keras.StatelessScope():
            return _reduce_mean(function(targets, logits))

    return call_function


def _get_from_keras(getter: Callable, name: str, key: str) -> Any:
    try:
        return getter(name)
    except (ValueError, TypeError) as error:
        raise InputError(f"{key}: Keras has no {name}. For code, use file.py:function.") from error


def _to_keras_args(function: Any, logits: tf.Tensor, targets: tf.Tensor) -> tuple:
    return _to_labels(targets, _get_format(function, "one_hot")), keras.activations.softmax(logits)


def _get_name(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__).lower()


def _get_format(function: Any, default: str) -> str:
    """Return the label format: implied by a Keras function's name, otherwise `default`."""
    if not function.__module__.startswith("keras."):
        return default
    return "ids" if "sparse" in _get_name(function) else "one_hot"


def _to_labels(targets: tf.Tensor, target_format: str) -> tf.Tensor:
    if target_format == "one_hot" or targets.shape[1] == 1:
        return targets
    ids = tf.cast(tf.argmax(targets, axis=1), tf.float32)
    return ids if target_format == "ids" else ids[:, None]


def _reduce_mean(values: Any) -> tf.Tensor:
    return tf.reduce_mean(tf.cast(values, tf.float32))
