"""The settings that identify a run, and the run directory name derived from them."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cifar10 import user_code
from cifar10.config.schema import VARIANTS, Config

LENGTH_KEYS = ("train.steps", "train.epochs")
IMPORTED_CODE_KEY = "imported code"
# The data is identified by its fingerprint instead of its path.
_MUTABLE_PREFIXES = (
    "log.",
    "checkpoint.",
    "evaluate.",
    "published.",
    "run.dir",
    "data.path",
    "train.devices",
    "train.fit_to_data",  # its effects are recorded in other settings
    "run.wait_seconds",
)
_MAX_NAME_LENGTH = 100


def flatten_settings(config: Config) -> dict[str, Any]:
    sections = config.model_dump(mode="json").items()
    return {f"{name}.{k}": v for name, section in sections for k, v in (section or {}).items()}


def list_code_references(config: Config) -> list[str]:
    functions = (item.get("Lambda", {}).get("function") for item in config.data.transforms)
    names = (config.model.name, config.train.loss, config.train.method, *functions)
    return list(filter(user_code.is_reference, (*names, *_list_observers(config))))


def list_training_code(config: Config) -> list[str]:
    return [name for name in list_code_references(config) if name not in _list_observers(config)]


def _list_observers(config: Config) -> list[str]:
    return [*config.evaluate.metrics, *config.log.callbacks]


def get_training_settings(config: Config) -> dict[str, Any]:
    """Return the settings that affect the result, with user code identified by hash, not path."""
    text = json.dumps(flatten_settings(config))
    for reference in list_code_references(config):
        text = text.replace(json.dumps(reference), json.dumps(user_code.format_version(reference)))
    settings = {k: v for k, v in json.loads(text).items() if not k.startswith(_MUTABLE_PREFIXES)}
    training = list_training_code(config)
    imported = sorted({v for r in training for v in user_code.format_imported_versions(r)})
    return settings | ({IMPORTED_CODE_KEY: imported} if imported else {})


def find_differing_keys(*settings: dict[str, Any]) -> list[str]:
    keys = dict.fromkeys(key for config in settings for key in config)
    return [key for key in keys if any(s.get(key) != settings[0].get(key) for s in settings)]


def diff_settings(*settings: dict[str, Any]) -> dict[str, list[str]]:
    """Return every config's value for each differing key, down to individual list items."""
    leaves = [dict(flatten_value(config)) for config in settings]
    keys = find_differing_keys(*leaves)
    return {key: [format_value(s[key]) if key in s else "-" for s in leaves] for key in keys}


def flatten_value(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict) and value:
        for name, child in value.items():
            yield from flatten_value(child, f"{key}.{name}" if key else name)
    else:
        yield key, value


def format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def get_default_run_dir(name: str, base: Config, variant_base: Config, config: Config) -> Path:
    """Return runs/NAME plus a tag for each training setting that differs from `base`."""
    settings, defaults = flatten_settings(config), flatten_settings(variant_base)
    defaults |= {f"{section}.name": getattr(base, section).name for section in VARIANTS}
    changed = [
        key
        for key in find_differing_keys(defaults, settings)
        if affects_directory_name(key) and not (key in LENGTH_KEYS and settings[key] is None)
    ]
    tags = (tag for key in changed for tag in _list_tags(key, defaults.get(key), settings.get(key)))
    return Path("runs", join_directory_name([name, *tags]))


def affects_directory_name(key: str) -> bool:
    if key in ("model.pixel_range", "model.input_shape", "model.labels"):
        return False  # already part of a model object's name
    return key in ("data.path", "train.fit_to_data") or not key.startswith(_MUTABLE_PREFIXES)


def _list_tags(key: str, default: Any, value: Any) -> list[str]:
    """A tag for each changed leaf of a nested setting; or one tag, if its structure has changed."""
    old, new = (dict(flatten_value(side, key)) for side in (default, value))
    has_only_new_keys = isinstance(value, dict) and value and old.keys() - {key} <= new.keys()
    if has_only_new_keys or old.keys() == new.keys():
        return [format_tag(k, v) for k, v in new.items() if k not in old or old[k] != v]
    are_lists = isinstance(value, list) and isinstance(default, list)
    return [format_tag(key, value, [x for x in value if x not in default] if are_lists else None)]


def format_tag(key: str, value: Any, excerpt: Any = None) -> str:
    """Format a setting for a directory name: verbatim if simple, else an excerpt and a hash."""
    # Paths are made relative, so that the project directory can be moved.
    text = format_value(value).replace(os.path.join(os.getcwd(), ""), "")
    if re.fullmatch(r"\[[\d., ]*\]", text):
        text = text[1:-1].replace(", ", "+") or "none"
    if re.fullmatch(r"[\w.+-]{1,24}", text):
        return f"{key}={text}"
    if isinstance(value, str):
        return f"{key}={re.sub(r'[^\w.-]', '_', Path(text).name)[:24]}~{_hash_text(text)}"
    words = re.findall(r"[\w.]+", re.sub(r'"[^"]*[/\\\\]', "", format_value(excerpt or value)))
    return f"{key}={'_'.join(w for w in words if w != 'null')[:32]}~{_hash_text(text)}"


def join_directory_name(parts: list[str]) -> str:
    """A name that is too long loses its keys' sections, then its longest tags, and gets a hash."""
    if len(full_name := "-".join(parts)) <= _MAX_NAME_LENGTH:
        return full_name
    name = parts[0][:60]
    tags = [re.sub(r"^[a-z]+\.(options\.|method_options\.)?", "", tag) for tag in parts[1:]]
    suffix = f"~{_hash_text(full_name)}"
    while len("-".join([name, *tags]) + suffix) > _MAX_NAME_LENGTH:
        tags.remove(max(tags, key=lambda tag: len(tag.partition("=")[2])))
    return "-".join([name, *tags]) + suffix


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]
