"""What a step computes: gradients, the update and the metrics. The executors decide where."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from cifar10 import metrics, user_code
from cifar10.errors import InputError
from cifar10.fast import FastModel, list_layers
from cifar10.models import weights as model_weights
from cifar10.models.network import Network
from cifar10.models.objectives import create_loss
from cifar10.models.weights import Tensors, get_named_weights, substitute_weights
from cifar10.runtime.devices import Runtime
from cifar10.training.input_pipeline import Microbatch
from cifar10.training.methods import TrainingMethod
from cifar10.training.methods.context import BatchContext, ForwardPasses, StepContext
from cifar10.training.metric_sampler import MetricBatches
from cifar10.training.optimizers import UpdateNumber
from cifar10.training.prepare import RunPlan
from cifar10.training.train_state import Replica


class GradientResult(NamedTuple):
    """Weighted by the microbatch's fraction of the batch, so that the batch's is a plain sum."""

    objective: tf.Tensor  # with label smoothing and regularization
    gradients: Tensors
    weight_deltas: Tensors  # of the weights that the forward pass sets, as BatchNorm's statistics
    method_deltas: Tensors  # of the training method's state
    uncertainty: tf.Tensor  # of each image of the batch; 0 for those of other microbatches


class TraceKey(NamedTuple):
    """What a step's graph depends on, besides the shapes of its inputs."""

    batch_size: int
    trainable_names: tuple[str, ...]
    resolution: int


class StepInputs(NamedTuple):
    seed: tf.Tensor
    step: tf.Tensor  # completed updates, as float32
    loss_scale: tf.Tensor
    learning_rates: tf.Tensor  # one for each parameter group


class BatchMetrics(NamedTuple):
    """Of one split's images in `MetricBatches`."""

    loss: Any
    accuracy: Any
    logits: Any
    labels: Any


class StepResult(NamedTuple):
    """Measured on the weights that went into the update."""

    is_applied: Any  # False if anything was not finite; then no variable has changed
    objective: Any  # with any L2 penalty too
    gradient_norm: Any  # before clipping
    uncertainty: Any
    metrics: Mapping[str, BatchMetrics]  # by split


