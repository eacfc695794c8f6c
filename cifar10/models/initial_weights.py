"""Loads the weights that a run starts from, pretrained or another run's, matched by name."""

from collections.abc import Mapping

import keras
import numpy as np

from cifar10.errors import InputError
from cifar10.models.weights import assign_model_weights, get_named_weights


def load_initial_weights(model: keras.Model, arrays: Mapping[str, np.ndarray], source: str) -> bool:
    """Only the last layer may lack a match, and is then left as it is. Returns whether it was."""
    weights = get_named_weights(model)
    last_layer = model.weights[-1].path.rpartition("/")[0]
    unmatched = [n for n, w in weights.items() if n not in arrays or arrays[n].shape != w.shape]
    errors = [name for name in unmatched if weights[name].path.rpartition("/")[0] != last_layer]
    if len(arrays) > len(weights):
        errors += sorted(arrays.keys() - weights.keys())
    if errors:
        shapes = (
            tuple(x[errors[0]].shape) if errors[0] in x else "absent" for x in (arrays, weights)
        )
        raise InputError(
            f"{source} has another network: the weight {errors[0]} is "
            f"{' there, and '.join(map(str, shapes))} here. Use the same model and layer names."
        )
    assign_model_weights(model, {n: w if n in unmatched else arrays[n] for n, w in weights.items()})
    return bool(unmatched)
