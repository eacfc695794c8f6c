"""Training methods: what `train.method` names. Each built-in one is a file that can be copied."""

import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

from cifar10 import user_code
from cifar10.config.schema import METHODS, TrainConfig
from cifar10.errors import InputError
from cifar10.runs.directory import RunDirectory
from cifar10.training.methods.base import TrainingMethod
from cifar10.training.teacher import load_teacher

if TYPE_CHECKING:
    from cifar10.runtime.devices import Runtime

__all__ = ["TrainingMethod", "create_method"]


def create_method(config: TrainConfig, runtime: Runtime, trust_code: bool) -> TrainingMethod:
    if config.method in METHODS:
        method_class = pkgutil.resolve_name(f"{__name__}.{METHODS[config.method]}")
    else:
        method_class = user_code.load_reference(config.method)
    if not (isinstance(method_class, type) and issubclass(method_class, TrainingMethod)):
        raise InputError(f"train.method: {config.method} must subclass cifar10.TrainingMethod.")
    options = dict(config.method_options)
    if config.teacher:
        directory = RunDirectory(Path(config.teacher), trust_code)
        options["teacher"] = load_teacher(directory, runtime.precision, runtime.xla)
    try:
        return method_class(**options)
    except Exception as error:
        problems = error.errors() if hasattr(error, "errors") else []  # pydantic's
        cause = "; ".join(f"{p['loc'][0]}: {p['msg']}" for p in problems) or repr(error)
        raise InputError(f"train.method_options do not suit {config.method}: {cause}") from error
