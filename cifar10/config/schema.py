"""Every setting's type, default and description. docs/config.md is generated from this."""

import functools
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SerializeAsAny, model_validator

from cifar10 import user_code
from cifar10.config import fields
from cifar10.config.fields import RunLength, Section, find_nearest, validate_variant
from cifar10.config.optimizers import OPTIMIZERS, OptimizerConfig
from cifar10.config.schedules import SCHEDULES, Schedule
from cifar10.config.transforms import TransformList, canonicalize_transforms

FULL_RESOLUTION = 32  # `train.resolutions` sizes are relative to this
METHODS = {  # in cifar10/training/methods/
    "standard": "base:TrainingMethod",
    "sam": "sam:SAM",
    "distillation": "distillation:Distillation",
    "adversarial": "adversarial:Adversarial",
}
# The sections whose `name` selects their other settings.
VARIANTS: dict[str, Any] = {"optimizer": OPTIMIZERS, "schedule": SCHEDULES}
_Transforms = Annotated[TransformList, BeforeValidator(canonicalize_transforms)]
_PAIR = Field(min_length=2, max_length=2)
_IMAGE_RANK = Field(min_length=1, max_length=3)
# Validation converts these to their settings' types.
_DEFAULT_SECTION: Any = {}
_DEFAULT_TRANSFORMS: Any = [{"RandomCrop": {"padding": 4}}, "RandomHorizontalFlip"]


def _validate_method(name: str) -> str:
    if name in METHODS or user_code.is_reference(name):
        return name
    raise ValueError(f"did you mean {find_nearest(name, METHODS)}? A custom one is file.py:Class")


def _validate_reference(name: str) -> str:
    if not user_code.is_reference(name):
        raise ValueError("write it as file.py:name")
    return name


class DataConfig(Section):
    path: fields.Text | None = None
    """A dataset directory or file, `cifar100` or `demo`. Unset: CIFAR-10."""
    labels: Literal["fine", "coarse"] = "fine"
    """CIFAR-100's 100 or 20 classes."""
    validation_size: fields.NonNegativeInt = 0
    """Training images held out for validation."""
    image_size: Annotated[int, Field(ge=16, le=512)] = 32
    """Image height and width in pixels. Other sizes are resized to it."""
    transforms: _Transforms = _DEFAULT_TRANSFORMS
    """Data augmentation and normalization, applied in order to each training batch."""


class ModelConfig(Section):
    name: fields.Text = "resnet20"
    """The architecture, or a custom `file.py:function`."""
    options: dict[str, Any] = {}
    """Keyword arguments for the model builder."""
    weights: fields.Text | None = None
    """A pretrained backbone's .safetensors file. Unset: from the Hugging Face Hub."""
    normalize: Literal["channel", "pixel", "none"] = "channel"
    """Input normalization from training-split statistics: standardize each channel, or subtract the
    mean image. Normalization in `data.transforms` overrides it. Use `none` for a custom model that
    includes its preprocessing."""
    pixel_range: Annotated[list[float | list[float]], _PAIR] | None = None
    """Input values for pixels 0 and 255; overrides `normalize`. Set from arrays."""
    input_shape: Annotated[list[fields.PositiveInt], _IMAGE_RANK] | None = None
    """A custom model's input shape, if it declares none. Set from arrays."""
    labels: Literal["one_hot", "ids", "column"] = "one_hot"
    """Label format for a custom compiled loss. Set from arrays."""


class ResolutionStage(Section):
    size: Annotated[int, Field(ge=16, le=FULL_RESOLUTION)]
    """Image size in pixels for 32-pixel data; scaled proportionally for other sizes."""
    until: fields.Duration
    """When this stage ends."""


class TrainConfig(Section):
    batch_size: fields.PositiveInt = 128
    """Global batch size, over devices and workers."""
    epochs: Annotated[float, Field(gt=0, le=10**6)] | None = 10.0
    """Training length in epochs. Of `epochs` and `steps`, the one set last applies."""
    steps: fields.PositiveInt | None = None
    """Training length in optimizer steps."""
    group_size: fields.PositiveInt | None = 64
    """Maximum microbatch size. A batch is split evenly into microbatches that run in parallel, each
    with separate statistics (ghost BatchNorm). Unset: one per device."""
    skip_easiest: Annotated[float, Field(ge=0, le=0.9)] = 0.0
    """Hard-example mining: the fraction of each epoch's images to skip, those with the highest
    confidence when last trained on. An epoch then has fewer steps."""
    rescore_every: fields.PositiveInt | None = None
    """Hard-example mining: rescore the candidates for this many steps just before those steps.
    Costs a forward pass, at a backbone's smallest `resolutions` size."""
    drop_last: bool = False
    """Drop each epoch's last batch if it is incomplete."""
    fit_to_data: bool = False
    """Auto-configure length, batch size, augmentation and `balance` for the dataset."""
    balance: bool = False
    """Correct class imbalance with logit adjustment, to maximize balanced accuracy."""
    patience: fields.PositiveInt | None = None
    """Early stopping: stop after this many epochs with no lower validation loss."""
    loss: fields.Text = "cross_entropy"
    """The loss: also a Keras loss name, `file.py:function`, or `compiled`."""
    method: Annotated[str, AfterValidator(_validate_method)] = Field(
        default="standard",
        description=f"The training method: {', '.join(METHODS)}, or `file.py:Class`.",
    )
    method_options: dict[str, Any] = {}
    """The training method's keyword arguments. `teacher` is a run directory."""
    freeze: fields.Fraction | fields.Pattern = 0.0
    """Layers to freeze: a fraction, from the input; or a regular expression for paths."""
    first_rate: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Layer-wise learning-rate decay: the first layer's learning-rate multiplier. It grows
    geometrically to 1 at the last layer."""
    label_smoothing: fields.ProperFraction = 0.0
    """Label smoothing: the fraction of each target spread over all classes."""
    average_decay: fields.ProperFraction = 0.0
    """Above 0, the final model is an exponential moving average (EMA) of the weights, with decay
    min(this, (1+t)/(10+t))."""
    resolutions: list[ResolutionStage] = []
    """Progressive resizing: early stages that train on downscaled images."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """Compute dtype; weights stay float32. auto: mixed precision where supported."""
    devices: Annotated[int, Field(ge=1, le=64)] | None = None
    """Number of local GPUs to use (unset: all). With no GPU: logical CPU devices."""

    @model_validator(mode="after")
    def _validate_length(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("set either train.steps or train.epochs")
        return self

    @property
    def teacher(self) -> str | None:
        return str(path) if (path := self.method_options.get("teacher")) else None

    @property
    def microbatch_count(self) -> int:
        return -(-self.batch_size // (self.group_size or self.batch_size))

    def compute_length(self, steps_per_epoch: int) -> RunLength:
        total = self.steps or max(1, round((self.epochs or 0) * steps_per_epoch))
        return RunLength(steps_per_epoch, total)


class EvaluateConfig(Section):
    metrics: list[fields.Text] = []
    """Additional metrics to log: Keras metric names, `file.py:function`, or `compiled`."""
    views: Literal[1, 2, 6] = 1
    """Test-time augmentation, reported as `tta_accuracy`: 2 flips; 6 also shifts."""
    precision: Literal["float32", "auto"] = "float32"
    """For full evaluation and prediction. auto: mixed precision where supported."""
    sure_margin: fields.PositiveFloat | None = None
    """Skip test-time augmentation if an image's top two logits differ by this much."""


