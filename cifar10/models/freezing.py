"""Each layer's depth, for freezing early layers and for layer-wise learning-rate decay."""

import contextlib
import re
from collections.abc import Iterator

import keras

from cifar10.fast import list_layers


def _list_layer_depths(model: keras.Model) -> list[tuple[keras.Layer, float]]:
    """The layers with trainable weights, from depth 0 for the first to 1 for the last."""
    leaves = [x for x in list_layers(model) if x.trainable_weights and len(list_layers(x)) == 1]
    return [(layer, index / max(1, len(leaves) - 1)) for index, layer in enumerate(leaves)]


def get_weight_depths(model: keras.Model) -> dict[int, float]:
    """Keyed by each weight's `id`."""
    return {id(weight): depth for x, depth in _list_layer_depths(model) for weight in x.weights}


@contextlib.contextmanager
def freeze_layers(model: keras.Model, selector: float | str) -> Iterator[None]:
    """`selector` is a fraction of the layers, from the first on, or a pattern of weight paths."""
    depths = _list_layer_depths(model)
    if isinstance(selector, str):
        layers = [layer for layer, _ in depths if re.search(selector, layer.weights[0].path)]
    else:
        layers = [layer for layer, depth in depths if depth < selector]
    previous = [(weight, weight.trainable) for layer in layers for weight in layer.weights]
    try:
        for layer in layers:
            layer.trainable = False
        yield
    finally:
        for layer in layers:
            layer.trainable = True
        for weight, was_trainable in previous:
            weight.trainable = was_trainable
