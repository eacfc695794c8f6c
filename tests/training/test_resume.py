"""Interruptions and faults injected in this process. tests/end_to_end signals real processes."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    TRAIN_AND_TEST_ARRAYS,
    assert_same_run,
    assert_same_run_and_events,
    read_logged_steps,
    read_result,
    run_cli,
    snapshot_directory,
    train_until_step,
    write_npz,
    write_tiny_project,
)

import cifar10


def test_resume_is_exact_at_every_step_boundary(tiny_config, finished_run):
    # The first step, epoch ends (step 10 changes resolution), an evaluation, and the last step.
    for step in (1, 5, 10, 12, 15, 20, 30):
        train_until_step(step, tiny_config, "run")
    cifar10.train("run")
    assert_same_run_and_events(Path("run"), finished_run)


@pytest.mark.parametrize("patch_target", ["numpy.savez", "keras.Model.save"])
def test_resume_is_exact_after_disk_full_error(
    stopped_run, finished_run, patch_target, monkeypatch
):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(patch_target, raise_disk_full)
        assert "Free some space" in run_cli("train", stopped_run, status=1).stderr
    assert not (stopped_run / "result.json").exists()
    run_cli("train", stopped_run)
    assert_same_run_and_events(stopped_run, finished_run)


def test_run_resumes_after_project_is_moved(finished_run):
    Path("old").mkdir()
    train_until_step(3, write_tiny_project(Path("old")), "old/run")
    os.rename("old", "new")
    run_cli("train", "new/run", "data.path=new/tiny.npz")
    assert_same_run("new/run", finished_run)


def test_finished_run_is_unmodified_unless_extended(finished_run):
    stopped_run = shutil.copytree(finished_run, Path("run"))
    before = snapshot_directory(stopped_run)
    assert "Test accuracy" in run_cli("train", stopped_run, "log.test_batch_size=5").stdout
    assert snapshot_directory(stopped_run) == before
    assert "schedule is stretched" in run_cli("train", stopped_run, "train.steps=40").stdout
    assert read_logged_steps(stopped_run / "train", "loss") == list(range(1, 41))
    assert read_logged_steps(stopped_run / "test", "full_accuracy") == [12, 24, 30, 36, 40]
    assert read_result(stopped_run)["steps"] == 40
    assert (stopped_run / "earlier/step-30/model.keras").read_bytes() == before[
        stopped_run / "model.keras"
    ][1]


def test_resume_is_exact_with_keras_optimizer_custom_loss_and_metrics(tiny_config):
    Path("losses.py").write_text(
        "from keras import ops\n"
        "def brier(targets, logits):\n"
        "    return ops.sum(ops.square(targets - ops.softmax(logits)), axis=1)\n"
    )
    Path("custom.yaml").write_text(
        f"extends: {tiny_config}\noptimizer: {{name: adam, lr: 0.05, options: {{amsgrad: true}}}}\n"
        "train: {loss: losses.py:brier}\nevaluate: {metrics: [losses.py:brier, AUC]}"
    )
    result = cifar10.train("custom.yaml", {"run.dir": "uninterrupted"})
    run, (x, y) = cifar10.load("uninterrupted"), TRAIN_AND_TEST_ARRAYS[1]
    assert result["test_brier"] == pytest.approx(
        np.sum((run.predict(x) - np.eye(3)[y]) ** 2) / 37, 1e-3
    )
    assert result["test_auc"] == run.evaluate()["test_auc"] > 0.9
    assert {"train_brier", "test_auc"} < run.history.keys()
    train_until_step(9, "custom.yaml", "run")
    cifar10.train("run")
    assert_same_run("run", "uninterrupted")


def test_run_with_model_options_reopens_by_directory():
    overrides = {"data.path": write_npz("set.npz"), "model.options.epsilon": 1e-5, "train.steps": 1}
    assert (
        "already finished" in run_cli("train", cifar10.train("demo", overrides)["run_dir"]).stdout
    )
