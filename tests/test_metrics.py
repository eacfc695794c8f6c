from pathlib import Path

import numpy as np
import pytest
from helpers import evaluate_run, read_logged_steps

import cifar10
from cifar10 import metrics
from cifar10.runs.history import read_metrics


def test_registered_metric_is_logged_and_evaluated(minimal_config, monkeypatch):
    monkeypatch.setattr(metrics, "METRICS", dict(metrics.METRICS))

    @metrics.register_metric
    def errors(logits, targets):
        return 1 - metrics.accuracy(logits, targets)

    result = cifar10.train(
        minimal_config, {"run.dir": "run", "train.steps": 4, "log.test_batch_size": 72}
    )
    assert result["test_errors"] == pytest.approx(1 - result["test_accuracy"])
    assert evaluate_run("run")["test_errors"] == result["test_errors"]
    assert read_logged_steps("run/test", "full_errors") == [4]
    history = read_metrics(Path("run"))
    for split in ("train", "test"):
        assert read_logged_steps(f"run/{split}", "errors") == [1, 2, 3, 4]
        np.testing.assert_allclose(
            history[f"{split}_errors"], 1 - history[f"{split}_accuracy"], atol=1e-6
        )


def test_fit_temperature_recovers_known_temperature():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, (20_000, 5))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert metrics.fit_temperature(logits / 2, labels) == pytest.approx(0.5, rel=0.03)
    errors = [
        metrics.calibration_error(logits.argmax(1), labels, metrics.compute_probabilities(x).max(1))
        for x in (logits, logits / 2)
    ]
    assert errors[0] < 0.015 < 0.15 < errors[1]
