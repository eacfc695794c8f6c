"""What a training method works with: the step, the microbatch, and the model on the fast path."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import tensorflow as tf

from cifar10 import user_code
from cifar10.fast import FastModel
from cifar10.models import weights as model_weights
from cifar10.models.network import Network
from cifar10.models.weights import Tensors
from cifar10.training.input_pipeline import Microbatch


@dataclasses.dataclass(frozen=True)
class StepContext:
    step: tf.Tensor  # completed updates, as a float32 scalar
    total_steps: int
    weights: Tensors  # the trainable ones, by name
    state: dict[str, tf.Tensor]  # assign to an item to change it; microbatches' values are averaged
    seed: tf.Tensor  # for `tf.random.stateless_*`; different for each step and microbatch

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True)
class BatchContext(StepContext):
    images: tf.Tensor  # augmented, float32, on the 0-255 scale: [images, height, width, 3]
    targets: tf.Tensor  # one-hot or mixed: [images, classes]
    _passes: ForwardPasses
    _compute_loss: Callable

    def model(self, images: tf.Tensor, training: bool = True) -> tf.Tensor:
        """The logits of `images` under `weights`."""
        return self._passes.compute_logits(images, self.weights, training)

    def loss(self, logits: tf.Tensor, targets: tf.Tensor | None = None) -> tf.Tensor:
        """The mean of `train.loss`, with label smoothing and logit adjustment."""
        return self._compute_loss(logits, self.targets if targets is None else targets)

    @property
    def regularization_loss(self) -> tf.Tensor:
        """The sum of the Keras model's `losses` in the latest call with the watched weights."""
        return self._passes.regularization_loss

    def differentiate(self, compute_loss: Callable[[], tf.Tensor], sources: Any) -> tuple:
        """The loss and its gradients for `sources`, a tensor or a dict. It scales for float16."""
        return self._passes.differentiate(compute_loss, sources)


class ForwardPasses:
    """The calls of the model on one microbatch.

    The first in training mode gives the BatchNorm statistics and each image's uncertainty.
    """

    def __init__(
        self,
        network: Network,
        fast_model: FastModel,
        weights: Tensors,
        data: Microbatch,
        scales_loss: bool,
        loss_scale: tf.Tensor,
    ) -> None:
        self._network, self._fast_model, self._weights, self._data = (
            network,
            fast_model,
            weights,
            data,
        )
        self._loss_scale = loss_scale if scales_loss else None
        self._graph = tf.compat.v1.get_default_graph()
        self._source_ids: set[int] = set()  # of the tensors that `differentiate` is watching
        self._side_effects: tuple[tf.Tensor, Tensors] | None = None
        self.regularization_loss: Any = 0.0

    def compute_logits(self, images: tf.Tensor, trainable: Tensors, training: bool) -> tf.Tensor:
        model, seeds = self._network.model, self._data.seeds
        weights = {**self._weights, **trainable}
        is_watched = not self._source_ids or not self._source_ids.isdisjoint(
            map(id, trainable.values())
        )
        with (
            user_code.wrap_user_errors(self._network.error_source),
            model_weights.disable_batch_norm_momentum(model),
            model_weights.substitute_weights(model, weights, seeds[0]) as scope,
        ):
            logits = self._fast_model(
                images,
                training,
                microbatches=seeds.shape[0],
                needs_weight_gradients=is_watched,
            )
            losses = [tf.cast(tf.reduce_sum(loss), tf.float32) for loss in model.losses]
        if (
            tf.compat.v1.get_default_graph() is self._graph
        ):  # no tensor can leave a loop or a branch
            if is_watched:
                self.regularization_loss = sum(losses)
            if (
                training
                and not self._side_effects
                and images.shape[0] == self._data.images.shape[0]
            ):
                variables = model_weights.get_named_weights(model).items()
                updated = {name: scope.get_current_value(weight) for name, weight in variables}
                self._side_effects = compute_uncertainty(logits), updated
        return logits

    def differentiate(self, compute_loss: Callable, sources: Any) -> tuple:
        outer_ids, self._source_ids = self._source_ids, set(map(id, tf.nest.flatten(sources)))
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sources)
            loss = tf.reduce_mean(compute_loss())
        self._source_ids = outer_ids
        gradients = tape.gradient(loss, sources, self._loss_scale, unconnected_gradients="zero")
        if self._loss_scale is not None:
            gradients = tf.nest.map_structure(
                lambda x: tf.convert_to_tensor(x) / self._loss_scale, gradients
            )
        return loss, gradients

    def get_side_effects(self, images: tf.Tensor) -> tuple[tf.Tensor, Tensors]:
        if not self._side_effects:  # the method made no such call
            self.compute_logits(images, {}, training=True)
        assert self._side_effects
        return self._side_effects


def compute_uncertainty(logits: tf.Tensor) -> tf.Tensor:
    return 1 - tf.reduce_max(tf.nn.softmax(logits), axis=1)
