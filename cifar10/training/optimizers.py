"""The optimizers' update rules, and the parameter groups that they apply to.

Keras's own differ from the published recipes: its SGD keeps the learning rate inside the velocity
and decouples weight decay, and its Muon leaves convolution kernels to AdamW.
"""

import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from cifar10.config import Config
from cifar10.config import optimizers as configs
from cifar10.config.fields import drop_foreign_keys
from cifar10.errors import InputError
from cifar10.models.weights import Tensors

type Weights = Mapping[str, keras.Variable]


class UpdateNumber:
    """Counted from 1. What depends on it is traced once, instead of for each weight."""

    def __init__(self, number: tf.Tensor) -> None:
        self._number = number
        self.get_adam_terms = functools.cache(self._get_adam_terms)

    def _get_adam_terms(self, beta1: float, beta2: float) -> dict[str, tf.Tensor]:
        terms = {"beta1": tf.constant(beta1, tf.float32), "beta2": tf.constant(beta2, tf.float32)}
        terms |= {f"{name}_power": beta**self._number for name, beta in terms.items()}
        return terms | {"epsilon": 1e-8 * tf.sqrt(1 - terms["beta2_power"])}  # as in PyTorch


class WeightUpdate(NamedTuple):
    gradient: tf.Tensor
    learning_rate: tf.Tensor
    number: UpdateNumber
    slots: list[tf.Variable]


class Optimizer:
    """Subclasses set `slot_names` and implement `update_weight`."""

    slot_names: tuple[str, ...] = ()

    def __init__(self, config: Any, weights: Weights, compiled: Any = None) -> None:
        self.config, self.weights = config, weights
        self.slots = {
            f"{name}/{slot}": tf.Variable(np.zeros(weight.shape, np.float32))
            for name, weight in weights.items()
            for slot in self.slot_names
        }

    def apply(self, gradients: Tensors, learning_rate: tf.Tensor, number: UpdateNumber) -> None:
        for name, weight in self.weights.items():
            slots = [self.slots[f"{name}/{slot}"] for slot in self.slot_names]
            update = WeightUpdate(gradients[name], learning_rate, number, slots)
            self.update_weight(weight.value, update)
            if weight.constraint:
                weight.value.assign(weight.constraint(weight.value))

    def update_weight(self, weight: tf.Variable, update: WeightUpdate) -> None:
        """Change the weight and its slots in place."""
        raise NotImplementedError

    def compute_penalty(self) -> tf.Tensor | float:
        """What the update minimizes besides the loss."""
        return 0.0


class SGD(Optimizer):
    slot_names = ("velocity",)

    def update_weight(self, weight: tf.Variable, update: WeightUpdate) -> None:
        gradient, learning_rate, _, (velocity,) = update
        if decay := self.config.weight_decay:
            gradient += decay * weight
        direction = _apply_momentum(gradient, velocity, self.config.momentum, self.config.nesterov)
        weight.assign_sub(learning_rate * direction)

    def compute_penalty(self) -> tf.Tensor | float:
        decay = self.config.weight_decay
        return decay and decay * sum(tf.nn.l2_loss(w.value) for w in self.weights.values())


class AdamW(Optimizer):
    slot_names = ("mean", "power")

    def update_weight(self, weight: tf.Variable, update: WeightUpdate) -> None:
        """In one fused pass, which a pretrained network's many weights need."""
        gradient, lr, number, (mean, power) = update
        if decay := self.config.weight_decay:
            weight.assign(weight * (1 - lr * decay))
        terms = number.get_adam_terms(self.config.momentum, self.config.beta2)
        tf.raw_ops.ResourceApplyAdam(
            var=weight.handle, m=mean.handle, v=power.handle, grad=gradient, lr=lr, **terms
        )


class Muon(Optimizer):
    slot_names = ("velocity",)

    def update_weight(self, weight: tf.Variable, update: WeightUpdate) -> None:
        gradient, lr, _, (velocity,) = update
        direction = _orthogonalize(_apply_momentum(gradient, velocity, self.config.momentum, True))
        value, decay = tf.convert_to_tensor(weight), self.config.weight_decay
        norm, default_norm = _compute_norm(value), value.shape[-1] ** 0.5
        if self.config.keep_norm:  # the same rotation, at the kernel's own norm unless that is 0
            value -= lr * direction * tf.where(norm > 0, norm / default_norm, 1.0)
            rescale = tf.where(norm > 0, norm / (_compute_norm(value) + 1e-12), 1.0)
            weight.assign(value * rescale * (1 - lr * decay))
        else:
            value *= default_norm / (norm + 1e-12)
            weight.assign(value - lr * (direction + decay * value if decay else direction))


