"""The training loop."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

from cifar10.config import Config
from cifar10.errors import Interrupted
from cifar10.runtime.cluster import Cluster
from cifar10.training import results
from cifar10.training.callbacks import CallbackRunner
from cifar10.training.checkpointer import Checkpointer
from cifar10.training.early_stopping import PlateauMonitor
from cifar10.training.evaluator import Evaluator
from cifar10.training.executors import StepResult
from cifar10.training.input_pipeline import InputPipeline
from cifar10.training.metrics_logger import MetricsLogger
from cifar10.training.sampling import HardExampleSampler
from cifar10.training.signals import SignalHandler, StopRequested
from cifar10.training.step_runner import StepRunner
from cifar10.training.train_state import TrainState


class Chief(NamedTuple):
    """The components that evaluate and write. In a cluster, only the chief has them."""

    logger: MetricsLogger
    evaluator: Evaluator
    plateau: PlateauMonitor
    checkpointer: Checkpointer
    callbacks: CallbackRunner


@dataclasses.dataclass
class Trainer:
    config: Config
    state: TrainState
    pipeline: InputPipeline
    sampler: HardExampleSampler
    step_runner: StepRunner
    cluster: Cluster
    signals: SignalHandler
    chief: Chief | None

    def run(self) -> dict[str, Any]:
        """Train to the end and write the result. On a signal, save and raise `Interrupted`."""
        try:
            self.train()
            return self.finish()
        except StopRequested as stop:
            if self.chief:
                self.chief.checkpointer.save()
            step = self.state.counters.step
            raise Interrupted(stop.signal_number, self.config.run_dir, step) from None

    def train(self) -> None:
        """On a GPU the next step is submitted before a result is read, so that the GPU never idles.

        Whatever reads the weights therefore waits for the steps in flight first.
        """
        counters = self.state.counters
        self.evaluate()  # an interrupted process may have left this undone
        for step in range(counters.step, self.pipeline.length.total_steps):
            if counters.stopped_early:
                break
            self.sampler.rescore_if_due(step)
            self.begin_batch(step)
            batch = self.pipeline.get_batch(step, self.state.uncertainty)
            self.step_runner.submit(batch)
            self.log(self.step_runner.collect())
            if self.signals.vote_to_wait(self.needs_weights(step + 1)):
                self.log(self.step_runner.collect(wait_for_all=True))
                self.signals.raise_if_agreed()
                self.evaluate()
                self.save()

    def needs_weights(self, step: int) -> bool:
        """Whether anything is due once `step` updates are complete."""
        if not self.chief:
            return False  # the chief's vote covers all workers
        logger, evaluator, plateau, checkpointer, callbacks = self.chief
        return (
            self.pipeline.ends_window(step)
            or bool(callbacks)
            or (plateau.is_enabled and step % self.pipeline.length.steps_per_epoch == 0)
            or evaluator.is_due(step)
            or checkpointer.is_due(step)
            or logger.profiler_is_due(step)
        )

    def begin_batch(self, step: int) -> None:
        if self.chief:
            self.chief.callbacks.begin_batch()
            self.chief.logger.update_profiler(step)

    def log(self, step_results: Iterable[StepResult]) -> None:
        for result in step_results:
            if self.chief:
                self.chief.logger.log_step(result)
                self.chief.callbacks.end_batch()

    def evaluate(self) -> None:
        """Only the validation split may reduce the learning rate or stop the run."""
        counters, (steps_per_epoch, total_steps) = self.state.counters, self.pipeline.length
        if chief := self.chief:
            step, is_last = counters.step, counters.step == total_steps
            ends_epoch = step % steps_per_epoch == 0 or is_last or counters.stopped_early
            if ends_epoch and step > counters.epoch_end_step:
                self.end_epoch(chief)
            if chief.evaluator.is_due(step) and not (is_last or counters.stopped_early):
                self.evaluate_splits(chief, is_final=False)
        counters.lr_reductions, counters.stopped_early = self.cluster.broadcast(
            lambda: (counters.lr_reductions, counters.stopped_early)
        )

    def end_epoch(self, chief: Chief) -> None:
        counters, steps_per_epoch = self.state.counters, self.pipeline.length.steps_per_epoch
        needs_validation = self.config.data.validation_size and chief.callbacks
        checks_plateau = chief.plateau.is_enabled and counters.step % steps_per_epoch == 0
        validation = None
        if checks_plateau or needs_validation:
            validation = chief.evaluator.evaluate_split("validation")  # a signal may interrupt this
        counters.epoch_end_step = counters.step
        chief.callbacks.end_epoch(validation)
        if checks_plateau and validation:
            chief.plateau.update(validation.metrics["loss"])
            chief.checkpointer.save_if_best(validation)

    def evaluate_splits(self, chief: Chief, is_final: bool) -> dict[str, Any]:
        views = self.config.evaluate.views if is_final else 1
        evaluations, counters = chief.evaluator.evaluate_splits(views), self.state.counters
        if counters.evaluated_step < counters.step:  # or this is a resumed run's second finish
            counters.evaluated_step = counters.step
            chief.logger.log_evaluations(evaluations, is_final)
            if "validation" in evaluations:  # only that split may select a checkpoint
                chief.checkpointer.save_if_best(evaluations["validation"])
        return evaluations

    def save(self) -> None:
        if self.chief:
            counters, checkpointer = self.state.counters, self.chief.checkpointer
            if counters.evaluated_step == counters.step or checkpointer.is_due(counters.step):
                checkpointer.save()
            self.chief.logger.reset_step_timer()

    def finish(self) -> dict[str, Any]:
        """Any part of this can be done again, and result.json comes last."""
        if not (chief := self.chief):
            return {"steps": self.state.counters.step}
        chief.logger.progress_bar.close()
        chief.checkpointer.save()
        evaluations = self.evaluate_splits(chief, is_final=True)
        chief.checkpointer.save()  # with this evaluation in it, in case the run is extended
        result = results.write_results(self.config, evaluations, chief.checkpointer)
        chief.callbacks.end_training(result)
        self.signals.poll()  # even now, or a sweep would start its next run
        return result
