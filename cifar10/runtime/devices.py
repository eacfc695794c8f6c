"""Devices, threads and precision."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from cifar10.config.schema import TrainConfig
from cifar10.errors import InputError
from cifar10.runtime import hardware
from cifar10.runtime.rendezvous import read_topology

log = logging.getLogger(__name__)
_warn_once = functools.cache(log.warning)


@dataclasses.dataclass(frozen=True)
class Runtime:
    strategy: tf.distribute.Strategy
    devices: Sequence[str]  # of this worker
    local_replicas: range  # their indices among the devices of all workers
    precision: str
    best_precision: str  # the fastest that the hardware supports
    xla: bool  # on GPUs, and on the logical CPU devices that emulate them
    parallel_calls: int  # how many graphs to run concurrently

    @property
    def replica_count(self) -> int:
        return self.strategy.num_replicas_in_sync

    @property
    def is_distributed(self) -> bool:
        return self.replica_count > len(self.devices)

    def compile(self, function: Callable, *specs: Any, device_index: int = 0) -> Callable:
        """`function` as one graph on a local device, compiled by XLA where possible."""
        device = self.devices[device_index]

        def trace(jit_compile: bool) -> Callable:
            inner = tf.function(function, autograph=False, jit_compile=jit_compile)

            def call_on_device(*arguments: Any) -> Any:
                with tf.device(device):
                    return inner(*arguments)

            outer = tf.function(call_on_device, autograph=False).get_concrete_function(*specs)
            if jit_compile:
                with tf.device(device):
                    zeros = tf.nest.map_structure(lambda x: tf.zeros(x.shape, x.dtype), specs)
                    inner.experimental_get_compiler_ir(*zeros)(stage="hlo")  # fails now, or never
            return outer

        if self.xla:  # on a CPU it is several times slower than oneDNN
            with contextlib.suppress(ValueError, tf.errors.InvalidArgumentError):
                return trace(jit_compile=True)
            _warn_once("XLA cannot compile a part of this model, which runs more slowly without.")
        return trace(jit_compile=False)

    def all_reduce(self, values: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """From one tensor on each local device, to the sum over all replicas on each."""
        per_replica = self.strategy.experimental_distribute_values_from_function(
            lambda context: values[context.replica_id_in_sync_group - self.local_replicas.start]
        )
        total = self.strategy.extended.reduce_to("SUM", per_replica, per_replica)
        return list(self.strategy.experimental_local_results(total))

    def all_reduce_array(self, value: np.ndarray) -> np.ndarray:
        """The sum of one array from each worker."""
        tensors = []
        for index, device in enumerate(self.devices):
            with tf.device(device):
                tensors.append(tf.identity(np.zeros_like(value) if index else value))
        return self.all_reduce(tensors)[0].numpy()

    def describe_hardware(self) -> dict[str, object]:
        gpus = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
        return {
            "cpu": hardware.get_cpu_name(),
            "cores": hardware.count_cores(),
            "gpus": [gpu.get("device_name", "GPU") for gpu in gpus],
            "replicas": self.replica_count,
        }


def get_runtime(train: TrainConfig) -> Runtime:
    """Call this before anything else uses TensorFlow, which then fixes its threads and devices."""
    worker_count = len(read_topology().addresses)
    return create_runtime(train.microbatch_count, train.precision, train.devices, worker_count)


@functools.cache
def create_runtime(
    microbatch_count: int,
    precision: str = "float32",
    device_count: int | None = 1,
    worker_count: int = 1,
) -> Runtime:
    gpus, core_count = tf.config.get_visible_devices("GPU"), hardware.count_cores()
    xla = bool(gpus) or (device_count or 1) > 1
    fills_cores = not xla and microbatch_count >= core_count * worker_count
    _configure_tensorflow(gpus, 1 if fills_cores else core_count, core_count, device_count or 1)
    if worker_count > 1:
        strategy = _create_multi_worker_strategy()
        devices = list(strategy.extended.worker_devices)
    else:
        devices = _list_local_devices("GPU" if gpus else "CPU", device_count)
        strategy = tf.distribute.MirroredStrategy(devices) if devices[1:] else None
        strategy = strategy or tf.distribute.get_strategy()
    indices = strategy.experimental_distribute_values_from_function(
        lambda context: context.replica_id_in_sync_group
    )
    first, best = int(strategy.experimental_local_results(indices)[0]), _choose_precision(gpus, xla)
    precision = best if precision == "auto" else precision
    replicas = range(first, first + len(devices))
    return Runtime(strategy, devices, replicas, precision, best, xla, 1 if xla else core_count)


@functools.cache
def _create_multi_worker_strategy() -> tf.distribute.Strategy:
    log.warning(
        "TensorFlow listens for the other workers on every network interface, without "
        "authentication, and cannot be told otherwise. Use a network that you trust."
    )
    return tf.distribute.MultiWorkerMirroredStrategy()


def _configure_tensorflow(gpus: list, intra_op: int, inter_op: int, device_count: int) -> None:
    """TensorFlow fixes all this at its first operation. In a notebook that may be long past."""
    with contextlib.suppress(RuntimeError):
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
        if not gpus and device_count > 1:
            logical = [tf.config.LogicalDeviceConfiguration()] * device_count
            cpu = tf.config.get_visible_devices("CPU")[0]
            tf.config.set_logical_device_configuration(cpu, logical)
    try:
        tf.config.threading.set_intra_op_parallelism_threads(intra_op)
        tf.config.threading.set_inter_op_parallelism_threads(inter_op)
    except RuntimeError:
        _warn_once("TensorFlow's threads were set up earlier: speed and rounding may differ.")


def _list_local_devices(device_type: str, count: int | None) -> list[str]:
    available = [device.name for device in tf.config.list_logical_devices(device_type)]
    if (count or 0) > len(available):
        hint = "Lower it" if device_type == "GPU" else "Logical CPU devices need a new process"
        raise InputError(f"train.devices is {count}, but there are {len(available)}. {hint}.")
    return available[:count]


def _choose_precision(gpus: list[tf.config.PhysicalDevice], xla: bool) -> str:
    if not gpus:
        return "bfloat16" if hardware.cpu_has_bfloat16() and not xla else "float32"
    details = map(tf.config.experimental.get_device_details, gpus)
    generation = min(gpu.get("compute_capability", (0, 0))[0] for gpu in details)
    return "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"
