"""What `model.name` stands for, known without importing TensorFlow."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from cifar10 import user_code
from cifar10.config.fields import find_nearest
from cifar10.errors import InputError

MODEL_OBJECT_PREFIX = "python"  # of the name of a model that is passed to `cifar10.train`


class PretrainedSource(NamedTuple):
    repository: str  # on the Hugging Face hub
    license: str
    max_image_size: int  # larger images are loaded at this size


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    kind: Literal["builtin", "pretrained", "custom"]
    # `module:function` in the package that `kind` names. For a custom model, `file.py:function`,
    # or the Keras model or function that was passed from Python (None once that process is gone).
    builder: Any
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # under `model.options`
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # over the recipe's
    pretrained: PretrainedSource | None = None
    accepts_any_size: bool = True
    has_tiny_epsilon: bool = False  # in BatchNorm, which only suits natural images

    @property
    def is_model_object(self) -> bool:
        return not isinstance(self.builder, str)


def _define_lean(**options: Any) -> ModelSpec:
    return ModelSpec("builtin", "speedrun:build_lean", options, has_tiny_epsilon=True)


MODEL_SPECS = {
    "demo": _define_lean(widths=(16, 32, 64)),
    "slim": _define_lean(widths=(32, 128, 256), first_kernels=(2, 2)),
    "slim94": _define_lean(widths=(48, 192, 320), first_kernels=(2, 2), residual_end=True),
    "quick": _define_lean(),
    "fast94": _define_lean(widths=(64, 256, 256), first_kernels=(3,), residual_end=True),
    "airbench94": ModelSpec("builtin", "speedrun:build_airbench", has_tiny_epsilon=True),
    "tutorial": ModelSpec("builtin", "tutorial:build_tutorial", accepts_any_size=False),
    "resnet9": ModelSpec("builtin", "resnet:build_resnet9"),
    "resnet18": ModelSpec("builtin", "resnet:build_resnet18"),
    **{
        f"resnet{depth}": ModelSpec("builtin", "resnet:build_cifar_resnet", {"depth": depth})
        for depth in (20, 32, 44, 56, 110)
    },
    "wrn28-10": ModelSpec("builtin", "resnet:build_wide_resnet"),
    "dinov2-small": ModelSpec(
        "pretrained",
        "dinov2_small:build_features",
        defaults={"optimizer.name": "adamw", "optimizer.lr": 1e-4, "train.first_rate": 0.1},
        pretrained=PretrainedSource("facebook/dinov2-small", "Apache-2.0", 154),
    ),
    "resnet18-imagenet": ModelSpec(
        "pretrained",
        "resnet18_imagenet:build_features",
        defaults={"optimizer.name": "adamw", "optimizer.lr": 2e-3, "train.first_rate": 0.3},
        pretrained=PretrainedSource("timm/resnet18.a1_in1k", "Apache-2.0", 160),
    ),
}


def get_model_spec(name: str, model_object: Any = None) -> ModelSpec:
    if user_code.is_reference(name):
        return ModelSpec("custom", name)
    if name.split("-")[0] == MODEL_OBJECT_PREFIX:
        return ModelSpec("custom", model_object)
    if name not in MODEL_SPECS:
        raise InputError(
            f"model.name is {name!r}: did you mean {find_nearest(name, MODEL_SPECS)}? "
            f"The models are {', '.join(MODEL_SPECS)}; a custom one is file.py:function."
        )
    return MODEL_SPECS[name]
