"""Where a step runs: on a CPU's cores, or compiled by XLA. Both give the same `StepResult`."""

from cifar10.runtime.devices import Runtime
from cifar10.training.executors.base import Executor
from cifar10.training.executors.cpu import CPUExecutor
from cifar10.training.executors.xla import XLAExecutor
from cifar10.training.train_state import Replica
from cifar10.training.train_step import StepResult, TrainStep

__all__ = ["Executor", "StepResult", "create_executor"]


def create_executor(train_step: TrainStep, replicas: list[Replica], runtime: Runtime) -> Executor:
    return (XLAExecutor if runtime.xla else CPUExecutor)(train_step, replicas, runtime)