class KerasOptimizer(Optimizer):
    """`compiled` is the optimizer that the model was compiled with, whose class may be custom."""

    def __init__(self, config: Any, weights: Weights, compiled: Any) -> None:
        super().__init__(config, weights, compiled)
        self._learning_rate = tf.constant(0.0)
        options = {"weight_decay": config.weight_decay} if config.weight_decay else {}
        options |= config.options
        options.pop("global_clipnorm", None)  # the step applies it, over all parameter groups
        try:
            optimizer_class = _get_keras_class(config.name, compiled)
            self._inner = optimizer_class(learning_rate=lambda: self._learning_rate, **options)
        except (TypeError, ValueError) as error:
            raise InputError(f"optimizer.options do not suit {config.name}: {error}") from error
        self._inner.build(list(weights.values()))
        self.slots = {f"{next(iter(weights))}/{v.name}": v.value for v in self._inner.variables}

    def apply(self, gradients: Tensors, learning_rate: tf.Tensor, number: UpdateNumber) -> None:
        self._learning_rate = learning_rate
        self._inner.apply([gradients[name] for name in self.weights], list(self.weights.values()))


def create_optimizer(
    config: configs.OptimizerConfig, weights: Weights, compiled: Any = None
) -> Optimizer:
    classes = {"sgd": SGD, "adamw": AdamW, "muon": Muon}
    return classes.get(config.name, KerasOptimizer)(config, weights, compiled)


def _get_keras_class(name: str, compiled: Any) -> type[keras.Optimizer]:
    if name != "compiled":
        return type(keras.optimizers.get(name.removeprefix("keras_")))
    if compiled is None:
        raise InputError("optimizer.name is compiled, but the model was not compiled with one.")
    return type(compiled)


def get_peak_rate(config: configs.OptimizerConfig, batch_size: int, compiled: Any = None) -> float:
    """Keras's defaults are meant for batches of 32; a larger batch takes a larger learning rate."""
    if config.lr:
        return config.lr
    return float(_get_keras_class(config.name, compiled)().learning_rate) * (batch_size / 32) ** 0.5


class ParameterGroup(NamedTuple):
    """Weights that share an optimizer and a learning rate."""

    config: configs.OptimizerConfig
    until: int | str
    names: list[str]
    lr_multiplier: float  # from layer-wise learning-rate decay
    label: str  # the optimizer's name, after the pattern of any entry of `optimizer.groups`


def create_parameter_groups(
    config: Config, weights: Weights, depths: Mapping[int, float]
) -> list[ParameterGroup]:
    """A trainable weight goes to the first of `optimizer.groups` that matches, or the default."""
    if not (trainable := {name: weight for name, weight in weights.items() if weight.trainable}):
        raise InputError(f"{config.model.name} has no trainable weights that are not frozen.")
    matrices = [name for name, weight in trainable.items() if len(weight.shape) > 1]
    groups: dict[str, ParameterGroup] = {}
    for name, weight in trainable.items():
        entry = next((g for g in config.optimizer.groups if re.search(g.match, weight.path)), None)
        optimizer, until = config.optimizer.resolve_group(entry), entry.until if entry else "100%"
        if isinstance(optimizer, configs.MuonConfig) and name not in matrices[:-1]:
            values = optimizer.model_dump(include={"beta2", "weight_decay"})
            values |= {"lr": optimizer.adamw_lr}
            values |= entry.overrides if entry and entry.overrides.get("name") != "muon" else {}
            values = drop_foreign_keys(configs.OPTIMIZERS, values | {"name": "adamw"})
            optimizer = configs.AdamWConfig.model_validate(values)
        multiplier = config.train.first_rate ** (1 - depths.get(id(weight), 1))
        label = f"{entry.match}/{optimizer.name}" if entry else optimizer.name
        label = re.sub(r"[^\w/]+", "_", label).strip("_/")
        empty_group = ParameterGroup(optimizer, until, [], multiplier, label)
        groups.setdefault(repr(empty_group[:-1]), empty_group).names.append(name)
    return list(groups.values())


def _apply_momentum(
    gradient: tf.Tensor, slot: tf.Variable, momentum: float, nesterov: bool
) -> tf.Tensor:
    if not momentum:
        return gradient
    velocity = momentum * slot + gradient
    slot.assign(velocity)
    return gradient + momentum * velocity if nesterov else velocity


def _compute_norm(x: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(2 * tf.nn.l2_loss(x))


def _orthogonalize(update: tf.Tensor) -> tf.Tensor:
    """Three Newton-Schulz steps. Each multiplies X by a polynomial in X'X.

    The polynomials are accumulated on that small square matrix, so that the long X takes part in
    two products instead of six.
    """
    x = tf.reshape(update, [-1, update.shape[-1]])
    is_tall = x.shape[0] >= x.shape[1]
    x /= _compute_norm(x) + 1e-7
    gram = tf.matmul(x, x, transpose_a=is_tall, transpose_b=not is_tall)
    a, b, c = 3.4445, -4.7750, 2.0315
    identity, product = tf.eye(gram.shape[0]), None
    for _ in range(3):
        factor = a * identity + b * gram + c * (gram @ gram)
        product = factor if product is None else product @ factor
        gram = factor @ gram @ factor
    return tf.reshape(x @ product if is_tall else product @ x, update.shape)
