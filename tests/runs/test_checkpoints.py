import os
import shutil

import numpy as np
from helpers import assert_same_run_and_events, run_cli
from hypothesis import given
from hypothesis import strategies as st

import cifar10
from cifar10.runs import checkpoints
from cifar10.runs.history import read_metrics


def test_truncated_checkpoint_falls_back_to_previous(stopped_run, finished_run):
    os.truncate(stopped_run / "checkpoints/step-000000017.npz", 999)
    with open(stopped_run / "metrics.csv", "a") as metrics_file:
        metrics_file.write("18,4,0.0")
    result = run_cli("train", stopped_run)
    assert "step-000000017.npz is corrupt" in result.stderr
    assert "Resuming from step 14" in result.stdout
    assert_same_run_and_events(stopped_run, finished_run)


def test_corrupt_checkpoint_is_rejected(stopped_run):
    path = stopped_run / "checkpoints/step-000000017.npz"
    original, expected = path.read_bytes(), checkpoints.read_checkpoint(path)

    @given(st.integers(0, len(original) - 1) | st.integers(-2000, -1), st.integers(0, 7))
    def check_bit_flip(offset, bit):
        corrupted = bytearray(original)
        corrupted[offset] ^= 1 << bit
        path.write_bytes(corrupted)
        try:
            actual = checkpoints.read_checkpoint(path)
        except cifar10.InputError:
            return
        np.testing.assert_equal(tuple(actual), tuple(expected))

    check_bit_flip()


def test_run_without_valid_checkpoint_is_not_restarted(stopped_run):
    for path in (stopped_run / "checkpoints").iterdir():
        path.write_bytes(b"")
    assert "Every checkpoint" in run_cli("train", stopped_run, status=2).stderr
    shutil.rmtree(stopped_run / "checkpoints")
    assert "lost its checkpoints" in run_cli("train", stopped_run, status=2).stderr
    assert len(read_metrics(stopped_run)["step"]) == 17
