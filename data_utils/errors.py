"""The error for bad data, and the way a library's own errors become it."""

import contextlib
from collections.abc import Iterator


class DataError(ValueError):
    """Data that cannot be used. The message names the file and the cure."""


@contextlib.contextmanager
def reading(name: object, kind: str, cure: str = "Get a fresh copy.") -> Iterator[None]:
    """Name the file in whatever a parser raises: on damaged input that can be any exception."""
    try:
        yield
    except DataError, MemoryError:
        raise
    except Exception as error:
        raise DataError(f"{name} cannot be read as {kind} ({error}). {cure}") from error
