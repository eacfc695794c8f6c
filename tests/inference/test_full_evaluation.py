import keras
import numpy as np
import pytest
from helpers import evaluate_run, write_npz

import cifar10
from cifar10.inference import full_evaluation


def test_two_view_tta_accuracy_uses_mean_logits(tiny_config):
    noise = np.random.default_rng(0).integers(0, 256, (300, 32, 32, 3), np.uint8)
    labels = np.arange(300) % 3
    write_npz("set.npz", x_test=noise, y_test=labels)
    overrides = {"data.path": "set.npz", "evaluate.views": 2, "run.dir": "run"}
    result = cifar10.train(tiny_config, overrides)
    model = keras.saving.load_model("run/model.keras")
    predictions = np.argmax(model(noise) + model(noise[:, :, ::-1]), axis=1)
    assert result["tta_accuracy"] == pytest.approx(np.mean(predictions == labels))
    assert result["tta_accuracy"] != result["test_accuracy"]
    report = evaluate_run("run")
    assert report["tta_accuracy"] == result["tta_accuracy"]


def test_chunked_evaluation_matches_single_pass(finished_run, monkeypatch):
    expected = evaluate_run(finished_run, "--views", 2)
    monkeypatch.setattr(full_evaluation, "_LOGITS_AT_ONCE", 25)
    actual = evaluate_run(finished_run, "--views", 2)
    for key in ("test_loss", "test_accuracy", "tta_accuracy", "calibration_error"):
        assert actual[key] == pytest.approx(expected[key], abs=1e-5)
