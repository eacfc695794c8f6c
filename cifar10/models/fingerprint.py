"""A hash that identifies a model object, independent of its layer names and random weights."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from cifar10.config.schema import ModelConfig
from cifar10.fast import list_layers
from cifar10.models.objectives import create_loss
from cifar10.models.user_model import UserModel, get_optimizer_options, sample_learning_rates


def compute_fingerprint(classifier: keras.Model, user_model: UserModel, config: ModelConfig) -> str:
    """Hash the traced graph, the layer configs, the loss and the optimizer settings."""
    model = user_model.model
    loss = create_loss("compiled", user_model, config.labels) if model.loss else None

    def run_forward(images: tf.Tensor, targets: tf.Tensor) -> Any:
        with keras.StatelessScope(collect_losses=True):
            logits = classifier(images, training=True)
            return logits, classifier.losses, loss and loss(logits, targets)

    shapes = (classifier.input_shape, classifier.output_shape)
    specs = (tf.TensorSpec((2, *shape[1:])) for shape in shapes)
    graph = tf.function(run_forward, autograph=False).get_concrete_function(*specs).graph
    layers = [x for x in list_layers(model) if type(x).__module__.startswith("keras.")]
    layers = [x for x in layers if not isinstance(x, keras.Model | keras.layers.Lambda)]
    settings = [layer.get_config() for layer in layers]
    if optimizer := user_model.optimizer:
        name = type(optimizer).__name__
        settings += [name, get_optimizer_options(optimizer), sample_learning_rates(optimizer)]
    weights = [(weight.shape, weight.trainable) for weight in model.weights]
    description = _strip_names([settings, weights, config.model_dump()])
    digest = hashlib.sha256(json.dumps(description, default=str).encode())
    for chunk in _serialize_operations(graph):
        digest.update(chunk)
    return digest.hexdigest()


def _serialize_operations(graph: tf.Graph) -> Iterator[bytes]:
    indices: dict[str, int] = {}
    for operation in graph.get_operations():
        indices[operation.name] = len(indices)
        if operation.type not in ("Placeholder", "Assert") and operation.outputs:
            if operation.outputs[0].dtype == tf.string:  # assertion messages contain layer names
                continue
            inputs = [(indices.get(x.op.name), x.value_index) for x in operation.inputs]
            yield f"{operation.type}{inputs}".encode()
            for key, value in sorted(operation.node_def.attr.items()):
                if not key.startswith("_") and not value.HasField("func"):
                    yield value.SerializeToString(deterministic=True)


def _strip_names(value: Any) -> Any:
    if isinstance(value, dict):
        ignored = ("name", "shared_object_id")
        return {k: _strip_names(v) for k, v in value.items() if k not in ignored}
    return [_strip_names(x) for x in value] if isinstance(value, list | tuple) else value
