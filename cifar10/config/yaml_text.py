"""YAML without 1.1's pitfalls: 1e-3 is a float, 010 is decimal, and duplicate keys are errors."""

import re
from typing import Any

import numpy as np
import yaml

from cifar10.errors import InputError

MAX_BYTES = 1_000_000
MAX_VALUES = 10_000
MAX_DEPTH = 20
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is set twice", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    pass


def _construct_int(loader: _Loader, node: Any) -> int | str:
    if ":" in node.value:  # YAML 1.1 would read 1:30 in base sixty
        return node.value
    return int(node.value) if node.value.isdecimal() else loader.construct_yaml_int(node)


for _class in (_Loader, _Dumper):
    _class.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+.0123456789"))
_Loader.add_constructor("tag:yaml.org,2002:int", _construct_int)
for _tag in ("timestamp", "binary", "set"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)


def parse(text: str | bytes, name: str) -> Any:
    """Parse a YAML document. `name` identifies it in error messages."""
    try:
        if len(text) > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES:,} bytes")
        _check_size(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "Indent with spaces." if "\\t" in str(error.problem) else "Correct the YAML there."
        if error.problem_mark and "\xa0" in (error.problem_mark.buffer or ""):
            hint = "Replace the no-break spaces in it with ASCII spaces."
        raise InputError(f"{name}{line}: {error.problem}. {hint}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{name} is not readable text. Save it as UTF-8.") from error
    except ValueError as error:
        raise InputError(f"{name} is not a usable config: {error}.") from error


def _check_size(text: str | bytes) -> None:
    """Check the size with all aliases expanded, before any object is constructed."""
    total = np.zeros(2)  # value count, character count
    sizes: dict[str, np.ndarray] = {}
    stack: list[tuple[str, np.ndarray]] = []
    for event in yaml.parse(text, _Loader):
        size = np.array([1.0, len(getattr(event, "value", ""))])
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append((event.anchor or "", total))
            sizes[event.anchor or ""] = size * MAX_VALUES  # a recursive alias is infinite
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = stack.pop()
            sizes[anchor] = total - start
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor or ""] = size
        elif isinstance(event, yaml.AliasEvent):
            size = sizes.get(event.anchor or "", size)
        total = total + size
        if total[0] > MAX_VALUES or total[1] > MAX_BYTES or len(stack) > MAX_DEPTH:
            raise ValueError(
                f"with its aliases expanded, it has over {MAX_VALUES:,} values, "
                f"{MAX_BYTES:,} characters or {MAX_DEPTH} levels"
            )


def dump(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
