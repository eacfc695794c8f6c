"""A user's Keras model, adapted to RGB input and logit output without being modified."""

import contextlib
import dataclasses
import functools
import inspect
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import KerasTensor, layers, ops

from cifar10.errors import InputError
from cifar10.fast import list_layers
from cifar10.fast.patching import override_attribute

_MIN_PROBABILITY = 1e-36  # its reciprocal, in the gradient, still fits float32
_SHARED_OPTIONS = (
    "weight_decay",
    "clipnorm",
    "clipvalue",
    "global_clipnorm",
    "use_ema",
    "ema_momentum",
)


@dataclasses.dataclass(frozen=True)
class UserModel:
    model: keras.Model
    outputs_probabilities: bool
    is_binary: bool  # one output, for two classes

    @property
    def optimizer(self) -> keras.Optimizer | None:
        """The compiled optimizer, less any loss-scaling wrapper: the trainer scales the loss."""
        optimizer = getattr(self.model, "optimizer", None)
        return getattr(optimizer, "inner_optimizer", optimizer)

    def convert_for_loss(
        self, logits: Any, targets: Any, probabilities: bool | None = None
    ) -> tuple:
        """The targets and the outputs, in the form that the compiled loss expects."""
        probabilities = self.outputs_probabilities if probabilities is None else probabilities
        if not self.is_binary:
            return targets, keras.activations.softmax(logits) if probabilities else logits
        log_odds = logits[:, 1:] - logits[:, :1]
        return targets[:, 1:], keras.activations.sigmoid(log_odds) if probabilities else log_odds


def get_optimizer_options(optimizer: keras.Optimizer) -> dict[str, Any]:
    """All but the learning rate. Not by `get_config`, which a custom schedule may lack."""
    names = {*inspect.signature(type(optimizer)).parameters, *_SHARED_OPTIONS}
    names -= {"name", "learning_rate"}
    values = {name: getattr(optimizer, name, None) for name in sorted(names)}
    return {k: v for k, v in values.items() if isinstance(v, bool | int | float | str)}


def get_scheduled_rate(optimizer: keras.Optimizer, step: int) -> float:
    """Keras reports a schedule's value only at the optimizer's current iteration."""
    counter = next(variable for variable in optimizer.variables if variable.name == "iteration")
    with keras.StatelessScope([(counter, step)]):
        return float(optimizer.learning_rate)


def sample_learning_rates(optimizer: keras.Optimizer) -> list[float]:
    return [float(f"{get_scheduled_rate(optimizer, 2**n - 1):.7g}") for n in range(21)]


def attach_user_model(
    model: keras.Model, images: KerasTensor, shape: list[int] | None, num_classes: int
) -> tuple[KerasTensor, UserModel]:
    """The logits of `images`. `shape` is what the model takes, if it does not declare that."""
    if not isinstance(model, keras.Model):
        raise InputError(f"model.name must return a keras.Model, not {type(model).__name__}.")
    x = _convert_images(images, get_declared_shape(model) or shape or images.shape[1:])
    if type(model).train_step is not keras.Model.train_step:
        raise InputError(
            "The model overrides train_step, which this loop cannot use. Put what it "
            "minimizes into `compile(loss=...)`, `add_loss` or a train.method, and remove it."
        )
    outputs = (uncompiled := _strip_compile_state(model))(x)
    if keras.tree.is_nested(outputs) and len(outputs) == 1:
        (outputs,) = keras.tree.flatten(outputs)
    is_binary = num_classes == 2 and getattr(outputs, "shape", None) == (None, 1)
    if not is_binary and getattr(outputs, "shape", None) != (None, num_classes):
        raise InputError(
            f"The model's output is {getattr(outputs, 'shape', outputs)}, but the data has "
            f"{num_classes} classes. End it with Dense(num_classes)."
        )
    is_probability = not is_binary and _sums_to_one(uncompiled, x.shape[1:])
    is_probability = is_probability or _ends_in_sigmoid(uncompiled, x.shape[1:])
    logits = ops.cast(outputs, "float32") if outputs.dtype != "float32" else outputs
    if is_binary:
        logits = ops.concatenate([1 - logits if is_probability else 0 * logits, logits], axis=1)
    if is_probability:  # their logarithms are logits, and give the same gradients
        logits = ops.log(ops.maximum(logits, _MIN_PROBABILITY))
    return logits, UserModel(model, is_probability, is_binary)


