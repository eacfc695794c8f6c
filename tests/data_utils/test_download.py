import contextlib
import hashlib
import http.server
import shutil
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from helpers import create_image_set, run_cli

import data_utils
from data_utils import download

CHUNK_SIZE = 2**16


class FaultInjectingHandler(http.server.BaseHTTPRequestHandler):
    """Applies the next of `server.faults` (a name or an HTTP status) to each request, if any."""

    def do_GET(self):
        fault = self.server.faults.pop(0) if self.server.faults else "none"
        start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        self.server.requests.append((self.path, start))
        if isinstance(fault, int):
            return self.send_error(fault)
        if start >= len(self.server.content):
            return self.send_error(416)
        body = self.server.content if "ignore_range" in fault else self.server.content[start:]
        self.send_response(200 if "ignore_range" in fault else 206)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if "truncate" in fault or fault == "stall":
            body = body[:CHUNK_SIZE]
        if delay := self.server.delays.get(self.path):
            with contextlib.suppress(ConnectionError):
                for offset in range(0, len(body), CHUNK_SIZE):
                    time.sleep(delay)
                    self.wfile.write(body[offset : offset + CHUNK_SIZE])
            return
        self.wfile.write(body[::-1] if fault == "corrupt" else body)
        time.sleep(0.6 * (fault == "stall"))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    data_utils.save(create_image_set(train=200), "source/cifar-10-batches-bin", "cifar-binary")
    content = Path(shutil.make_archive("set", "gztar", "source")).read_bytes()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), FaultInjectingHandler) as server:
        server.content, server.faults, server.requests, server.delays = content, [], [], {}
        urls = [f"http://127.0.0.1:{server.server_port}/{name}" for name in ("first", "mirror")]
        monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.3)
        digest = hashlib.sha256(content).hexdigest()
        for name, source in download.OFFICIAL.items():
            archives = {next(iter(source.archives)): digest}
            local_source = source._replace(urls=urls, archives=archives)
            monkeypatch.setitem(download.OFFICIAL, name, local_source)
            monkeypatch.delenv(f"{name.upper()}_URL")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def assert_dataset_loads():
    assert data_utils.load().fingerprint == create_image_set(train=200).fingerprint


@pytest.fixture
def strict_rate_limit(server, monkeypatch):
    """Put any delayed host below MIN_BYTES_PER_SECOND, measured within a few chunks."""
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 20)
    monkeypatch.setattr(download, "RATE_WINDOW_SECONDS", 0.25)
    monkeypatch.setattr(download, "MIN_BYTES_PER_SECOND", 100 * CHUNK_SIZE)


def test_archive_is_downloaded_once(server):
    assert_dataset_loads()
    assert_dataset_loads()
    assert server.requests == [("/first", 0)]


def test_download_resumes_after_repeated_failures(server):
    server.faults = [
        503,
        "truncate",
        "stall",
        503,
        503,
        503,
        "truncate",
        "truncate",
        "truncate",
        "truncate",
    ]
    assert_dataset_loads()
    assert server.requests == [
        ("/first", n * CHUNK_SIZE) for n in (0, 0, 1, 2, 2, 2, 2, 3, 4, 5, 6)
    ]


def test_download_succeeds_without_range_support(server):
    server.faults = ["truncate", "truncate", "ignore_range+truncate", "ignore_range"]
    assert_dataset_loads()
    assert len(server.requests) == 4


@pytest.mark.parametrize("faults", [[503] * 4, ["corrupt"], ["ignore_range+truncate"] * 5])
def test_download_falls_back_to_mirror(server, faults):
    server.faults = list(faults)
    assert_dataset_loads()
    assert server.requests[len(faults) :] == [("/mirror", 0)]


def test_keras_mirror_is_tried_first():
    for source in download.OFFICIAL.values():
        hosts = [urlsplit(url).hostname for url in source.urls]
        assert hosts == ["storage.googleapis.com", "www.cs.toronto.edu"]


def test_slow_host_is_abandoned(server, strict_rate_limit):
    server.delays = {"/first": 0.1}
    assert_dataset_loads()
    assert server.requests[:2] == [("/first", 0), ("/mirror", 0)]
    assert all(path == "/mirror" for path, _ in server.requests[2:])


def test_fastest_host_is_resumed_if_all_are_slow(server, strict_rate_limit):
    server.delays = {"/first": 0.06, "/mirror": 1}
    assert_dataset_loads()
    assert [path for path, _ in server.requests] == ["/first", "/mirror", "/first"]
    assert server.requests[-1][1] > 0


def test_next_call_resumes_partial_file(server):
    server.faults = ["truncate", *[503] * 8]
    with pytest.raises(data_utils.DataError, match="first: 503.*\n.*mirror: 503"):
        data_utils.load()
    assert_dataset_loads()
    assert server.requests[-1] == ("/first", CHUNK_SIZE)


def test_checksum_mismatch_removes_partial_file(server):
    server.faults = ["corrupt"] * 2
    with pytest.raises(data_utils.DataError, match="checksum"):
        data_utils.load()
    assert not [path for path in Path(".cache").iterdir() if path.suffix != ".lock"]


def test_offline_error_gives_hint_without_demo_fallback():
    message = run_cli("train", "quick", status=2).stderr
    assert all(part in message for part in ("connection failed", ".cache", "cifar10 train demo"))
    assert not Path("runs").exists()


@pytest.mark.parametrize("directory", ["data", ".keras/datasets/cifar-10-batches-py-target"])
def test_torchvision_and_keras_copies_are_reused(directory):
    data_utils.save(create_image_set(), f"{directory}/cifar-10-batches-py", "cifar-python")
    assert data_utils.load().fingerprint == create_image_set().fingerprint


def test_cifar100_is_downloaded_by_name(server):
    assert data_utils.load("cifar100").fingerprint == create_image_set(train=200).fingerprint
    assert Path(".cache/cifar-100-binary.tar.gz").exists()
    assert "cifar-100-binary" in run_cli("data", "info", "cifar100").stdout
    assert len(server.requests) == 1
