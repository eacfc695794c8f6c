import signal
from pathlib import Path

import pytest
from helpers import assert_same_run_and_events, run_cli, train_until_step

from cifar10.runs.directory import RunDirectory


@pytest.mark.parametrize("name", ["SIGHUP", "SIGBREAK"])
def test_sighup_and_sigbreak_save_checkpoint(minimal_config, name):
    signal_number = getattr(signal, name, None) or pytest.skip(f"this platform has no {name}")
    # Under nohup, SIGHUP is inherited as ignored, and the trainer would leave it so.
    previous_handler = signal.signal(signal_number, lambda *_: None)
    try:
        train_until_step(2, minimal_config, "run", signal_number)
    finally:
        signal.signal(signal_number, previous_handler)
    assert Path("run/checkpoints/step-000000002.npz").exists()


def test_resume_is_exact_after_signal_during_result_write(stopped_run, finished_run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(RunDirectory, "write_result", lambda *_: signal.raise_signal(signal.SIGTERM))
        run_cli("train", stopped_run, status=143)
    run_cli("train", stopped_run)
    assert_same_run_and_events(stopped_run, finished_run)
