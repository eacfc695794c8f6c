"""run.json, which marks a run directory and identifies its run."""

import json
from pathlib import Path
from typing import Any, Literal

import pydantic

from cifar10.errors import InputError
from cifar10.runs.migration import FORMAT_VERSION, migrate_metadata
from data_utils.images import WHITE_16


class Conventions(pydantic.BaseModel, frozen=True, defer_build=True):
    """Behavior that no setting controls, and that a run keeps from the release that started it."""

    split_by: Literal["content", "position"] = "content"  # how held-out images are selected
    even_batches: bool = True  # whether an epoch's last two batches are evened out
    auto_configure: bool = True
    keep_empty_classes: bool = False  # such as an empty directory, or an unused label 0


class RunMetadata(pydantic.BaseModel, defer_build=True):
    format_version: int = FORMAT_VERSION
    conventions: Conventions = pydantic.Field(default_factory=Conventions)
    settings: dict[str, Any]
    auto_config: list[dict[str, Any]] = []  # the key, value and reason of each decision
    total_steps: int
    fingerprint: str
    data_source: str
    class_names: list[str]
    pretrained: dict[str, str] | None = None  # the source and hash of the initial weights
    max_pixel_value: int = WHITE_16  # of 16-bit files
    tracks_imports: bool = True  # whether `settings` covers the modules that custom code imports
    has_checkpoint: bool = False
    extended_at: list[int] = []  # the steps at which `total_steps` was raised


def read_metadata(run_dir: Path) -> RunMetadata:
    if not (path := run_dir / "run.json").exists():
        raise InputError(f"{run_dir} is not a run directory: it has no run.json.")
    fields = read_json(path, "Restore it from a backup.")
    try:
        return RunMetadata.model_validate(migrate_metadata(fields, run_dir))
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is corrupt, or not a run's. Choose another directory.") from error


def read_json(path: Path, hint: str) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is corrupt ({error}). {hint}") from error
