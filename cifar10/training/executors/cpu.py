"""A CPU: each core takes whole microbatches, which beats sharing every operation among them."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Event
from typing import Any

import numpy as np
import tensorflow as tf

from cifar10.runtime.devices import Runtime
from cifar10.training.executors import base
from cifar10.training.input_pipeline import Batch, Microbatch
from cifar10.training.metric_sampler import MetricBatches
from cifar10.training.train_state import Replica
from cifar10.training.train_step import StepInputs, StepResult, TraceKey, TrainStep


class CPUExecutor(base.Executor):
    """Gradients are added in a fixed order, so the result is the same on any number of cores."""

    pipeline_depth = 0

    def __init__(self, train_step: TrainStep, replicas: list[Replica], runtime: Runtime) -> None:
        super().__init__(train_step, replicas, runtime)
        (self._replica,) = replicas
        self._gradient_traces: dict[tuple, tuple[Callable, Event]] = {}
        self._update_traces: dict[tuple, Callable] = {}
        self._compute_metrics = tf.function(train_step.compute_metrics, autograph=False)

    def submit(self, batch: Batch, inputs: StepInputs, key: TraceKey) -> Callable[[], StepResult]:
        futures = [self._submit_microbatch(data, inputs, key) for data in batch.shards[0]]
        count = 1 if self._runtime.is_distributed else len(futures)
        update = self._get_update_trace(count, inputs, batch.metric_batches, key)
        vectors = [future.result() for future in futures]
        if self._runtime.is_distributed:
            size = self._get_packed_size(key)
            vectors = self._runtime.all_reduce([tf.add_n(vectors) if vectors else tf.zeros(size)])
        result = base.copy_to_host(update(vectors, inputs, batch.metric_batches))
        return lambda: result

    def _submit_microbatch(self, data: Microbatch, inputs: StepInputs, key: TraceKey) -> Future:
        """A graph's first call optimizes it, for seconds. Concurrent calls would do so too."""
        if (cache_key := (key, base.get_signature(data))) in self._gradient_traces:
            function, is_ready = self._gradient_traces[cache_key]
            return self._pool.submit(lambda: is_ready.wait() and function(data, inputs))
        function, is_ready = _trace_method(self._compute_gradients, key, data, inputs), Event()
        self._gradient_traces[cache_key] = function, is_ready
        future = self._pool.submit(function, data, inputs)
        future.add_done_callback(lambda _: is_ready.set())
        return future

    def _get_update_trace(
        self, count: int, inputs: StepInputs, batches: MetricBatches, key: TraceKey
    ) -> Callable:
        """Warmed up while the cores are busy, by a call with a NaN loss, which changes nothing."""
        if (cache_key := (count, key.batch_size, key.trainable_names)) not in self._update_traces:
            layout = self.train_step.get_layout(self._replica, key)
            zeros = tf.nest.map_structure(lambda spec: tf.zeros(spec.shape), layout)
            vector = base.pack_result(zeros._replace(objective=np.float32("nan")))
            arguments = [vector] * count, inputs, batches
            self._update_traces[cache_key] = _trace_method(self._update, key, *arguments)
            self._update_traces[cache_key](*arguments)
        return self._update_traces[cache_key]

    def _compute_gradients(self, key: TraceKey, data: Microbatch, inputs: StepInputs) -> tf.Tensor:
        return base.pack_result(self.train_step.compute_gradients(self._replica, data, inputs, key))

    def _update(
        self, key: TraceKey, vectors: list[tf.Tensor], inputs: StepInputs, batches: MetricBatches
    ) -> StepResult:
        """The update and the metrics' forward pass run concurrently."""
        total = tf.add_n(vectors)
        result, weights, apply_update = self._prepare_update(self._replica, total, inputs, key)
        tf.cond(result.is_applied, apply_update, lambda: None)
        return result._replace(metrics=self._compute_metrics(weights, batches))


def _trace_method(method: Callable, key: TraceKey, *arguments: Any) -> Callable:
    function = tf.function(lambda *arguments: method(key, *arguments), autograph=False)
    return function.get_concrete_function(*base.get_specs(arguments))