class LogConfig(Section):
    test_batch_size: fields.PositiveInt | None = None
    """Images per split scored at each step. Unset: from the run's length; more on a GPU."""
    evaluate_every: fields.Duration = "5 epochs"
    """Interval between full evaluations of the test set; 0: never."""
    callbacks: list[Annotated[str, AfterValidator(_validate_reference)]] = []
    """Keras callbacks, each as `file.py:name`."""
    profile_steps: Annotated[list[fields.PositiveInt], _PAIR] | None = None
    """First and last step to trace for TensorBoard's profiler."""


class CheckpointConfig(Section):
    every_seconds: fields.PositiveFloat = 45.0
    """Maximum time between checkpoints."""
    every_steps: fields.PositiveInt | None = None
    """Also save a checkpoint at every multiple of this step."""
    keep: Annotated[int, Field(ge=2)] = 3
    """Number of checkpoints to keep."""


class RunConfig(Section):
    dir: fields.Text | None = None
    """The run directory. Unset: in runs/, named for the recipe and training overrides."""
    seed: fields.NonNegativeInt = 0
    """Random seed for weight initialization, shuffling, augmentation and dropout."""
    init_from: fields.Text | None = None
    """A run directory to load the initial weights from (warm start)."""
    wait_seconds: fields.PositiveFloat = 120.0
    """Timeout for workers waiting for each other in distributed training."""


class PublishedConfig(Section):
    source: str
    """The recipe's authors or publication."""
    accuracy: fields.Fraction | None = None
    """The published accuracy."""
    metric: Literal["test_accuracy", "tta_accuracy"] = "test_accuracy"
    """The metric that is compared with the published accuracy."""
    tolerance: fields.Fraction = 0.005
    """How far the mean may fall below `accuracy`."""
    cost: str = ""
    """The compute cost of a full run."""
    departures: str = ""
    """Where the recipe differs from its source."""


_OPTIMIZER_VARIANT = BeforeValidator(functools.partial(validate_variant, OPTIMIZERS))
_SCHEDULE_VARIANT = BeforeValidator(functools.partial(validate_variant, SCHEDULES))


class Config(Section):
    data: DataConfig = _DEFAULT_SECTION
    model: ModelConfig = _DEFAULT_SECTION
    optimizer: Annotated[SerializeAsAny[OptimizerConfig], _OPTIMIZER_VARIANT] = _DEFAULT_SECTION
    schedule: Annotated[SerializeAsAny[Schedule], _SCHEDULE_VARIANT] = _DEFAULT_SECTION
    train: TrainConfig = _DEFAULT_SECTION
    evaluate: EvaluateConfig = _DEFAULT_SECTION
    log: LogConfig = _DEFAULT_SECTION
    checkpoint: CheckpointConfig = _DEFAULT_SECTION
    run: RunConfig = _DEFAULT_SECTION
    published: PublishedConfig | None = None

    _user_set_keys: frozenset[str] = frozenset()  # set by the user, not by a recipe

    def is_user_set(self, key: str) -> bool:
        """Return whether the user has set `key`, one of its children, or one of its parents."""
        pairs = ((f"{user_key}.", f"{key}.") for user_key in self._user_set_keys)
        return any(left.startswith(right) or right.startswith(left) for left, right in pairs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and self.model_dump() == other.model_dump()

    @model_validator(mode="after")
    def _check_validation_split(self) -> Self:
        needs_validation = self.train.patience or self.schedule.name == "plateau"
        if needs_validation and not self.data.validation_size:
            raise ValueError(
                "train.patience and schedule.name=plateau monitor the validation split, never the "
                "test set. Set data.validation_size to about 10% of the training images"
            )
        return self

    @property
    def run_dir(self) -> Path:
        assert self.run.dir, "load_config sets it"
        return Path(self.run.dir)

    def replace_settings(self, section: str, **values: Any) -> Config:
        """Return a copy with `values` replaced in `section`, without validation."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})
