import os
import sys
from pathlib import Path

import pytest
from helpers import read_logged_steps, start_training_process, wait_for_output, wait_for_step

from cifar10.runs.history import read_metrics

resource = pytest.importorskip("resource", reason="requires POSIX signals and resource limits")


def test_run_resumes_after_partial_write(minimal_config):
    def limit_file_size():
        # Above the size of a checkpoint, so that an event file reaches the limit first.
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    overrides = ["train.steps=9000", "checkpoint.every_steps=100", "log.evaluate_every=0"]
    process = start_training_process(
        minimal_config, *overrides, "run.dir=run", preexec_fn=limit_file_size
    )
    assert "Cannot write to run" in wait_for_output(process, 1)
    written_steps = len(read_metrics(Path("run"))["step"])
    assert written_steps > 100
    process = start_training_process("run")
    wait_for_step(process, "run", written_steps + 20)
    process.terminate()
    wait_for_output(process, 143)
    steps = read_logged_steps("run/train", "loss")
    assert steps == read_metrics(Path("run"))["step"].tolist() == list(range(1, len(steps) + 1))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_training_succeeds_under_address_space_limit(tiny_config):
    def limit_address_space():
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])  # limits thread stacks
        resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2)

    assert "Test accuracy" in wait_for_output(
        start_training_process(tiny_config, "train.steps=3", preexec_fn=limit_address_space)
    )
