"""Signals sent to training subprocesses."""

import os
import signal
import time
from pathlib import Path

import pytest
from helpers import (
    assert_same_run,
    read_checkpoint_arrays,
    read_logged_steps,
    start_training_process,
    wait_for_output,
    wait_for_step,
)

from cifar10.runs.history import read_metrics
from scripts.kill_test import fetch_served_steps, tensorboard

pytestmark = pytest.mark.skipif(os.name != "posix", reason="requires POSIX signals")

LONG_RUN_OVERRIDES = ["train.steps=240", "checkpoint.every_steps=30", "log.evaluate_every=90"]


def test_resume_is_exact_after_sigint_sigkill_and_sigterm(tiny_config):
    wait_for_output(
        start_training_process(tiny_config, *LONG_RUN_OVERRIDES, "run.dir=uninterrupted")
    )
    Path("run").mkdir()
    with tensorboard("run", fast=False) as python_url, tensorboard("run", fast=True) as rust_url:
        for step, signal_number in [
            (20, signal.SIGINT),
            (70, signal.SIGKILL),
            (115, signal.SIGTERM),
        ]:
            process = start_training_process(tiny_config, *LONG_RUN_OVERRIDES, "run.dir=run")
            wait_for_step(process, "run", step)
            process.send_signal(signal_number)
            if signal_number == signal.SIGKILL:
                wait_for_output(process, -signal_number)
                logged_steps = read_logged_steps("run/train", "loss")
                for url in (python_url, rust_url):  # both loaders must later purge these steps
                    assert (
                        fetch_served_steps(url, "train", "loss", logged_steps[-1]) == logged_steps
                    )
            else:
                output = wait_for_output(process, 128 + signal_number)
                assert "train.py run" in output
                assert f"Stopped at step {len(read_metrics(Path('run'))['step'])};" in output
        wait_for_output(start_training_process("run"))
        for url in (python_url, rust_url):
            for split in ("train", "test"):
                assert fetch_served_steps(url, split, "loss", 240) == list(range(1, 241))
    assert_same_run("run", "uninterrupted")
    assert read_logged_steps("run/test", "full_accuracy") == [90, 180, 240]


def test_second_sigint_exits_immediately(minimal_config):
    Path("slow.py").write_text(
        "import os, time\n"
        "def stall(image):\n"
        "    if os.path.exists('run/checkpoints/step-000000007.npz'):\n"
        "        open('stalled', 'w').close()\n"
        "        time.sleep(1000)\n"
        "    return image\n"
    )
    process = start_training_process(
        minimal_config, "data.transforms=[slow.py:stall]", "run.dir=run"
    )
    wait_for_step(process, "run", 7)
    while not Path("stalled").exists():
        time.sleep(0.01)
    for _ in range(2):
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
    wait_for_output(process, 130)
    assert read_checkpoint_arrays("run")
