import csv
import json
from pathlib import Path

import numpy as np
import tensorflow as tf
from helpers import TEST_IMAGES, create_tinted_images, evaluate_run, run_cli
from model_helpers import compute_keras_logits, compute_softmax
from PIL import Image

import cifar10
from cifar10.inference.loading import load_trained_model
from cifar10.runs.directory import RunDirectory


def test_probabilities_use_temperature_fitted_on_validation_split(tiny_config, finished_run):
    assert evaluate_run(finished_run)["temperature"] == 1
    overrides = {"data.validation_size": 15, "train.label_smoothing": 0.3, "run.dir": "run"}
    temperature = cifar10.train(tiny_config, overrides)["temperature"]
    assert temperature < 0.7
    run, images = cifar10.load("run"), create_tinted_images(37, 1)[0]
    expected = tf.nn.softmax(run.model(images) / temperature).numpy()
    np.testing.assert_allclose(run.predict(images), expected, atol=1e-4)
    report = evaluate_run("run", "--rows", "rows.csv")
    rows = list(csv.DictReader(Path("rows.csv").read_text().splitlines()))
    np.testing.assert_allclose([float(r["probability"]) for r in rows], expected.max(1), atol=1e-4)
    assert np.mean([int(row["correct"]) for row in rows]) == report["test_accuracy"]


def test_six_view_tta_uses_published_weights(run_copy):
    Image.fromarray(TEST_IMAGES[0]).save("a.png")
    padded = np.pad(TEST_IMAGES[0], [(1, 1), (1, 1), (0, 0)], "reflect")
    views = np.array([TEST_IMAGES[0], padded[:32, :32], padded[2:, 2:]])
    logits = compute_keras_logits(run_copy, np.concatenate([views, views[:, :, ::-1]]))
    (row,) = json.loads(run_cli("predict", run_copy, "a.png", "--views", 6, "--json").stdout)
    expected = compute_softmax(np.array([2, 1, 1, 2, 1, 1]) @ logits / 8)
    np.testing.assert_allclose(list(row["probabilities"].values()), expected, atol=1e-6)


def test_tta_applies_only_below_confidence_margin(run_copy):
    classifier = load_trained_model(
        RunDirectory(run_copy), RunDirectory(run_copy).read_config()
    ).classifier
    single_view, six_views = (
        classifier.compute_logits(TEST_IMAGES),
        classifier.compute_logits(TEST_IMAGES, 6),
    )
    margins = [max(row) - sorted(row)[-2] for row in single_view]
    classifier.sure_margin = sorted(margins)[len(margins) // 2]
    expected = [
        single_view_row if margin >= classifier.sure_margin else six_view_row
        for margin, single_view_row, six_view_row in zip(
            margins, single_view, six_views, strict=True
        )
    ]
    assert not np.allclose(single_view, six_views, atol=1e-4)
    np.testing.assert_allclose(classifier.compute_logits(TEST_IMAGES, 6), expected, atol=1e-5)
