"""Reads the pickles of CIFAR-10 without letting them call anything.

The few NumPy names that such a file uses are answered by stand-ins, which only hold bytes.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from data_utils.errors import reading


class _NumberType:
    def __init__(self, code: str | bytes, *_: object) -> None:
        self.dtype = np.dtype(_text(code))
        if self.dtype.kind not in "iuf":
            raise ValueError(f"it holds an array of {self.dtype}, not of numbers")

    def __setstate__(self, state: tuple) -> None:
        self.dtype = self.dtype.newbyteorder(_text(state[1]))


class _Array:
    def __init__(self, *_: object) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: tuple) -> None:
        _, shape, number_type, is_fortran, raw = state
        self.values = _from_buffer(raw, number_type, shape, "F" if is_fortran else "C")


def _from_buffer(raw: bytes, number_type: _NumberType, shape: tuple, order: Any) -> np.ndarray:
    return np.frombuffer(raw, number_type.dtype).reshape(shape, order=order)


def _text(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "numpy.dtype": _NumberType,
            "numpy.ndarray": _Array,
            "numpy._reconstruct": _Array,
            "numpy._frombuffer": lambda *parts: _from_buffer(*parts),
            "numpy.scalar": lambda number_type, raw: _from_buffer(raw, number_type, (), "C").item(),
            "_codecs.encode": lambda text, _: text.encode("latin-1"),
        }
        if (key := f"{module.partition('.')[0]}.{name}") not in allowed:
            raise ValueError(f"it asks to run {module}.{name}, which a data file may not do")
        return allowed[key]


def read_fields(path: Path) -> dict[str, Any]:
    """A pickled dictionary, with text keys."""
    with reading(path, "a CIFAR pickle"), open(path, "rb") as file:
        try:
            fields = _Unpickler(file, encoding="bytes").load()
        except MemoryError as error:  # a damaged length, as no batch is that large
            raise ValueError("it claims more bytes than fit in memory") from error
        fields = {_text(k): v.values if isinstance(v, _Array) else v for k, v in fields.items()}
        for key in [key for key in fields if str(key).endswith("label_names")]:
            fields[key] = [str(_text(name)) for name in fields[key]]
    return fields