class TrainStep:
    def __init__(
        self, plan: RunPlan, network: Network, method: TrainingMethod, runtime: Runtime
    ) -> None:
        train = plan.config.train
        self._network, self._method = network, method
        self._config, self._total_steps = plan.config, plan.metadata.total_steps
        self._loss = create_loss(train.loss, network.user_model, plan.config.model.labels)
        self.scales_loss, self._uses_xla = runtime.precision == "float16", runtime.xla
        self._method_source = train.method if user_code.is_reference(train.method) else None
        self.get_layout = functools.cache(self._get_layout)
        counts = np.bincount(plan.splits.train["label"], minlength=len(plan.metadata.class_names))
        counts = np.maximum(counts, 1) if train.balance else np.ones_like(counts)
        self._prior = (counts / counts.sum()).astype(np.float32)
        self._get_fast_model = functools.cache(
            lambda model: FastModel(model, runtime.precision, runtime.xla)
        )
        # A method may mix a microbatch's images, as SAM does, so only the standard one is stacked.
        is_standard = type(method) is TrainingMethod
        self.can_stack = is_standard and self._get_fast_model(network.training_model).can_stack
        frozen = {id(w) for x in list_layers(network.model) if not x.trainable for w in x.weights}
        weights = get_named_weights(network.model).items()
        self._stateful_names = [n for n, w in weights if not w.trainable and id(w) not in frozen]

    def compute_gradients(
        self, replica: Replica, data: Microbatch, inputs: StepInputs, key: TraceKey
    ) -> GradientResult:
        """Changes no variable. `data` may be several microbatches of one size, stacked."""
        weights, state, network = replica.read_weights(), replica.read_method_state(), self._network
        resized_network = network.low_resolution.get(key.resolution, network)
        model = self._get_fast_model(resized_network.training_model)
        passes = ForwardPasses(network, model, weights, data, self.scales_loss, inputs.loss_scale)
        trainable = {name: weights[name] for name in key.trainable_names}
        batch = BatchContext(
            *(inputs.step, self._total_steps, trainable, dict(state), data.seeds[0] - 1),
            *(tf.cast(data.images, tf.float32), data.targets, passes, self._compute_loss),
        )
        with user_code.wrap_user_errors(self._method_source):
            loss, gradients = self._method.compute_gradients(batch)
            gradients = _check_like(gradients, trainable, "compute_gradients")
            loss, new_state = tf.reshape(loss, []), _check_like(batch.state, state, "the state")
        uncertainty, new_weights = passes.get_side_effects(batch.images)
        fraction = data.indices.shape[0] / key.batch_size

        def weigh_deltas(new: Tensors, old: Tensors, names: list[str]) -> Tensors:
            return {name: fraction * tf.cast(new[name] - old[name], tf.float32) for name in names}

        return GradientResult(
            fraction * loss,
            {name: fraction * gradient for name, gradient in gradients.items()},
            weigh_deltas(new_weights, weights, self._stateful_names),
            weigh_deltas(new_state, state, list(state)),
            tf.scatter_nd(data.indices[:, None], uncertainty, [key.batch_size]),
        )

    def _compute_loss(self, logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        if smoothing := self._config.train.label_smoothing:
            targets = (1 - smoothing) * targets + smoothing * self._prior
        if self._config.train.balance:  # logit adjustment
            logits += np.log(self._prior)
        return self._loss(logits, targets)

    def transform_gradients(
        self, replica: Replica, total: GradientResult, inputs: StepInputs
    ) -> tuple[Tensors, Tensors, tf.Tensor]:
        """Returns the gradients to apply, the method's new state, and the norm before clipping."""
        weights, old_state = replica.read_weights(), replica.read_method_state()
        trainable = {name: weights[name] for name in total.gradients}
        state = {name: value + total.method_deltas[name] for name, value in old_state.items()}
        context = StepContext(inputs.step, self._total_steps, trainable, state, inputs.seed)
        with user_code.wrap_user_errors(self._method_source):
            gradients = self._method.transform_gradients(dict(total.gradients), context)
            gradients = _check_like(gradients, trainable, "transform_gradients")
            state = _check_like(state, old_state, "the state")
        norm = tf.linalg.global_norm(list(gradients.values()))
        if limit := self._config.optimizer.global_clip_norm:
            scale = limit / tf.maximum(norm, limit)
            gradients = {name: scale * gradient for name, gradient in gradients.items()}
        return gradients, state, norm

    def apply_update(
        self, replica: Replica, total: GradientResult, method_state: Tensors, inputs: StepInputs
    ) -> None:
        number, rates = inputs.step + 1, tf.unstack(inputs.learning_rates)
        update_number = UpdateNumber(number)
        for optimizer, learning_rate in zip(replica.optimizers, rates, strict=True):
            if optimizer.weights.keys() <= total.gradients.keys():
                optimizer.apply(total.gradients, learning_rate, update_number)
        for name, delta in total.weight_deltas.items():
            weight = replica.weights[name].value
            weight.assign(_add_delta(weight, delta))
        for name, value in method_state.items():
            replica.method_state[name].assign(value)
        decay = tf.minimum(self._config.train.average_decay, (1 + number) / (10 + number))
        for name, average in replica.averages.items():
            new = tf.convert_to_tensor(replica.weights[name].value)
            average.assign(new + decay * (average - new) if new.dtype == tf.float32 else new)

    def read_metric_weights(self, replica: Replica, total: GradientResult) -> Tensors:
        """Read before the update: with this batch's BatchNorm statistics, which belong to them."""
        if replica.averages:
            return {name: tf.identity(average) for name, average in replica.averages.items()}
        weights = replica.read_weights()
        return weights | {n: _add_delta(weights[n], x) for n, x in total.weight_deltas.items()}

    def compute_metrics(self, weights: Tensors, batches: MetricBatches) -> dict[str, BatchMetrics]:
        """In inference mode."""
        model, fast_model = self._network.model, self._get_fast_model(self._network.model)
        if (images := batches.batch_norm_images).shape[0]:
            statistics = model_weights.compute_batch_norm_statistics(
                model, fast_model, weights, images
            )
            weights = {**weights, **statistics}

        @tf.function(autograph=False)
        def compute_logits(weights: Tensors, images: tf.Tensor) -> tf.Tensor:
            with (
                user_code.wrap_user_errors(self._network.error_source),
                substitute_weights(model, weights),
            ):
                return fast_model(images, training=False)

        splits = sorted(batches.targets.items())
        sizes = [targets.shape[0] for _, targets in splits]
        if self._uses_xla:
            parts = tf.split(compute_logits(weights, batches.images), sizes)
        else:  # as separate calls, the splits run on separate cores
            parts = [compute_logits(weights, x) for x in tf.split(batches.images, sizes)]
        return {
            name: BatchMetrics(metrics.loss(x, y), metrics.accuracy(x, y), x, tf.argmax(y, 1))
            for x, (name, y) in zip(parts, splits, strict=True)
        }

    def _get_layout(self, replica: Replica, key: TraceKey) -> GradientResult:
        """The shapes of a `GradientResult`."""
        return GradientResult(
            tf.TensorSpec([]),
            {name: tf.TensorSpec(replica.weights[name].shape) for name in key.trainable_names},
            {name: tf.TensorSpec(replica.weights[name].shape) for name in self._stateful_names},
            {name: tf.TensorSpec(value.shape) for name, value in replica.method_state.items()},
            tf.TensorSpec([key.batch_size]),
        )


def _check_like(values: Tensors, expected: Tensors, source: str) -> dict[str, tf.Tensor]:
    """What a training method has produced, as float32 tensors of the expected names and shapes."""
    tensors = {name: tf.cast(tf.convert_to_tensor(x), tf.float32) for name, x in values.items()}
    shapes = [{(name, tuple(x.shape)) for name, x in side.items()} for side in (tensors, expected)]
    if mismatched := sorted(shapes[0] ^ shapes[1], key=str):
        raise InputError(
            f"train.method: {source} must keep the names and shapes that it was given, "
            f"but differs at {mismatched[0][0]}."
        )
    return tensors


def _add_delta(value: tf.Tensor, delta: tf.Tensor) -> tf.Tensor:
    return value + tf.cast(delta if value.dtype.is_floating else tf.round(delta), value.dtype)
