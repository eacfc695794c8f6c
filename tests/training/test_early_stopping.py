from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same_run, run_cli, train_until_step, write_npz

import cifar10
from cifar10.runs.history import read_metrics


def test_plateau_schedule_and_early_stopping_resume_exactly(tiny_config):
    write_npz("noise.npz", y_train=np.random.default_rng(0).integers(3, size=72))
    Path("custom.yaml").write_text(
        f"extends: {tiny_config}\ndata: {{path: noise.npz, validation_size: 24}}\n"
        "schedule: {name: plateau, patience: 2, drop_factor: 0.5}\n"
        "train: {steps: 300, patience: 5, resolutions: []}\nlog: {evaluate_every: 1 epoch}"
    )
    result = cifar10.train("custom.yaml", {"run.dir": "uninterrupted"})
    assert result["stopped_early"]
    learning_rates = read_metrics(Path("uninterrupted"))["lr"]
    assert len(learning_rates) == result["steps"] < 300
    assert (
        learning_rates[-1]
        == learning_rates[-3]
        == learning_rates[-4] / 2
        == learning_rates[-10] / 4
    )  # 3 steps per epoch
    for step in (result["steps"] - 9, result["steps"] - 4, result["steps"]):
        train_until_step(step, "custom.yaml", "run")
    cifar10.train("run")
    assert_same_run("run", "uninterrupted")
    history = read_metrics(Path("run"))
    assert history["test_loss"][-1] == pytest.approx(result["test_loss"], rel=1e-6)
    assert (
        "data.validation_size" in run_cli("train", tiny_config, "train.patience=2", status=2).stderr
    )
