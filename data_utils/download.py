"""Locates the official CIFAR-10 or CIFAR-100: a local copy if there is one, else a download."""

import hashlib
import logging
import os
import time
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from data_utils.errors import DataError
from data_utils.files import cache_folder, writable_cache

log = logging.getLogger(__name__)

_KERAS_URL = "https://storage.googleapis.com/tensorflow/tf-keras-datasets"
_TORONTO_URL = "https://www.cs.toronto.edu/~kriz"


class DatasetSource(NamedTuple):
    title: str
    directories: tuple[str, ...]  # directory names of the extracted archives
    archives: dict[str, str]  # file name to SHA-256
    urls: tuple[str, ...]


OFFICIAL = {
    "cifar10": DatasetSource(
        "CIFAR-10",
        ("cifar-10-batches-bin", "cifar-10-batches-py"),
        {
            "cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",  # noqa: E501
            "cifar-10-python.tar.gz": "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",  # noqa: E501
        },
        (f"{_KERAS_URL}/cifar-10-python.tar.gz", f"{_TORONTO_URL}/cifar-10-binary.tar.gz"),
    ),
    "cifar100": DatasetSource(
        "CIFAR-100",
        ("cifar-100-binary", "cifar-100-python"),
        {
            "cifar-100-binary.tar.gz": "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",  # noqa: E501
            "cifar-100-python.tar.gz": "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7",  # noqa: E501
        },
        (f"{_KERAS_URL}/cifar-100-python.tar.gz", f"{_TORONTO_URL}/cifar-100-binary.tar.gz"),
    ),
}
TIMEOUT_SECONDS = 20  # without receiving a byte
INITIAL_BACKOFF_SECONDS = 0.5
_MAX_ATTEMPTS = 4  # consecutive attempts without progress, per host
MIN_BYTES_PER_SECOND = 250_000  # at this rate the download takes 11 minutes
RATE_WINDOW_SECONDS = 10


class _SlowHostError(Exception):
    def __init__(self, bytes_per_second: float) -> None:
        self.bytes_per_second = bytes_per_second


class _RateMonitor:
    """Raises `_SlowHostError` when a window's mean rate is below `min_bytes_per_second`."""

    def __init__(self, min_bytes_per_second: float) -> None:
        self._min_bytes_per_second = min_bytes_per_second
        self._window_start, self._byte_count = time.monotonic(), 0

    def add_bytes(self, byte_count: int) -> None:
        self._byte_count += byte_count
        if (seconds := time.monotonic() - self._window_start) >= RATE_WINDOW_SECONDS:
            if self._byte_count / seconds < self._min_bytes_per_second:
                raise _SlowHostError(self._byte_count / seconds)
            self._window_start, self._byte_count = time.monotonic(), 0


def find_official(name: str = "cifar10") -> Path:
    """Return $<NAME>_DATA; else a copy from Keras, torchvision or our cache; else a download."""
    source, variable = OFFICIAL[name], f"{name.upper()}_DATA"
    if configured := os.environ.get(variable):
        if not os.path.exists(path := os.path.expanduser(configured)):
            raise DataError(
                f"{variable} is {configured}, which does not exist. Correct or unset it."
            )
        return Path(path)
    if local_path := _find_local_copy(source):
        return local_path
    from filelock import FileLock

    with FileLock(writable_cache() / ".download.lock"):  # another process may be fetching it
        return _find_local_copy(source) or _download_dataset(
            source, os.environ.get(f"{name.upper()}_URL")
        )


def _find_local_copy(source: DatasetSource) -> Path | None:
    keras_dir = Path(os.path.expanduser(os.environ.get("KERAS_HOME") or "~/.keras"), "datasets")
    roots = [
        cache_folder(),
        Path("data"),
        Path(),
        keras_dir / f"{source.directories[1]}-target",
        keras_dir,
    ]
    candidates = (root / name for name in (*source.directories, *source.archives) for root in roots)
    return next((path for path in candidates if os.path.exists(path)), None)


def _download_dataset(source: DatasetSource, mirror: str | None) -> Path:
    """Try each host in turn. If none is fast, resume on the slow ones, fastest first."""
    urls, failures = [mirror] if mirror else list(source.urls), []
    slow_rates: dict[str, float] = {}
    while urls or slow_rates:
        if urls:
            url, min_rate = urls.pop(0), MIN_BYTES_PER_SECOND
        else:
            url, min_rate = max(slow_rates, key=slow_rates.__getitem__), 0
            del slow_rates[url]
        log.info("Downloading %s (170 MB) from %s", source.title, url)
        try:
            return _fetch_archive(url, source.archives, _RateMonitor(min_rate).add_bytes)
        except _SlowHostError as error:
            slow_rates[url] = error.bytes_per_second
            log.info("That host serves only %.0f kB/s.", error.bytes_per_second / 1000)
        except OSError as error:
            failures.append(f"  {url}: {_describe_error(error)}\n")
    raise DataError(
        f"{source.title} is not on this machine, and the download failed:\n{''.join(failures)}"
        f"Run the command again to resume it. Or fetch the file yourself and put it in "
        f"{cache_folder()}, or pass its path as data.path=...\n"
        "The demo recipe needs no download: cifar10 train demo"
    )


def _describe_error(error: OSError) -> str:
    import requests

    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "connection failed or timed out"
    return str(error)


def _fetch_archive(url: str, archives: dict[str, str], on_bytes: Callable[[int], None]) -> Path:
    """Download and verify `url`, retrying for as long as the attempts make progress."""
    import requests
    import tenacity

    partial_path = writable_cache() / f".{hashlib.sha256(url.encode()).hexdigest()[:16]}.partial"
    partial_path.touch()
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(requests.RequestException),
        wait=tenacity.wait_exponential(INITIAL_BACKOFF_SECONDS),
        stop=tenacity.stop_after_attempt(_MAX_ATTEMPTS),
        reraise=True,
    )

    def attempt_download() -> bool:
        """Return whether the file is complete. Raises only if this attempt made no progress."""
        previous_size = partial_path.stat().st_size
        try:
            _resume_download(url, partial_path, on_bytes)
        except requests.RequestException:
            if partial_path.stat().st_size <= previous_size:
                raise
            return False
        return True

    while not retrying(attempt_download):
        pass
    with open(partial_path, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    for name, expected in archives.items():
        if digest == expected:
            return partial_path.replace(partial_path.with_name(name))
    partial_path.unlink()
    raise OSError("SHA-256 checksum mismatch")


def _resume_download(url: str, partial_path: Path, on_bytes: Callable[[int], None]) -> None:
    import requests
    from tqdm import tqdm

    offset = partial_path.stat().st_size
    headers = {"Range": f"bytes={offset}-", "Accept-Encoding": "identity"}
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # the file is already complete
        response.raise_for_status()
        # A host that ignores Range restarts at byte 0. Overwriting in place loses no progress.
        start = offset if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0
        total = start + int(response.headers.get("Content-Length", 0))
        with (
            open(partial_path, "r+b") as file,
            tqdm(total=total, initial=start, unit="B", unit_scale=True, disable=None) as bar,
        ):
            file.seek(start)
            for chunk in response.iter_content(2**16):
                bar.update(file.write(chunk))
                on_bytes(len(chunk))
            file.truncate()
