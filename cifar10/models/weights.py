"""A model's weights by name, and calling the model with other values for them."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

from cifar10.errors import InputError
from cifar10.fast import FastModel, list_layers
from cifar10.fast.patching import override_attribute

type Tensors = Mapping[str, tf.Tensor]


def strip_numbering(names: Iterable[str]) -> list[str]:
    """Keras's suffix (dense_7) depends on what was built earlier. Duplicates get #2, #3..."""
    stripped, counts = [], Counter[str]()
    for name in (re.sub(r"_\d+(?=/|$)", "", name) for name in names):
        counts[name] += 1
        stripped.append(name if counts[name] == 1 else f"{name}#{counts[name]}")
    return stripped


def get_named_weights(model: keras.Model) -> dict[str, keras.Variable]:
    """Keyed as `layer/kernel`, which is how checkpoints name them."""
    paths = ("/".join(weight.path.split("/")[-2:]) for weight in model.weights)
    return dict(zip(strip_numbering(paths), model.weights, strict=True))


def _list_batch_norms(model: keras.Model) -> list[keras.Layer]:
    norms = (x for x in list_layers(model) if isinstance(x, keras.layers.BatchNormalization))
    return [x for x in norms if x.built and x.trainable and not getattr(x, "renorm", False)]


def get_batch_norm_statistics(model: keras.Model) -> dict[str, keras.Variable]:
    """The moving mean and variance of each BatchNorm layer that is not frozen."""
    ids = {id(w) for x in _list_batch_norms(model) for w in (x.moving_mean, x.moving_variance)}
    return {name: weight for name, weight in get_named_weights(model).items() if id(weight) in ids}


@contextlib.contextmanager
def disable_batch_norm_momentum(model: keras.Model) -> Iterator[None]:
    """Keep only the current batch's statistics: older ones belong to older weights."""
    with contextlib.ExitStack() as stack:
        for layer in _list_batch_norms(model):
            stack.enter_context(override_attribute(layer, "momentum", 0.0))
        yield


def assign_variables(variables: Mapping[str, Any], values: Mapping[str, Any]) -> None:
    """Assign all of `variables`, or none if any name or shape differs."""
    shapes = [{name: tuple(x.shape) for name, x in side.items()} for side in (variables, values)]
    if mismatched := sorted({name for name, _ in shapes[0].items() ^ shapes[1].items()}):
        raise InputError(
            f"The checkpoint does not match the model, at {mismatched[0]}. Restore the code that "
            "the run started with, or start a new run with run.dir=..."
        )
    for name, variable in variables.items():
        variable.assign(values[name])


def assign_model_weights(model: keras.Model, values: Mapping[str, Any]) -> None:
    assign_variables(get_named_weights(model), values)
    for layer in list_layers(model):
        getattr(layer, "finalize_state", lambda: None)()  # an adapted Normalization keeps copies


def substitute_weights(
    model: keras.Model, values: Tensors, seed: tf.Tensor | None = None
) -> keras.StatelessScope:
    """Within this scope the model computes with `values`, draws from `seed`, and writes nothing."""
    weights = get_named_weights(model)
    mapping = [(weight, values[name]) for name, weight in weights.items()]
    if seed is not None:
        weight_ids = set(map(id, weights.values()))
        seed_states = [variable for variable in model.variables if id(variable) not in weight_ids]
        mapping += [(state, tf.cast(seed + i, state.dtype)) for i, state in enumerate(seed_states)]
    return keras.StatelessScope(mapping, collect_losses=True)


def compute_batch_norm_statistics(
    model: keras.Model, fast_model: FastModel, values: Tensors, images: tf.Tensor
) -> dict[str, tf.Tensor]:
    scope = substitute_weights(model, values, tf.zeros(2, tf.int64))
    with disable_batch_norm_momentum(model), scope:
        fast_model.update_batch_norm(images)
    return {n: scope.get_current_value(w) for n, w in get_batch_norm_statistics(model).items()}
