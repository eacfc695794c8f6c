"""GPUs: one compiled step with the update inside, which the host launches and does not wait for."""

import functools
import itertools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from cifar10.models.weights import Tensors
from cifar10.runtime.devices import Runtime
from cifar10.training.executors import base
from cifar10.training.input_pipeline import Batch, Microbatch
from cifar10.training.metric_sampler import MetricBatches
from cifar10.training.train_state import Replica
from cifar10.training.train_step import StepInputs, StepResult, TraceKey, TrainStep


class XLAExecutor(base.Executor):
    pipeline_depth = 1

    def __init__(self, train_step: TrainStep, replicas: list[Replica], runtime: Runtime) -> None:
        super().__init__(train_step, replicas, runtime)
        self._traces: dict[tuple, Callable] = {}
        # The step whose update was rejected, or -1. The step after it is already in flight by the
        # time that the host reads this, and must change nothing either.
        self._rejected_steps = []
        for device in runtime.devices:
            with tf.device(device):
                self._rejected_steps.append(tf.Variable(-1.0))

    def submit(self, batch: Batch, inputs: StepInputs, key: TraceKey) -> Callable[[], StepResult]:
        arguments = (list(map(self._stack_shard, batch.shards)), inputs, batch.metric_batches)
        if (cache_key := (key, base.get_signature(arguments))) not in self._traces:
            self._traces[cache_key] = self._trace_step(key, *base.get_specs(arguments))
        return self._pool.submit(base.copy_to_host, self._traces[cache_key](*arguments)).result

    def _stack_shard(self, shard: list[Microbatch]) -> list[Microbatch]:
        """Microbatches of one size run as one batch, which BatchNorm reshapes."""
        if not self.train_step.can_stack:
            return shard
        by_size = itertools.groupby(sorted(shard, key=_count_images), _count_images)
        return [Microbatch(*map(np.concatenate, zip(*same, strict=True))) for _, same in by_size]

    def _trace_step(
        self, key: TraceKey, shards: list, inputs: StepInputs, batches: MetricBatches
    ) -> Callable:
        runtime, train_step, indices = self._runtime, self.train_step, range(len(self._replicas))
        sums: list[Callable] = [functools.partial(self._sum_gradients, key, i) for i in indices]
        updates: list[Callable] = [functools.partial(self._update, key, i) for i in indices]
        if runtime.replica_count == 1:
            fused = runtime.compile(lambda *x: updates[0](sums[0](*x), x[1]), shards[0], inputs)

            def train(shards: list, inputs: StepInputs) -> tuple[StepResult, Tensors]:
                return fused(shards[0], inputs)
        else:  # XLA cannot span devices, so the all-reduce runs between two compiled halves
            vector = tf.TensorSpec([self._get_packed_size(key)])
            for i in indices:
                sums[i] = runtime.compile(sums[i], shards[i], inputs, device_index=i)
                updates[i] = runtime.compile(updates[i], vector, inputs, device_index=i)

            def train(shards: list, inputs: StepInputs) -> tuple[StepResult, Tensors]:
                totals = runtime.all_reduce([sums[i](shards[i], inputs) for i in indices])
                return [updates[i](totals[i], inputs) for i in indices][0]

        weight_specs = base.get_specs(self._replicas[0].weights)
        compute_metrics = runtime.compile(train_step.compute_metrics, weight_specs, batches)

        def run_step(shards: list, inputs: StepInputs, batches: MetricBatches) -> StepResult:
            result, weights = train(shards, inputs)
            return result._replace(metrics=compute_metrics(weights, batches))

        return tf.function(run_step, autograph=False).get_concrete_function(shards, inputs, batches)

    def _sum_gradients(
        self, key: TraceKey, index: int, shard: list[Microbatch], inputs: StepInputs
    ) -> tf.Tensor:
        replica, train_step = self._replicas[index], self.train_step
        if not shard:
            return tf.zeros(self._get_packed_size(key))
        results = (train_step.compute_gradients(replica, data, inputs, key) for data in shard)
        return tf.add_n(list(map(base.pack_result, results)))

    def _update(
        self, key: TraceKey, index: int, vector: tf.Tensor, inputs: StepInputs
    ) -> tuple[StepResult, Tensors]:
        replica, rejected_step = self._replicas[index], self._rejected_steps[index]
        result, weights, apply_update = self._prepare_update(replica, vector, inputs, key)
        is_next = (rejected_step < 0) | (rejected_step == inputs.step)
        is_applied = result.is_applied & is_next
        rejected_step.assign(
            tf.where(is_applied, -1.0, tf.where(is_next, inputs.step, rejected_step))
        )
        # Selected rather than branched on, because a branch makes the device wait for the host.
        previous = [(x, tf.identity(x)) for x in replica.get_variables().values()]
        apply_update()
        for variable, value in previous:
            variable.assign(tf.where(is_applied, variable, value))
        return result._replace(is_applied=is_applied), weights


def _count_images(microbatch: Microbatch) -> int:
    return len(microbatch.indices)
