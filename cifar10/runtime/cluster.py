"""The processes of a run. Every worker calls each method, in the same order."""

import base64
import contextlib
import io
import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cifar10.config import Config
from cifar10.errors import InputError
from cifar10.runtime import hardware
from cifar10.runtime.rendezvous import Topology, read_topology, wait_for_workers
from data_utils import DataError


class Cluster:
    """A single process, which is its own chief."""

    size, is_chief = 1, True

    def all_reduce(self, value: np.ndarray) -> np.ndarray:
        """The sum over all workers."""
        return value

    def broadcast[T](self, compute: Callable[[], T]) -> T:
        """Call `compute` on the chief only. It returns JSON values, with any arrays among them."""
        return compute()

    @contextlib.contextmanager
    def share_errors(self) -> Iterator[None]:
        """If any worker rejects its input within the block, all raise."""
        yield


class _RemoteInputError(InputError):
    """Raised by another worker, which has already informed all."""


class MultiWorkerCluster(Cluster):
    def __init__(self, topology: Topology, config: Config) -> None:
        wait_for_workers(topology, config.run.wait_seconds)
        hardware.load_tensorflow()
        from cifar10.runtime.devices import get_runtime

        self.size, self.is_chief = len(topology.addresses), topology.rank == 0
        self._topology, self._runtime = topology, get_runtime(config.train)

    def all_reduce(self, value: np.ndarray) -> np.ndarray:
        return self._runtime.all_reduce_array(value) if value.size else value  # or it segfaults

    def broadcast[T](self, compute: Callable[[], T]) -> T:
        text = json.dumps(compute(), default=_encode_array) if self.is_chief else ""
        return json.loads(self._all_gather(text)[0], object_hook=_decode_array)

    @contextlib.contextmanager
    def share_errors(self) -> Iterator[None]:
        try:
            yield
        except (InputError, DataError, OSError) as error:
            if not isinstance(error, _RemoteInputError):
                self._all_gather(str(error), is_error=True)  # pairs with the others' next call
            raise
        self._all_gather("")

    def _all_gather(self, text: str, is_error: bool = False) -> list[str]:
        payload, rank = text.encode(errors="replace"), self._topology.rank
        header = np.zeros((2, self.size), np.int64)
        header[:, rank] = len(payload), is_error
        lengths, failures = self.all_reduce(header)
        offsets = np.cumsum([0, *lengths])
        buffer = np.zeros(-(-offsets[-1] // 8) * 8, np.uint8)
        buffer[offsets[rank] : offsets[rank + 1]] = np.frombuffer(payload, np.uint8)
        parts = np.split(self.all_reduce(buffer.view(np.int64)).view(np.uint8), offsets[1:])
        texts = [part.tobytes().decode() for part in parts[:-1]]
        if failures.any() and not is_error:
            address, message = self._topology.addresses[failures.argmax()], texts[failures.argmax()]
            raise _RemoteInputError(f"The worker at {address} cannot continue: {message}")
        return texts


def _encode_array(array: np.ndarray) -> dict[str, str]:
    np.save(file := io.BytesIO(), array, allow_pickle=False)
    return {"npy": base64.b64encode(file.getbuffer()).decode()}


def _decode_array(fields: dict[str, Any]) -> Any:
    return np.load(io.BytesIO(base64.b64decode(fields["npy"]))) if "npy" in fields else fields


def connect_cluster(config: Config) -> Cluster:
    topology = read_topology()
    return MultiWorkerCluster(topology, config) if len(topology.addresses) > 1 else Cluster()
