"""Reads TF_CONFIG, and waits for all workers with a timeout, which TensorFlow's start-up lacks."""

import contextlib
import json
import os
import socket
import time
from typing import NamedTuple

from cifar10.errors import InputError, TrainingFailed


class Topology(NamedTuple):
    addresses: tuple[str, ...] = ("",)  # the chief's first
    rank: int = 0


def read_topology() -> Topology:
    try:
        tf_config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        if not (jobs := tf_config.get("cluster")):
            return Topology()
        task_type, index = tf_config["task"]["type"], int(tf_config["task"]["index"])
        if not 0 <= index < len(jobs[task_type]) or not set(jobs) <= {"chief", "worker"}:
            raise ValueError("the task must be a chief or a worker of the cluster")
        addresses = (*jobs.get("chief", ()), *jobs.get("worker", ()))
        list(map(_parse_address, addresses))
        return Topology(addresses, addresses.index(jobs[task_type][index]))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"TF_CONFIG cannot be used ({error!r}). Unset it, or write it as "
            '{"cluster": {"worker": ["host:port", ...]}, "task": {"type": "worker", "index": 0}}'
        ) from error


def _parse_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def wait_for_workers(topology: Topology, timeout_seconds: float) -> None:
    """All workers connect to the chief's address, before TensorFlow binds it."""
    wait = _connect_to_chief if topology.rank else _accept_workers
    if missing := wait(topology, timeout_seconds):
        raise TrainingFailed(
            f"No response from {missing} in {timeout_seconds:g} s. Start the same command on every "
            "worker of TF_CONFIG, and check that one's output. run.wait_seconds sets the timeout."
        )


def _accept_workers(topology: Topology, timeout_seconds: float) -> str:
    """Returns the missing workers' addresses, and sends them to the others."""
    (address, *workers), deadline = topology.addresses, time.monotonic() + timeout_seconds
    pending, endpoint, connections = set(workers), _parse_address(address), []
    with contextlib.ExitStack() as stack:
        try:
            family = socket.AF_INET6 if ":" in endpoint[0] else socket.AF_INET
            server = stack.enter_context(socket.create_server(endpoint, family=family))
        except OSError as error:
            raise InputError(f"TF_CONFIG: cannot listen at {address} ({error}).") from error
        while pending and (remaining := deadline - time.monotonic()) > 0:
            server.settimeout(remaining)
            with contextlib.suppress(OSError):
                connections.append(stack.enter_context(server.accept()[0]))
                connections[-1].settimeout(5)
                pending.discard(connections[-1].recv(1024).decode(errors="replace"))
        missing = ", ".join(sorted(pending))
        for connection in connections:
            with contextlib.suppress(OSError):
                connection.sendall(f"{missing}\n".encode())
    return missing


def _connect_to_chief(topology: Topology, timeout_seconds: float) -> str:
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        with (
            contextlib.suppress(OSError),
            socket.create_connection(_parse_address(topology.addresses[0]), 5) as connection,
        ):
            connection.sendall(topology.addresses[topology.rank].encode())
            connection.settimeout(timeout_seconds + 5)
            with connection.makefile(errors="replace") as responses:
                if response := responses.readline(2**16):
                    return response.strip()
        time.sleep(0.2)
    return f"the chief at {topology.addresses[0]}"
