"""Temporary overrides of instance attributes, such as a layer's `call`."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def override_attribute(target: object, name: str, value: object) -> Iterator[None]:
    """Set an instance attribute. On exit, restore it, or delete it if `target` had none."""
    was_set, previous = name in vars(target), vars(target).get(name)
    setattr(target, name, value)
    try:
        yield
    finally:
        if was_set:
            setattr(target, name, previous)
        else:
            delattr(target, name)
