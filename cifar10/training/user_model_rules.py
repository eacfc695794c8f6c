"""The auto-configuration rules that have to build and inspect a custom model."""

import re
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from cifar10.config import Config
from cifar10.config.optimizers import OPTIMIZERS, MuonConfig
from cifar10.config.transforms import drop_normalization
from cifar10.fast import list_layers
from cifar10.models import user_model
from cifar10.models.network import Network, build_network
from cifar10.models.objectives import COMPILED
from cifar10.models.spec import ModelSpec
from cifar10.runtime.devices import get_runtime
from data_utils import Dataset, ImageSet, pixel_statistics

_BATCH_KEYS = ("train.batch_size", "train.group_size")


def build_probe_network(spec: ModelSpec, config: Config, data: ImageSet) -> tuple[Network, Any]:
    """The network with no normalization before the user's layers, and raw images to probe it."""
    get_runtime(config.train)
    rows = np.linspace(0, len(data.train) - 1, min(len(data.train), 64)).astype(int)
    pixels, transforms = data.train.take(rows)["image"], drop_normalization(config.data.transforms)
    config = config.replace_settings("model", normalize="none", pixel_range=None)
    config = config.replace_settings("data", transforms=transforms).replace_settings("run", seed=0)
    statistics = pixel_statistics(Dataset(image=pixels))
    return build_network(spec, config, len(data.class_names), statistics, pixels), pixels[::8]


def derive_settings(config: Config, spec: ModelSpec, data: ImageSet) -> Iterator[tuple]:
    """Yields (key, value, reason). A later value for a key replaces an earlier one."""
    network, pixels = build_probe_network(spec, config, data)
    assert network.user_model
    model, optimizer = network.user_model.model, network.user_model.optimizer
    paths = [weight.path for weight in model.trainable_weights]
    groups = [g for g in config.optimizer.groups if any(re.search(g.match, p) for p in paths)]
    reason = "the recipe's other parameter groups match no weight"
    yield "optimizer.groups", [group.model_dump() for group in groups], reason
    has_attention = any(isinstance(x, keras.layers.MultiHeadAttention) for x in list_layers(model))
    if has_attention and isinstance(config.optimizer, MuonConfig):
        reason = "the recipe's learning rate is too high for attention"
        yield "optimizer.lr", round(0.3 * config.optimizer.lr, 6), reason
    if not network.accepts_any_size:
        yield "train.resolutions", [], "the model takes one image size"
    if config.model.pixel_range or user_model.expects_raw_pixels(network.model, model, pixels):
        reason = "the model's input is scaled already"
        yield "model.normalize", "none", reason
        yield "data.transforms", drop_normalization(config.data.transforms), reason
    reason = "the model was compiled so"
    if model.compiled:
        yield "evaluate.metrics", [COMPILED, *config.evaluate.metrics], reason
        if model.loss and not config.is_user_set("train.loss"):
            yield "train.loss", COMPILED, reason
            yield "train.label_smoothing", 0.0, reason
    # An object's name tells how it started, even once it holds this very run's weights.
    is_trained = (
        "+" in config.model.name if spec.is_model_object else user_model.find_trained_weights(model)
    )
    if optimizer is None and is_trained:
        optimizer = keras.optimizers.Adam()
        reason = "the recipe's rates would erase trained weights"
    if optimizer is not None and not config.is_user_set("optimizer.name"):
        settings = _convert_optimizer(optimizer)
        yield from ((key, value, reason) for key, value in settings.items())
        # Its learning rate is meant for batches like `fit`'s, of 32, and its schedule for exactly
        # that size. The microbatch count stays, because the threads have been set up for it.
        count = config.train.microbatch_count
        size = -(-32 // count) if "schedule.name" in settings else 32
        if config.train.group_size and not any(map(config.is_user_set, _BATCH_KEYS)):
            for key, value in zip(_BATCH_KEYS, (size * count, size), strict=True):
                yield key, value, "a Keras optimizer's learning rate is meant for small batches"


def _convert_optimizer(optimizer: keras.Optimizer) -> dict[str, Any]:
    name = type(optimizer).__name__.lower()
    if not type(optimizer).__module__.startswith("keras."):
        name = COMPILED
    elif f"keras_{name}" in OPTIMIZERS:
        name = f"keras_{name}"
    options = user_model.get_optimizer_options(optimizer)
    rates = user_model.sample_learning_rates(optimizer)
    settings = {"optimizer.name": name, "optimizer.lr": max(rates), "optimizer.groups": []}
    settings["optimizer.weight_decay"] = float(options.pop("weight_decay", 0))
    if options.pop("use_ema", False):
        settings["train.average_decay"] = options["ema_momentum"]
    settings["optimizer.options"] = {k: v for k, v in options.items() if not k.startswith("ema_")}
    has_schedule = len(set(rates)) > 1
    return settings | ({"schedule.name": COMPILED, "schedule.warmup": 0} if has_schedule else {})
