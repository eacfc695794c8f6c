"""Learning-rate schedules. Each is a config section with a `compute_decay` method."""

import math
from typing import Literal

from cifar10.config.fields import Duration, Fraction, PositiveInt, RunLength, Section


class Schedule(Section):
    name: str = "cosine"
    """The learning-rate schedule after warmup."""
    warmup: Duration = 0
    """Duration of the learning-rate warmup."""
    warmup_from: Fraction = 0.0
    """Initial warmup learning rate, as a fraction of the peak."""
    warmup_shape: Literal["linear", "constant"] = "linear"
    """Shape of the warmup."""
    per_epoch: bool = False
    """Update the learning rate only between epochs."""

    def compute_multiplier(self, step: int, length: RunLength) -> float:
        """Return the fraction of the peak learning rate after `step` completed updates."""
        if step >= length.total_steps:
            return 0
        if self.per_epoch:
            step -= step % length.steps_per_epoch
        if step < (warmup := length.count_steps(self.warmup)):
            progress = step / warmup if self.warmup_shape == "linear" else 0
            return self.warmup_from + (1 - self.warmup_from) * progress
        return self.compute_decay((step - warmup) / (length.total_steps - warmup), step, length)

    def compute_decay(self, progress: float, step: int, length: RunLength) -> float:
        """`progress` goes from 0 at the end of the warmup to 1 at the end of the run."""
        return 1


class Linear(Schedule):
    final: Fraction = 0.0
    """Final learning rate, as a fraction of the peak."""

    def compute_decay(self, progress: float, step: int, length: RunLength) -> float:
        return self.final + (1 - self.final) * (1 - progress)


class Cosine(Linear):
    def compute_decay(self, progress: float, step: int, length: RunLength) -> float:
        return self.final + (1 - self.final) * (1 + math.cos(math.pi * progress)) / 2


class Stepwise(Schedule):
    drops: list[Duration] = ["50%", "75%"]
    """Step decay milestones."""
    drop_factor: Fraction = 0.1
    """Learning-rate multiplier at each reduction."""

    def compute_decay(self, progress: float, step: int, length: RunLength) -> float:
        return self.drop_factor ** sum(step >= length.count_steps(drop) for drop in self.drops)


class Plateau(Schedule):
    """Reduce on plateau. Reductions depend on the validation loss, so the run state counts them."""

    patience: PositiveInt = 3
    """Reduce the learning rate after this many epochs with no lower validation loss."""
    drop_factor: Fraction = 0.1


SCHEDULES: dict[str, type[Schedule]] = {
    "cosine": Cosine,
    "linear": Linear,
    "step": Stepwise,
    "constant": Schedule,
    "plateau": Plateau,
    "compiled": Schedule,  # the schedule of the model's compiled optimizer
}
