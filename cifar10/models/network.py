"""Builds the network of a `ModelSpec`: preprocessing, then the model's own layers."""

import contextlib
import inspect
import pkgutil
import random
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import keras
import numpy as np

from cifar10 import user_code
from cifar10.config.schema import FULL_RESOLUTION, Config
from cifar10.errors import InputError
from cifar10.fast import list_layers
from cifar10.models import preprocessing
from cifar10.models.pretrained import Backbone
from cifar10.models.spec import ModelSpec
from cifar10.models.user_model import UserModel, attach_user_model, get_declared_shape
from data_utils.imageset import Statistics

CUSTOM_OBJECTS: dict[str, Any] = {}  # the classes of the model objects built in this process
_build_lock = threading.Lock()


class Network(NamedTuple):
    model: keras.Model  # raw pixels to logits: what is evaluated and saved
    training_model: keras.Model  # the same layers, less the crop or resize that augmentation does
    accepts_any_size: bool = False
    user_model: UserModel | None = None
    error_source: str | None = None  # the user code to name if the model raises an exception
    backbone: Backbone | None = None
    # A backbone resizes its input. These are its layers at each size of `train.resolutions`.
    low_resolution: Mapping[int, Network] = {}

    @property
    def compiled_optimizer(self) -> keras.Optimizer | None:
        return self.user_model and self.user_model.optimizer


def build_network(
    spec: ModelSpec,
    config: Config,
    class_count: int,
    statistics: Statistics,
    sample: np.ndarray | None = None,
) -> Network:
    """`sample` is raw training images, for layers that are initialized from the data."""

    def build() -> Network:
        with _isolate_global_state(config.run.seed):
            if spec.kind == "pretrained":
                return _build_pretrained(spec, config, class_count)
            return _build_from_scratch(spec, config, class_count, statistics, sample)

    # Keras keeps its dtype policy and its layer name counters by thread. A new thread starts
    # from the defaults, whatever was built before, and leaves the caller's alone.
    with _build_lock, ThreadPoolExecutor(1) as new_thread:
        return new_thread.submit(build).result()


def _load_builder(spec: ModelSpec) -> Any:
    if spec.builder is None:
        raise InputError("This run's model came from Python. Call cifar10.train with it again.")
    if spec.kind != "custom":
        return pkgutil.resolve_name(f"cifar10.models.{spec.kind}.{spec.builder}")
    return spec.builder if spec.is_model_object else user_code.load_reference(spec.builder)


def _build_from_scratch(
    spec: ModelSpec,
    config: Config,
    class_count: int,
    statistics: Statistics,
    sample: np.ndarray | None,
) -> Network:
    pixels, resized = _create_inputs(config)
    images = preprocessing.normalize(resized, config.data, config.model, statistics)
    builder, input_shape = _load_builder(spec), config.model.input_shape
    providers: dict[str, Callable] = {
        "num_classes": lambda: class_count,
        "input_shape": lambda: tuple(input_shape or images.shape[1:]),
        "sample": lambda: sample if sample is None else keras.Model(pixels, images)(sample).numpy(),
    }

    def call_builder(*inputs: Any) -> Any:
        parameters = inspect.signature(builder).parameters
        provided = {name: provide() for name, provide in providers.items() if name in parameters}
        return builder(*inputs, **{**provided, **spec.options, **config.model.options})

    user_model, source, accepts_any_size = None, None, spec.accepts_any_size
    if spec.kind == "custom":
        source = "The model" if spec.is_model_object else spec.builder
        with user_code.wrap_user_errors(source):
            model = builder if isinstance(builder, keras.Model) else call_builder()
            logits, user_model = attach_user_model(model, images, input_shape, class_count)
        if spec.is_model_object:
            _register_custom_objects(model)
        accepts_any_size = (get_declared_shape(model) or (0,))[0] is None
    else:
        try:
            logits = call_builder(images)
        except (TypeError, ValueError) as error:
            parameters = list(inspect.signature(builder).parameters)[1:]
            names = [name for name in parameters if name not in providers]
            raise InputError(
                f"{config.model.name} cannot be built for {images.shape[1:]} images with "
                f"model.options {config.model.options}: {error}. "
                f"Its options: {', '.join(names) or 'none'}."
            ) from error
    accepts_any_size &= resized is pixels and config.model.normalize != "pixel"
    return Network(*_create_models(pixels, resized, logits), accepts_any_size, user_model, source)


def _build_pretrained(spec: ModelSpec, config: Config, class_count: int) -> Network:
    build_features, backbone = _load_builder(spec), Backbone()
    head = keras.layers.Dense(class_count, kernel_initializer="zeros", name="head")

    def build_at(resolution: int) -> Network:
        backbone.scale, (pixels, resized) = resolution / FULL_RESOLUTION, _create_inputs(config)
        logits = head(build_features(resized, backbone, **config.model.options))
        return Network(*_create_models(pixels, resized, logits), backbone=backbone)

    sizes = [stage.size for stage in config.train.resolutions if stage.size < FULL_RESOLUTION]
    try:
        network = build_at(FULL_RESOLUTION)
        return network._replace(low_resolution={size: build_at(size) for size in sizes})
    except (TypeError, ValueError) as error:
        raise InputError(f"model.options do not suit {config.model.name}: {error}") from error


def _create_inputs(config: Config) -> tuple[Any, Any]:
    """Raw pixels, and the same at the size of a training batch."""
    pixels = keras.Input((config.data.image_size, config.data.image_size, 3), name="pixels")
    return pixels, preprocessing.fit_to_training_size(pixels, config.data)


def _create_models(pixels: Any, resized: Any, logits: Any) -> tuple[keras.Model, keras.Model]:
    model = keras.Model(pixels, logits, name="classifier")
    return model, model if resized is pixels else keras.Model(resized, logits)


def _register_custom_objects(model: keras.Model) -> None:
    layers = list_layers(model)
    activations = filter(inspect.isfunction, (getattr(layer, "activation", 0) for layer in layers))
    objects: set[Any] = {*map(type, layers), *activations}
    CUSTOM_OBJECTS.update({x.__name__: x for x in objects if not x.__module__.startswith("keras.")})


@contextlib.contextmanager
def _isolate_global_state(seed: int) -> Iterator[None]:
    """Set channels last and `seed`; restore the caller's state on exit."""
    data_format = keras.config.image_data_format()
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        keras.config.set_image_data_format("channels_last")
        keras.utils.set_random_seed(seed)
        yield
    finally:
        keras.config.set_image_data_format(data_format)
        random.setstate(python_state)
        np.random.set_state(numpy_state)
