"""Converts older formats to the current one as they are read. Only a resume rewrites files."""

import contextlib
import json
import logging
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cifar10 import user_code
from cifar10.config.fields import drop_foreign_keys
from cifar10.config.schema import VARIANTS
from cifar10.errors import InputError
from data_utils import DataError
from data_utils.holdout import content_ids, hold_out_by_position

log = logging.getLogger(__name__)

FORMAT_VERSION = 3

_FORMAT_1_CONVENTIONS = {
    "split_by": "position",
    "even_batches": False,
    "auto_configure": False,
    "keep_empty_classes": True,
}
_RENAMED_IN_FORMAT_3 = {
    "white": "max_pixel_value",
    "has_saved": "has_checkpoint",
    "lengthened_at": "extended_at",
    "reviewed_step": "epoch_end_step",
    "lowest_loss": "best_loss",
    "stale_epochs": "epochs_without_improvement",
    "rate_cuts": "lr_reductions",
    "log_sizes": "event_file_sizes",
}


def rename_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of run.json, or a checkpoint's counters, under their current names."""
    return {_RENAMED_IN_FORMAT_3.get(name, name): value for name, value in fields.items()}


def migrate_metadata(fields: dict[str, Any], run_dir: Path) -> dict[str, Any]:
    if (version := fields["format_version"]) > FORMAT_VERSION:
        raise InputError(
            f"{run_dir} has format version {version}, from a newer release; this one reads "
            f"up to version {FORMAT_VERSION}. Upgrade the package."
        )
    if version == 1:
        fields["settings"] = _migrate_flat_settings(fields["settings"], run_dir)
        fields["tracks_imports"] = False
    if fields.pop("began_in_format", version) == 1:
        fields["conventions"] = _FORMAT_1_CONVENTIONS
    return rename_fields(fields) | {"format_version": FORMAT_VERSION}


def _migrate_flat_settings(settings: dict[str, Any], run_dir: Path) -> dict[str, Any]:
    def rehash_code(match: re.Match) -> str:
        """From the run's copy, as each Python version unparses some code differently."""
        copy = run_dir / "own-code" / match[1]
        return user_code.format_version(f"{copy}:{match[2]}") if copy.is_file() else match[0]

    text = re.sub(r'([^"/\\]+\.py):(\w+) \(code \w+\)', rehash_code, json.dumps(settings))
    tree: dict[str, Any] = {}
    for dotted_key, value in json.loads(text).items():
        section, key = dotted_key.split(".")
        tree.setdefault(section, {})[key] = value
    sections = migrate_config(tree).items()
    return {f"{name}.{key}": value for name, section in sections for key, value in section.items()}


def migrate_config(tree: dict[str, Any]) -> dict[str, Any]:
    """Format 1 gave every optimizer and schedule all the keys, and each group inherited them."""
    parent = tree.get("optimizer", {})
    if not {"nesterov", "adamw_lr", "groups"} <= parent.keys():  # no optimizer has all these now
        return tree
    groups = []
    for group in parent["groups"]:
        values = {key: value for key, value in group.items() if value is not None}
        if values.get("name", parent["name"]) != parent["name"]:
            values = drop_foreign_keys(VARIANTS["optimizer"], parent | values)
            del values["groups"]
        groups.append(values)
    tree = tree | {"optimizer": parent | {"groups": groups}}
    sections = {name: drop_foreign_keys(classes, tree[name]) for name, classes in VARIANTS.items()}
    return tree | sections


def migrate_arrays(
    arrays: Mapping[str, np.ndarray], weight_names: Iterable[str], keys: Iterable[str]
) -> Mapping[str, np.ndarray]:
    """Format 1 keyed a checkpoint's arrays by each weight's index in `weight_names`."""
    if "weights/0" not in arrays:
        return arrays
    indices = {name: index for index, name in enumerate(weight_names)}
    migrated = {"uncertainty": arrays.get("doubts", np.zeros(0, np.float32))}
    for key in keys:
        (prefix, name), suffix = key.split("/", 1), ""
        if prefix == "slots":
            name, slot = name.rsplit("/", 1)
            suffix = "/1" if slot == "power" else "/0"
        if (old_key := f"{prefix}/{indices[name]}{suffix}") in arrays:
            migrated[key] = arrays[old_key]
    return migrated


def recover_training_ids(directory: Any) -> np.ndarray:
    """Format 1 stored no ids of its training images, but the `RunDirectory`'s data may remain."""
    config = directory.read_config()
    with contextlib.suppress(DataError):
        data = directory.load_data(config).with_test_set(by_position=True)
        if data.fingerprint == directory.read_metadata().fingerprint:
            return content_ids(hold_out_by_position(data.train, config.data.validation_size)[0])
    log.warning(
        "%s is from an older release, and its data has changed or is missing. "
        "Its training images cannot be excluded from evaluation.",
        directory.path,
    )
    return np.zeros(0, np.uint64)
