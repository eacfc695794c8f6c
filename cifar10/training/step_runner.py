"""Submits steps to an executor and collects their results, with dynamic loss scaling."""

import collections
import math
from collections.abc import Callable, Iterator

import numpy as np

from cifar10.errors import DivergenceError
from cifar10.training.executors import Executor, StepResult
from cifar10.training.input_pipeline import Batch
from cifar10.training.lr_scheduler import LearningRateScheduler
from cifar10.training.train_state import TrainState
from cifar10.training.train_step import StepInputs, TraceKey

LOSS_SCALE_GROWTH_INTERVAL = 500  # steps; a scale that proves too high costs one repeated step
_MAX_LOSS_SCALE = 2**24


class StepRunner:
    def __init__(
        self, executor: Executor, state: TrainState, scheduler: LearningRateScheduler
    ) -> None:
        self._executor, self._state, self._scheduler = executor, state, scheduler
        self._scales_loss = executor.train_step.scales_loss
        self._in_flight = collections.deque[tuple[Batch, Callable[[], StepResult]]]()

    def submit(self, batch: Batch) -> None:
        step, scheduler = batch.step, self._scheduler
        loss_scale = self._state.counters.loss_scale if self._scales_loss else 1
        numbers = (step, loss_scale, scheduler.get_group_rates(step))
        inputs = StepInputs(batch.seed, *(np.array(x, np.float32) for x in numbers))
        key = TraceKey(len(batch.rows), scheduler.get_trainable_names(step), batch.resolution)
        self._in_flight.append((batch, self._executor.submit(batch, inputs, key)))

    def collect(self, wait_for_all: bool = False) -> Iterator[StepResult]:
        """Yield results in order, leaving up to the executor's pipeline depth in flight."""
        # The next step must not be submitted with the old loss scale if this one raises it.
        submitted_count = self._state.counters.step + len(self._in_flight)
        wait_for_all |= self._scales_loss and submitted_count % LOSS_SCALE_GROWTH_INTERVAL == 0
        while len(self._in_flight) > (0 if wait_for_all else self._executor.pipeline_depth):
            yield self._complete_oldest()

    def _complete_oldest(self) -> StepResult:
        counters = self._state.counters
        while not (result := self._in_flight[0][1]()).is_applied:
            if not (self._scales_loss and counters.loss_scale > 1):
                subject = "gradients are" if math.isfinite(result.objective) else "loss is"
                learning_rate = self._scheduler.get_learning_rate(counters.step)
                raise DivergenceError(subject, counters.step + 1, learning_rate)
            counters.loss_scale /= 2  # float16 overflowed
            for _ in range(len(self._in_flight)):
                self.submit(self._in_flight.popleft()[0])
        batch, _ = self._in_flight.popleft()
        if self._state.uncertainty.size:
            self._state.uncertainty[batch.rows] = result.uncertainty
        counters.step += 1
        if self._scales_loss and counters.step % LOSS_SCALE_GROWTH_INTERVAL == 0:
            counters.loss_scale = min(2 * counters.loss_scale, _MAX_LOSS_SCALE)
        return result
