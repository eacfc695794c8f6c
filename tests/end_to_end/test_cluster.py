"""Two worker processes on the loopback interface."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from helpers import (
    assert_runs_close,
    find_free_ports,
    run_cli,
    start_training_process,
    wait_for_output,
    wait_for_step,
)

pytestmark = pytest.mark.skipif(os.name != "posix", reason="requires POSIX signals")


def start_workers(*arguments, working_directories=(".", ".")):
    """Start the chief with run.dir=run, and a second worker with run.dir=unused."""
    cluster = {"worker": [f"127.0.0.1:{port}" for port in find_free_ports(2)]}
    processes = []
    for rank, run_directory in enumerate(("run", "unused")):
        tf_config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}})
        options = {"cwd": working_directories[rank], "env": {"TF_CONFIG": tf_config}}
        processes.append(start_training_process(*arguments, f"run.dir={run_directory}", **options))
    return processes


def test_two_workers_match_single_process_after_sigkill(tiny_config, finished_run):
    chief, worker = start_workers(tiny_config)
    wait_for_step(chief, "run", 8)
    worker.kill()
    wait_for_output(worker, -signal.SIGKILL)
    assert "Another worker may have died" in wait_for_output(chief, 1)
    chief, worker = start_workers(tiny_config)
    assert "Resuming from step" in wait_for_output(chief)
    wait_for_output(worker)
    assert not Path("unused").exists()
    assert_runs_close("run", finished_run)


@pytest.mark.skipif(sys.platform != "linux", reason="requires /proc/self/cwd")
def test_only_chief_needs_access_to_init_from(tiny_config, finished_run):
    arguments = [
        tiny_config,
        "train.steps=4",
        "train.rescore_every=2",
        "run.init_from=/proc/self/cwd/source",
    ]
    shutil.copytree(finished_run, "source")
    run_cli("train", *arguments, "run.dir=single")
    os.mkdir("elsewhere")
    for process in start_workers(*arguments, working_directories=(".", "elsewhere")):
        wait_for_output(process)
    assert_runs_close("run", "single")


def test_chief_error_is_broadcast_to_workers(tiny_config):
    Path("run").mkdir()
    Path("run/config.yaml").write_text("unrelated")
    for process in start_workers(tiny_config):
        output = wait_for_output(process, 2)
        assert "would overwrite" in output
        assert "every network interface" in output
