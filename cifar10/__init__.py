"""Trains Keras networks on CIFAR-10: `cifar10.train("quick", {"run.seed": 1})`."""

import pkgutil
from typing import TYPE_CHECKING, Any

from cifar10.errors import InputError, Interrupted, TrainingFailed
from cifar10.version import __version__

if TYPE_CHECKING:
    from cifar10.api.run import Run as load
    from cifar10.api.training import train
    from cifar10.training.methods.base import TrainingMethod

__all__ = [
    "InputError",
    "Interrupted",
    "TrainingFailed",
    "TrainingMethod",
    "__version__",
    "load",
    "train",
]
# Imported on first use, because `--help` needs none of them.
_LAZY_IMPORTS = {
    "train": "api.training:train",
    "load": "api.run:Run",
    "TrainingMethod": "training.methods.base:TrainingMethod",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module 'cifar10' has no attribute {name!r}")
    return pkgutil.resolve_name(f"cifar10.{_LAZY_IMPORTS[name]}")


def __dir__() -> list[str]:
    return __all__
