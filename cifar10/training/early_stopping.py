"""Early stopping, and reducing the learning rate on a plateau. Both follow the validation loss."""

import math

from cifar10.config import Config
from cifar10.config.schedules import Plateau
from cifar10.runs.checkpoints import TrainingCounters
from cifar10.terminal import print_message


class PlateauMonitor:
    """Its state is in `counters`, and so in every checkpoint."""

    def __init__(self, config: Config, counters: TrainingCounters, total_steps: int) -> None:
        self._counters, self._stop_patience, self._total_steps = (
            counters,
            config.train.patience,
            total_steps,
        )
        self._schedule = config.schedule if isinstance(config.schedule, Plateau) else None
        self.is_enabled = bool(self._schedule or self._stop_patience)
        # A callback's stop, unlike this one, ends once the run is extended.
        counters.stopped_early = self._must_stop() or counters.callback_stop_length == total_steps

    @property
    def lr_multiplier(self) -> float:
        return self._schedule.drop_factor**self._counters.lr_reductions if self._schedule else 1

    def _must_stop(self) -> bool:
        has_steps_left = self._counters.step < self._total_steps
        return has_steps_left and self._counters.epochs_without_improvement >= (
            self._stop_patience or math.inf
        )

    def update(self, validation_loss: float) -> None:
        counters = self._counters
        if counters.best_loss is None or validation_loss < counters.best_loss:
            counters.best_loss, counters.epochs_without_improvement = validation_loss, 0
            return
        counters.epochs_without_improvement = epochs = counters.epochs_without_improvement + 1
        cause = f"The validation loss has not improved for {epochs} epoch(s)"
        if self._must_stop():
            counters.stopped_early = True
            print_message(f"{cause}, so the run stops early.")
        elif self._schedule and epochs % self._schedule.patience == 0:
            counters.lr_reductions += 1
            print_message(f"{cause}, so the learning rate is reduced.")
