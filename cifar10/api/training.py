"""Training from Python, on a model and arrays that are in memory."""

import hashlib
import os
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import data_utils
from cifar10.config import Config
from cifar10.errors import InputError
from cifar10.models.spec import MODEL_OBJECT_PREFIX, get_model_spec
from cifar10.runs.directory import RunDirectory, open_config
from cifar10.runtime import hardware
from cifar10.training.launch import run_training
from data_utils import ImageSet
from data_utils.arrays import from_arrays, pixel_range
from data_utils.files import writable_cache

# For each model that holds a run's weights: the call's directory, those weights' hash, its name.
_TRAINED: weakref.WeakKeyDictionary[Any, tuple[Path, str, str]] = weakref.WeakKeyDictionary()


def train(
    config: str | os.PathLike = "quick",
    overrides: Mapping[str, Any] | None = None,
    *,
    model: Any = None,
    data: Any = None,
    callbacks: Sequence[Any] | None = None,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Train or resume a recipe, a YAML file or a run directory.

    `model` is a Keras model, which ends up with the trained weights, or a function that builds one.
    `data` is ((x_train, y_train), (x_test, y_test)), just (x, y), or an ImageSet.
    `callbacks` are Keras callbacks, which may observe the run and stop it.
    Returns the content of result.json, and the run directory as `run_dir`.
    """
    settings = dict(overrides or {})
    if data is not None:
        settings = _store_data(data, for_custom_model=model is not None) | settings

    def load_config(**more_settings: Any) -> Config:
        return open_config(config, (settings | more_settings).items(), trust_code)

    if model is None:
        return run_training(load_config(), callbacks=callbacks, trust_code=trust_code)

    hardware.load_tensorflow()
    import keras

    from cifar10.inference.loading import assign_checkpoint

    unnamed = load_config(**{"model.name": MODEL_OBJECT_PREFIX})
    settings["model.name"] = name = _derive_model_name(model, unnamed)
    result = run_training(load_config(), None, model, callbacks, trust_code)
    if isinstance(model, keras.Model) and "test_accuracy" in result:
        if checkpoint := RunDirectory(Path(result["run_dir"])).checkpoints.read_latest():
            assign_checkpoint(model, checkpoint)
        _TRAINED[model] = unnamed.run_dir, _hash_trained_weights(model), name
    return result


def _store_data(data: Any, for_custom_model: bool) -> dict[str, Any]:
    """Write the images to the cache, where a resume finds them. Returns the matching settings."""
    settings: dict[str, Any] = {}
    if not isinstance(data, ImageSet):
        pairs = parse_array_pairs(data)
        (x, y), scale = pairs[0], pixel_range([x for x, _ in pairs])
        data = from_arrays(pairs, scale=scale)
        if for_custom_model:
            label_format = "one_hot" if y.size > len(y) else ("ids", "column")[y.ndim - 1]
            settings["model.pixel_range"] = [np.asarray(end).tolist() for end in scale]
            settings |= {"model.input_shape": list(x.shape[1:]), "model.labels": label_format}
    name = hashlib.sha256(ascii((data.fingerprint, data.class_names)).encode()).hexdigest()[:12]
    if not (path := writable_cache() / "arrays" / f"{name}.npz").exists():
        data_utils.save(data, path, "npz")
    return settings | {"data.path": path, "data.image_size": data.image_size}


def parse_array_pairs(data: Any) -> list[tuple[np.ndarray, np.ndarray]]:
    try:
        pairs = data if all(isinstance(part, tuple) for part in data) else [data]
        (_, _), (_, _) = pairs[0], pairs[:2][-1]
        if len(pairs) <= 2:
            return [(np.asarray(x), np.asarray(y)) for x, y in pairs]
    except TypeError, ValueError, LookupError:
        pass
    raise InputError("Give data as ((x_train, y_train), (x_test, y_test)), or as (x, y).")


def _derive_model_name(model: Any, config: Config) -> str:
    """The same for a notebook cell that is run again, and different for any other model."""
    from cifar10.models.fingerprint import compute_fingerprint
    from cifar10.training.user_model_rules import build_probe_network

    if not callable(model):
        raise InputError("model must be a Keras model, or a function that builds one.")
    data = RunDirectory(config.run_dir).load_data(config)
    network, _ = build_probe_network(get_model_spec(MODEL_OBJECT_PREFIX, model), config, data)
    user_model = network.user_model
    assert user_model
    weights_hash, previous = _hash_trained_weights(user_model.model), _TRAINED.get(user_model.model)
    if previous and previous[:2] == (config.run_dir, weights_hash):
        weights_hash = previous[2].partition("+")[2]  # as it was before this very run trained it
    architecture_hash = compute_fingerprint(network.model, user_model, config.model)[:8]
    return f"{MODEL_OBJECT_PREFIX}-{architecture_hash}" + f"+{weights_hash}" * bool(weights_hash)


def _hash_trained_weights(model: Any) -> str:
    """Empty for freshly initialized weights, which all count as equal."""
    from cifar10.models.user_model import find_trained_weights

    content = b"".join(weight.tobytes() for weight in find_trained_weights(model))
    return hashlib.sha256(content).hexdigest()[:6] if content else ""
