"""Turns Ctrl-C and similar signals into a request that the loop answers between two steps."""

import signal
import threading
from types import FrameType
from typing import Any, Self

import numpy as np

from cifar10.runtime.cluster import Cluster

# SIGBREAK is Ctrl-Break on Windows.
_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]


class StopRequested(Exception):
    """A signal has arrived, and no step is in flight."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


class SignalHandler:
    """Inside the `with` block, it records the first signal instead of acting on it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._signal_number, self._all_will_stop = cluster, 0, False
        self._previous_handlers: dict[int, Any] = {}

    def vote_to_wait(self, vote: bool) -> bool:
        """Whether any worker votes so or has had a signal. Each calls this once a step."""
        votes = self._cluster.all_reduce(np.array([vote, self._signal_number], np.float32))
        self._all_will_stop = bool(votes[1])
        return bool(votes.any())

    def raise_if_agreed(self) -> None:
        if self._all_will_stop:
            raise StopRequested(self._signal_number or signal.SIGTERM)  # or it was another worker's

    def poll(self) -> None:
        """For long operations to call periodically. A cluster may stop only after a vote."""
        if self._signal_number and self._cluster.size == 1:
            raise StopRequested(self._signal_number)

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other may set handlers
            for number in _SIGNALS:
                handler = signal.getsignal(number)
                under_nohup = number.name == "SIGHUP" and handler is signal.SIG_IGN
                if handler is not None and not under_nohup:  # None could not be restored
                    self._previous_handlers[number] = signal.signal(number, self._handle_signal)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def _handle_signal(self, number: int, frame: FrameType | None) -> None:
        if not self._signal_number:
            self._signal_number = number
        elif number == signal.SIGINT and callable(handler := self._previous_handlers[number]):
            handler(number, frame)  # a second Ctrl-C does not wait
