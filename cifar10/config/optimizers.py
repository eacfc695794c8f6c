"""Each optimizer's settings and defaults. The update rules are in training/optimizers.py."""

from typing import Any, Self

from pydantic import ConfigDict, model_validator

from cifar10.config import fields
from cifar10.config.fields import Section, drop_foreign_keys, validate_variant


class ParameterGroupConfig(Section):
    """A parameter group. Extra keys override the optimizer's settings."""

    model_config = ConfigDict(extra="allow")

    match: fields.Pattern
    """A regular expression, searched for in each variable's path (`layer/kernel`)."""
    until: fields.Duration = "100%"
    """Length of the group's learning-rate schedule; it is frozen afterward."""

    @property
    def overrides(self) -> dict[str, Any]:
        return {key: value for key, value in (self.model_extra or {}).items() if value is not None}


class OptimizerConfig(Section):
    name: str = "sgd"
    """The optimizer. Changing it resets this section's defaults."""
    lr: fields.PositiveFloat | None = 0.1
    """Peak learning rate, for the mean loss. Unset: Keras's default × √(batch / 32)."""
    weight_decay: fields.NonNegativeFloat = 0.0
    """Weight decay: added to the gradient (L2) in SGD; decoupled otherwise."""
    clip_norm: fields.PositiveFloat | None = None
    """Gradient clipping: the limit on the global L2 norm, over all parameter groups."""
    groups: list[ParameterGroupConfig] = []
    """Parameter groups: settings for matching variables. The first match applies."""

    def resolve_group(self, group: ParameterGroupConfig | None) -> OptimizerConfig:
        """A group inherits these settings, unless it names another optimizer."""
        overrides = group.overrides if group else {}
        name = overrides.get("name", self.name)
        inherited = self.model_dump(exclude={"groups", "clip_norm"}) if name == self.name else {}
        overrides = drop_foreign_keys(OPTIMIZERS, overrides | {"name": name})
        return validate_variant(OPTIMIZERS, inherited | overrides)

    @model_validator(mode="after")
    def _validate_groups(self) -> Self:
        for group in self.groups:
            if self.resolve_group(group).clip_norm:
                raise ValueError("clip_norm is global, so set it as optimizer.clip_norm")
        return self

    @property
    def global_clip_norm(self) -> float | None:
        """The lowest of `clip_norm` and any `global_clipnorm` that is meant for Keras."""
        options = (getattr(self.resolve_group(g), "options", {}) for g in (None, *self.groups))
        limits = (self.clip_norm, *(values.get("global_clipnorm") for values in options))
        return min(filter(None, limits), default=None)


class SGDConfig(OptimizerConfig):
    momentum: fields.ProperFraction = 0.9
    """Momentum; beta1 in AdamW."""
    nesterov: bool = False
    """Use Nesterov momentum."""


class AdamWConfig(OptimizerConfig):
    lr: fields.PositiveFloat | None = None
    momentum: fields.ProperFraction = 0.9
    beta2: fields.ProperFraction = 0.999
    """AdamW's beta2."""


class MuonConfig(OptimizerConfig):
    lr: fields.PositiveFloat = 0.2
    momentum: fields.ProperFraction = 0.6
    adamw_lr: fields.PositiveFloat = 0.003
    """Learning rate of AdamW, which updates biases, scales and the last kernel."""
    beta2: fields.ProperFraction = 0.999
    keep_norm: bool = False
    """Keep each kernel at its initial norm. On for custom models and `run.init_from`."""


class KerasOptimizerConfig(OptimizerConfig):
    lr: fields.PositiveFloat | None = None
    options: dict[str, Any] = {}
    """Keras optimizer arguments, such as `rho`."""


KERAS_NAMES = (
    *("adadelta", "adafactor", "adagrad", "adam", "adamax", "ftrl", "lamb", "lion", "nadam"),
    *("rmsprop", "schedulefreeadamw", "keras_sgd", "keras_adamw", "keras_muon", "compiled"),
)
OPTIMIZERS: dict[str, type[OptimizerConfig]] = {
    **{"sgd": SGDConfig, "adamw": AdamWConfig, "muon": MuonConfig},
    **dict.fromkeys(KERAS_NAMES, KerasOptimizerConfig),
}
