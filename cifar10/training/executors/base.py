"""What the executors have in common."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tensorflow as tf

from cifar10.models.weights import Tensors
from cifar10.runtime.devices import Runtime
from cifar10.training.input_pipeline import Batch
from cifar10.training.train_state import Replica
from cifar10.training.train_step import GradientResult, StepInputs, StepResult, TraceKey, TrainStep


class Executor:
    pipeline_depth: int  # how many later steps to submit before a step's result is read

    def __init__(self, train_step: TrainStep, replicas: list[Replica], runtime: Runtime) -> None:
        self.train_step, self._replicas, self._runtime = train_step, replicas, runtime
        self._pool = ThreadPoolExecutor(runtime.parallel_calls)

    def submit(self, batch: Batch, inputs: StepInputs, key: TraceKey) -> Callable[[], StepResult]:
        """Start a step. Returns the function that waits for its result."""
        raise NotImplementedError

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _get_packed_size(self, key: TraceKey) -> int:
        layout = self.train_step.get_layout(self._replicas[0], key)
        return sum(math.prod(x.shape) for x in tf.nest.flatten(layout))

    def _prepare_update(
        self, replica: Replica, vector: tf.Tensor, inputs: StepInputs, key: TraceKey
    ) -> tuple[StepResult, Tensors, Callable[[], None]]:
        """From the sum of the microbatches: the result, the weights to score, and the update."""
        total = unpack_result(vector, self.train_step.get_layout(replica, key))
        weights = self.train_step.read_metric_weights(replica, total)
        gradients, state, norm = self.train_step.transform_gradients(replica, total, inputs)
        objective = total.objective + sum(x.compute_penalty() for x in replica.optimizers)
        checksum = sum(map(tf.reduce_sum, [vector, objective, norm, *state.values()]))
        result = StepResult(tf.math.is_finite(checksum), objective, norm, total.uncertainty, {})
        total = total._replace(gradients=gradients)
        return result, weights, lambda: self.train_step.apply_update(replica, total, state, inputs)


def pack_result(result: GradientResult) -> tf.Tensor:
    """As one vector: each tensor that leaves a graph, or crosses between devices, costs time."""
    return tf.concat([tf.reshape(x, [-1]) for x in _sort_by_size(result)], 0)


def unpack_result(vector: tf.Tensor, layout: GradientResult) -> GradientResult:
    specs = _sort_by_size(layout)
    parts = tf.split(vector, [math.prod(spec.shape) for spec in specs])
    tensors = {id(spec): tf.reshape(x, spec.shape) for spec, x in zip(specs, parts, strict=True)}
    return tf.nest.map_structure(lambda spec: tensors[id(spec)], layout)


def _sort_by_size(result: GradientResult) -> list[Any]:
    """Largest first, which keeps the large ones aligned in memory."""
    return sorted(tf.nest.flatten(result), key=lambda x: -math.prod(x.shape))


def get_specs(arrays: Any) -> Any:
    return tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), arrays)


def get_signature(arrays: Any) -> tuple:
    return tuple((x.shape, x.dtype) for x in tf.nest.flatten(arrays))


def copy_to_host(result: StepResult) -> StepResult:
    return tf.nest.map_structure(lambda x: x.numpy(), result)
