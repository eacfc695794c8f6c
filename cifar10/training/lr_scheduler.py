"""The learning rates of each step."""

from collections.abc import Sequence
from typing import Any

from cifar10.config import Config
from cifar10.config.fields import RunLength
from cifar10.errors import InputError
from cifar10.models.user_model import get_scheduled_rate, sample_learning_rates
from cifar10.training.early_stopping import PlateauMonitor
from cifar10.training.optimizers import ParameterGroup, get_peak_rate


class LearningRateScheduler:
    """Each method is for the update that follows `step` completed ones."""

    def __init__(
        self,
        config: Config,
        groups: Sequence[ParameterGroup],
        length: RunLength,
        batch_size: int,
        plateau: PlateauMonitor,
        compiled_optimizer: Any = None,
    ) -> None:
        self.length, self.groups, self.optimizer_config = length, groups, config.optimizer
        self._schedule, self._plateau, self._compiled = config.schedule, plateau, compiled_optimizer
        self.peak_rate = get_peak_rate(config.optimizer, batch_size, compiled_optimizer)
        self._group_peaks = [
            group.lr_multiplier * get_peak_rate(group.config, batch_size, compiled_optimizer)
            for group in groups
        ]
        self._group_lengths = [length.truncate(group.until) for group in groups]
        if config.schedule.name == "compiled":
            if compiled_optimizer is None:
                raise InputError("schedule.name is compiled, but the model was not compiled.")
            self._compiled_peak = max(sample_learning_rates(compiled_optimizer))

    def get_learning_rate(self, step: int) -> float:
        """`optimizer.lr` under the schedule."""
        return self.peak_rate * self._get_multiplier(step, self.length)

    def get_group_rates(self, step: int) -> list[float]:
        pairs = zip(self._group_peaks, self._group_lengths, strict=True)
        return [peak * self._get_multiplier(step, length) for peak, length in pairs]

    def get_labeled_rates(self, step: int) -> dict[str, float]:
        """Of groups that differ only by layer-wise decay, the last has the label."""
        return dict(zip((g.label for g in self.groups), self.get_group_rates(step), strict=True))

    def get_trainable_names(self, step: int) -> tuple[str, ...]:
        pairs = zip(self.groups, self._group_lengths, strict=True)
        return tuple(name for g, length in pairs if step < length.total_steps for name in g.names)

    def _get_multiplier(self, step: int, length: RunLength) -> float:
        multiplier = self._schedule.compute_multiplier(step, length) * self._plateau.lr_multiplier
        if self._schedule.name == "compiled":
            return multiplier * get_scheduled_rate(self._compiled, step) / self._compiled_peak
        return multiplier
