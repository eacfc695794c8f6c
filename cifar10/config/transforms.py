"""Validates `data.transforms`, and splits the list between the data loader and the model.

Normalization must also apply at evaluation and prediction, so those transforms become the
model's first layers. The loader applies the rest, to training batches only.
"""

import dataclasses
import functools
from typing import Any

import numpy as np
import pydantic

from cifar10 import user_code
from cifar10.config.fields import find_nearest
from cifar10.errors import InputError
from data_utils import transforms
from data_utils.transforms import Compose, Context, Lambda, Transform

TransformList = list[dict[str, Any]]  # each item is {name: arguments}

_NAMES = sorted(set(transforms.__all__) - {"Context", "Transform"})
_NORMALIZING = ("Rescale", "Normalize", "ToTensor", "PerImageStandardization")
_LAYOUT_ONLY = ("HWC2CHW", "ToPILImage")  # ignored: the model is always channels-last


def canonicalize_transforms(specs: Any) -> TransformList:
    """Return a flat list with all arguments explicit. Raises ValueError, for pydantic to report."""
    if not isinstance(specs, list):
        raise ValueError("expected a list, such as [RandomHorizontalFlip, {Cutout: {size: 8}}]")
    items = [item for entry in specs for item in _expand_entry(entry)]
    names = [name for item in items for name in item if name not in _LAYOUT_ONLY]
    for earlier, later in zip(names, names[1:], strict=False):
        if earlier in _NORMALIZING and later not in _NORMALIZING:
            raise ValueError(
                f"move {later} before {earlier}: normalization becomes part of the model, "
                "so it comes last, and everything before it works on the 0-255 scale"
            )
    return items


def _expand_entry(entry: Any) -> TransformList:
    if isinstance(entry, str):
        entry = {entry: {}}
    if not isinstance(entry, dict) or len(entry) != 1:
        raise ValueError(f"write {entry} as one name with its arguments: Cutout: {{size: 8}}")
    ((name, arguments),) = entry.items()
    if name == "Compose":
        return canonicalize_transforms(arguments)
    if user_code.is_reference(name):
        name, arguments = "Lambda", {"function": name, "options": arguments or {}}
    if name not in _NAMES:
        nearest = find_nearest(str(name), _NAMES)
        raise ValueError(f"{name} is not a transform. Did you mean {nearest}?")
    cls = _CustomFunctionSpec if name == "Lambda" else getattr(transforms, name)
    fields = [field.name for field in dataclasses.fields(cls)]
    if not isinstance(arguments, dict):  # a bare value is the first argument
        arguments = {} if arguments is None else {(fields or ["value"])[0]: arguments}
    for key in arguments:
        if key not in fields:
            accepted = ", ".join(fields) or "none"
            raise ValueError(f"{name} has no argument {key}; it takes {accepted}")
    try:
        return [{name: pydantic.TypeAdapter(cls).dump_python(cls(**arguments), mode="json")}]
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        location = "".join(f".{part}" for part in problem["loc"][:1])
        raise ValueError(f"{name}{location}: {problem['msg']}") from error


@transforms.base.checked
class _CustomFunctionSpec:
    function: str
    batched: bool = False
    options: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if not user_code.is_reference(self.function):
            raise ValueError("specify the function as file.py:function")


class _CustomTransform(Transform):
    """Wraps a user function or Transform subclass, and attributes errors to its file."""

    def __init__(self, function: str, batched: bool, options: dict[str, Any]) -> None:
        self.reference = function
        loaded = user_code.load_reference(function)
        with user_code.wrap_user_errors(function):
            is_class = isinstance(loaded, type)
            custom = loaded(**options) if is_class else functools.partial(loaded, **options)
        self.inner = custom if isinstance(custom, Transform) else Lambda(custom, batched)

    def run(self, images: Any, context: Context) -> np.ndarray:
        with user_code.wrap_user_errors(self.reference):
            result = np.asarray(self.inner.run(images, context))
        if result.shape != images.shape:
            raise InputError(
                f"{self.reference} must return its image in the same shape, {images.shape[1:]}, "
                f"not {result.shape[1:]}. Use Resize or a crop to change the size."
            )
        return result


def _create_transform(item: dict[str, Any]) -> Transform:
    ((name, arguments),) = item.items()
    return (_CustomTransform if name == "Lambda" else getattr(transforms, name))(**arguments)


def build_augmentation(specs: TransformList) -> Compose:
    """Build the transforms that the data loader applies."""
    skipped = {*_NORMALIZING, *_LAYOUT_ONLY}
    return Compose([_create_transform(item) for item in specs if skipped.isdisjoint(item)])


def build_normalization(specs: TransformList) -> list[Transform]:
    """Build the transforms that become model layers."""
    return [_create_transform(item) for item in specs if not set(_NORMALIZING).isdisjoint(item)]


def drop_normalization(specs: TransformList) -> TransformList:
    return [item for item in specs if set(_NORMALIZING).isdisjoint(item)]


def list_size_changes(specs: TransformList, image_size: int) -> list[tuple[bool, tuple[int, int]]]:
    """Return (is_resize, output size) for each resize or crop that changes the image size."""
    changes = []
    dummy = np.zeros((1, image_size, image_size, 3), np.uint8)
    for item in specs:
        (name,) = item
        if name in ("RandomCrop", "CenterCrop", "Resize", "RandomResizedCrop"):
            input_shape, dummy = dummy.shape, _create_transform(item)(dummy)
            if dummy.shape != input_shape:
                changes.append(("Resize" in name, (dummy.shape[1], dummy.shape[2])))
    return changes