def get_declared_shape(model: keras.Model) -> tuple | None:
    inputs = getattr(model, "inputs", None) or []
    if len(inputs) > 1:
        raise InputError("The model must have one input: the images.")
    return tuple(inputs[0].shape[1:]) if inputs else None


def _convert_images(x: KerasTensor, shape: Any) -> KerasTensor:
    """Convert RGB images to `shape`: grayscale, another size, or flat."""
    if len(shape) == 1:
        channels = 1 if math.isqrt(shape[0]) ** 2 == shape[0] else 3
        size = math.isqrt(shape[0] // channels)
        return layers.Flatten()(_convert_images(x, (size, size, channels)))
    if len(shape) == 2:
        return layers.Reshape(shape)(_convert_images(x, (*shape, 1)))
    if shape[2] == 1:
        x = ops.mean(x, axis=3, keepdims=True)
    if None not in shape[:2] and tuple(shape[:2]) != x.shape[1:3] and shape[2] in (1, 3):
        x = layers.Resizing(*shape[:2], antialias=shape[0] < x.shape[1])(x)
    return x


def _strip_compile_state(model: keras.Model) -> keras.Model:
    """The same layers. With its loss and metrics, the saved model would need their code."""
    if type(model) is keras.Sequential:
        return keras.Sequential(model.layers, name=model.name) if model.compiled else model
    if type(model).__name__ != "Functional" or len(model.outputs) > 1:
        return model
    return keras.Model(model.inputs[0], model.outputs[0], name=model.name)


def _sums_to_one(model: keras.Model, shape: tuple) -> bool:
    """Runs the model, since a softmax can be anywhere in its code."""
    result = model(np.random.default_rng(0).random((2, *shape), np.float32))
    outputs = np.asarray(keras.tree.flatten(result)[0], float)
    return bool((outputs >= 0).all() and np.allclose(outputs.sum(axis=1), 1, atol=0.02))


def _ends_in_sigmoid(model: keras.Model, shape: tuple) -> bool:
    traced = tf.function(lambda x: keras.tree.flatten(model(x))[0], autograph=False)
    last = traced.get_concrete_function(tf.TensorSpec((2, *shape))).outputs[0].op
    while last.type in ("Identity", "Cast", "Reshape", "EnsureShape"):
        last = last.inputs[0].op
    return last.type == "Sigmoid"


def expects_raw_pixels(wrapper: keras.Model, model: keras.Model, pixels: np.ndarray) -> bool:
    """Whether `model`, to which `wrapper` passes raw `pixels`, preprocesses them.

    It does if a layer's `value_range` says so, or the first kernel gets scaled or centered input.
    """
    inner_layers = list_layers(model)
    if any(max(getattr(layer, "value_range", None) or [0]) > 1 for layer in inner_layers):
        return True
    kernel_inputs: list[np.ndarray] = []

    def record_inputs(call: Any) -> Any:
        @functools.wraps(call)
        def recording_call(x: Any, *args: Any, **kwargs: Any) -> Any:
            kernel_inputs.append(np.asarray(x, float))
            return call(x, *args, **kwargs)

        return recording_call

    with contextlib.ExitStack() as stack:
        for layer in inner_layers:
            if hasattr(layer, "kernel"):
                stack.enter_context(override_attribute(layer, "call", record_inputs(layer.call)))
        wrapper(pixels)
    if not kernel_inputs:
        return False
    input_rms, raw_rms = (np.sqrt(np.mean(x**2)) for x in (kernel_inputs[0], pixels.astype(float)))
    return input_rms < 0.1 * raw_rms or kernel_inputs[0].min() < -20


def find_trained_weights(model: keras.Model) -> list[np.ndarray]:
    """The zero-initialized weights that are no longer zero, which shows earlier training."""
    zero_initialized = (
        getattr(layer, name, None)
        for layer in list_layers(model)
        for name in ("bias", "beta", "moving_mean")
        if isinstance(getattr(layer, f"{name}_initializer", None), keras.initializers.Zeros)
    )
    return [x for weight in zero_initialized if weight is not None and (x := weight.numpy()).any()]
