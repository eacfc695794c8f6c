"""Decides when to save, and assembles the checkpoint."""

import time

import numpy as np

from cifar10.errors import DivergenceError
from cifar10.inference.full_evaluation import EvaluationResult
from cifar10.runs.checkpoints import Checkpoint, write_checkpoint
from cifar10.runs.directory import RunDirectory
from cifar10.training.evaluator import Evaluator
from cifar10.training.metrics_logger import MetricsLogger


class Checkpointer:
    def __init__(
        self, directory: RunDirectory, evaluator: Evaluator, logger: MetricsLogger
    ) -> None:
        self._config, self.directory = evaluator.config.checkpoint, directory
        self.evaluator, self.logger, self._counters = evaluator, logger, evaluator.state.counters
        self._saved_step, self._saved_time = self._counters.step, time.monotonic()

    def is_due(self, step: int) -> bool:
        is_multiple = self._config.every_steps and step % self._config.every_steps == 0
        is_late = time.monotonic() - self._saved_time >= self._config.every_seconds
        return step > self._saved_step and bool(is_multiple or is_late)

    def save(self) -> None:
        self.logger.flush()
        checkpoint, step = self._create_checkpoint(), self._counters.step
        if not all(np.isfinite(array).all() for array in checkpoint.arrays.values()):
            learning_rate = self.logger.scheduler.get_learning_rate(step - 1)
            raise DivergenceError("weights are", step, learning_rate)
        checkpoint.arrays.update(self.logger.get_checkpoint_arrays())
        self.directory.save_checkpoint(checkpoint, self._config.keep)
        self._saved_step, self._saved_time = step, time.monotonic()

    def save_if_best(self, validation: EvaluationResult) -> None:
        counters, accuracy = self._counters, validation.metrics[self.evaluator.primary_metric]
        if accuracy > counters.best_accuracy and np.isfinite(validation.metrics["loss"]):
            counters.best_step, counters.best_accuracy = counters.step, accuracy
            write_checkpoint(self._create_checkpoint(), self.directory.checkpoints.best_path)

    def _create_checkpoint(self) -> Checkpoint:
        checkpoint, statistics = self.evaluator.state.capture(), self.evaluator.measure_batch_norm()
        checkpoint.arrays.update({f"measured/{name}": x for name, x in statistics.items()})
        return checkpoint
