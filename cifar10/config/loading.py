"""Loads a recipe or YAML file, applies overrides, and validates the result as a Config."""

import copy
import functools
import json
import logging
import os
import typing
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pydantic
from pydantic.fields import FieldInfo

from cifar10 import user_code
from cifar10.config import yaml_text
from cifar10.config.fields import Section, drop_foreign_keys, find_nearest
from cifar10.config.identity import flatten_settings, get_default_run_dir
from cifar10.config.schema import VARIANTS, Config
from cifar10.errors import InputError
from data_utils.download import OFFICIAL

log = logging.getLogger(__name__)
_warn_once = functools.cache(log.warning)

Override = tuple[str, Any]
Tree = dict[str, Any]  # by section, then by key

_PACKAGE = Path(__file__).parent.parent
# A wheel has the recipes inside the package; a checkout has them in the repository root.
RECIPES = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
PATH_KEYS = (
    "data.path",
    "run.dir",
    "run.init_from",
    "model.weights",
    "train.method_options.teacher",
)
_OTHER_LENGTH = {"train.steps": "epochs", "train.epochs": "steps"}
_VARIANT_KEYS = [f"{section}.name" for section in VARIANTS]
_MAX_EXTENDS = 20


def list_recipes() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.yaml"))


def parse_override(text: str) -> Override:
    """Parse `key=value`. The value is YAML, except that paths are taken verbatim."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key or not value:
        raise InputError(f"{text!r} is not an override. Write key=value, as in optimizer.lr=0.1")
    if key in PATH_KEYS and value != "null":
        return key, value
    return key, yaml_text.parse(value, key)


def load_config(source: str | os.PathLike, overrides: Iterable[Override] = ()) -> Config:
    """Load a recipe or YAML file, with all defaults filled in and `run.dir` set."""
    path = locate_config(source)
    return resolve_config(*read_tree(path), overrides, path)


def resolve_config(
    tree: Tree, user_keys: set[str], overrides: Iterable[Override], path: Path
) -> Config:
    """Apply `overrides` to `tree`, which was read from `path`, and validate the result."""
    changes = list(_flatten_items(_normalize_values(list(overrides)), Path()))
    config = _validate_tree(_merge_tree(tree, changes), path)
    config._user_set_keys = frozenset(user_keys | {key for key, _ in changes})
    if config.run.dir is not None:
        return config
    # Defaults that come with another optimizer are not tagged in the directory name.
    names = [(key, value) for key, value in changes if key in _VARIANT_KEYS]
    try:
        base, variant_base = (_validate_tree(t, path) for t in (tree, _merge_tree(tree, names)))
    except InputError:  # `tree` is valid only with the overrides
        base = variant_base = Config()
    name = path.resolve().parent.name if path.stem == "config" else path.stem
    run_dir = get_default_run_dir(name, base, variant_base, config)
    return config.replace_settings("run", dir=str(run_dir))


def apply_defaults(config: Config, defaults: Mapping[str, Any]) -> Config:
    """Return `config` with `defaults` applied to the keys that the user has not set."""
    has_length = any(map(config.is_user_set, _OTHER_LENGTH))
    changes = [
        (key, value)
        for key, value in defaults.items()
        if not config.is_user_set(key) and not (key in _OTHER_LENGTH and has_length)
    ]
    # Reapply the user's optimizer settings, which a change of optimizer.name would discard.
    current = flatten_settings(config).items()
    changes += [(k, v) for k, v in current if config.is_user_set(k) and k.startswith("optimizer.")]
    tree = _merge_tree(config.model_dump(mode="json"), changes)
    result = _validate_tree(tree, Path("the recipe"))
    result._user_set_keys = config._user_set_keys
    return result


def _merge_tree(base: Tree, changes: list[Override]) -> Tree:
    tree = copy.deepcopy(base)
    for key, name in changes:
        inherited = tree.get(section := key.partition(".")[0])
        if key in _VARIANT_KEYS and isinstance(inherited, dict):
            is_changed = name != inherited.get("name", next(iter(VARIANTS[section])))
            # Warmup carries over between schedules; a learning rate is specific to its optimizer.
            is_reset = is_changed and section == "optimizer"
            kept = {k: v for k, v in inherited.items() if not is_reset or k == "clip_norm"}
            tree[section] = drop_foreign_keys(VARIANTS[section], kept | {"name": name})
    for key, value in changes:
        _set_key(tree, key, value)
    return tree


def _normalize_values(overrides: list[Override]) -> list[Override]:
    """Convert paths, tuples and NumPy values from Python callers to YAML-compatible types."""

    def convert_value(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        raise InputError(f"{value!r} is not a valid config value. For code, use file.py:function.")

    return json.loads(json.dumps(overrides, default=convert_value))


def locate_config(source: str | os.PathLike, base_dir: Path = Path()) -> Path:
    source = os.fspath(source)
    path = base_dir / os.path.expanduser(source)
    for candidate in (path, path / "config.yaml"):
        if os.path.isfile(candidate):
            return candidate
    if (name := source.removesuffix(".yaml")) in list_recipes():
        return RECIPES / f"{name}.yaml"
    raise InputError(
        f"{path} is not a config file, a run directory or a recipe. Did you mean "
        f"{find_nearest(source, list_recipes())}? The recipes: {', '.join(list_recipes())}."
    )


def read_tree(path: Path, children: tuple[Path, ...] = ()) -> tuple[Tree, set[str]]:
    """Return the settings of `path` and the files it extends, and the keys set outside recipes."""
    if path.resolve() in children or len(children) > _MAX_EXTENDS:
        raise InputError(f"{path} extends itself, or over {_MAX_EXTENDS} files. Correct `extends`.")
    with open(path, "rb") as file:
        document = yaml_text.parse(file.read(yaml_text.MAX_BYTES + 1), str(path))
    if not isinstance(document, dict) or not isinstance(document.get("extends", ""), str):
        raise InputError(f"{path} must contain `key: value` lines, such as `extends: quick`.")
    parent = document.pop("extends", None)
    chain = (*children, path.resolve())
    parent_path = locate_config(parent, path.parent) if parent else None
    tree, user_keys = read_tree(parent_path, chain) if parent_path else ({}, set())
    changes = list(_flatten_items(document.items(), path.parent))
    for key, count in Counter(key for key, _ in changes).items():
        if count > 1:
            raise InputError(f"{path}: {key} is set twice. Keep one.")
    if path.resolve().parent != RECIPES.resolve():
        user_keys |= {key for key, _ in changes}
    return _merge_tree(tree, changes), user_keys


def _flatten_items(
    items: Iterable[Override], base_dir: Path, prefix: str = ""
) -> Iterator[Override]:
    """Flatten nested settings to dotted keys, resolving relative paths against `base_dir`."""
    for name, value in items:
        key = f"{prefix}{name}"
        if isinstance(value, dict) and value:
            yield from _flatten_items(value.items(), base_dir, f"{key}.")
        elif key in PATH_KEYS and value and isinstance(value, str):
            is_name = key == "data.path" and (
                value == "demo" or (value in OFFICIAL and not (base_dir / value).exists())
            )
            keep_relative = key == "run.dir"  # outputs are relative to the working directory
            path = os.path.expanduser(value)
            yield key, path if is_name or keep_relative else _resolve_path(value, base_dir)
        elif value not in (None, {}) or key not in Config.model_fields or key == "published":
            yield key, map_references(value, lambda name: _resolve_path(name, base_dir))


def _resolve_path(path: str, base_dir: Path) -> str:
    return os.path.abspath(base_dir / os.path.expanduser(path))


def map_references(value: Any, transform: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [map_references(item, transform) for item in value]
    if isinstance(value, dict):
        return dict(map_references(list(item), transform) for item in value.items())
    return transform(value) if user_code.is_reference(value) else value


def _set_key(tree: Tree, key: str, value: Any) -> None:
    *parents, last = key.split(".")
    node: Any = tree
    try:
        for part in parents:
            if isinstance(node, dict) and node.get(part) is None:
                node[part] = {}
            node = node[int(part) if isinstance(node, list) else part]
        node[int(last) if isinstance(node, list) else last] = value
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(f"{key} is not a setting, nor an item of a list that is set.") from error
    if key in _OTHER_LENGTH and value is not None:
        node[_OTHER_LENGTH[key]] = None


def _validate_tree(tree: Tree, path: Path) -> Config:
    for section, variants in VARIANTS.items():
        if isinstance(values := tree.get(section), dict):
            tree = tree | {section: drop_foreign_keys(variants, values)}
            for key in sorted(values.keys() - tree[section].keys()):
                _warn_once(f"{section}.{key} is not used by this {section}, and is ignored.")
    try:
        return Config.model_validate(tree)
    except pydantic.ValidationError as error:
        details = "\n".join(f"  {_format_error(problem)}" for problem in error.errors()[:10])
        raise InputError(f"Invalid settings in {path.name} or its overrides:\n{details}") from error


def _format_error(problem: Mapping[str, Any]) -> str:
    key, value = ".".join(map(str, problem["loc"])), problem["input"]
    if problem["type"] == "extra_forbidden":
        while isinstance(value, dict) and value:
            inner, value = next(iter(value.items()))
            key += f".{inner}"
        known = [name for name, *_ in list_documented_fields()]
        same_suffix = [name for name in known if name.split(".")[-1] == key.split(".")[-1].lower()]
        return f"{key} is not a setting. Did you mean {find_nearest(key, same_suffix or known)}?"
    hint = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "model_type":
        hint = f"it is a section; set one of its keys, as in {key}.KEY=value"
    if not key:
        return hint
    value_text = "" if isinstance(value, dict | list) else f" is {str(value)[:80]!r}"
    return f"{key}{' is empty' if value is None else value_text}: {hint}"


def list_documented_fields(
    section: type[Section] = Config, prefix: str = "", variant: str = ""
) -> Iterator[tuple[str, FieldInfo, str]]:
    """Yield (dotted key, field, variant name) for every setting. N stands for a list index."""
    for name, field in section.model_fields.items():
        if section is Config and name in VARIANTS:
            for variant_name, settings in VARIANTS[name].items():
                yield from list_documented_fields(settings, f"{name}.", variant_name)
            continue
        options = (field.annotation, *typing.get_args(field.annotation))
        inner = next((k for k in options if k in Section.__subclasses__()), None)
        is_list = typing.get_origin(field.annotation) is list
        if inner is None or is_list:
            yield f"{prefix}{name}", field, variant
        if inner is not None:
            separator = ".N." if is_list else "."
            yield from list_documented_fields(inner, f"{prefix}{name}{separator}", variant)
