import re

import keras
import numpy as np
import pytest
from helpers import (
    SHORT_RUN_OVERRIDES,
    TRAIN_IMAGES,
    TRAIN_LABELS,
    read_logged_steps,
    read_result,
    run_cli,
    write_npz,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cifar10


def test_step_metrics_use_weights_before_update():
    overrides = {"data.path": write_npz("set.npz"), "train.batch_size": 72, "train.group_size": 72}
    overrides |= {"log.test_batch_size": 72, "log.evaluate_every": 1, "data.transforms": []}
    cifar10.train(
        "demo", SHORT_RUN_OVERRIDES | overrides | {"run.dir": "six", "schedule.name": "constant"}
    )
    five = cifar10.train("six", {"run.dir": "five", "train.steps": 5})
    history, model = cifar10.load("six").history, cifar10.load("five").model
    loss = keras.losses.SparseCategoricalCrossentropy(True)
    assert history["train_loss"][5] == pytest.approx(
        float(loss(TRAIN_LABELS, model(TRAIN_IMAGES))), rel=1e-3
    )
    assert history["test_batch_loss"][5] == pytest.approx(five["test_loss"], rel=1e-3)


def test_train_metrics_exclude_hard_example_mining_and_augmentation(tiny_config):
    overrides = {"optimizer.lr": 1e-9, "optimizer.adamw_lr": 1e-9, "log.test_batch_size": 72}
    cifar10.train(tiny_config, overrides | {"data.transforms": ["Mixup"], "run.dir": "run"})
    run, loss = cifar10.load("run"), keras.losses.SparseCategoricalCrossentropy(True)
    np.testing.assert_allclose(
        run.history["train_loss"], float(loss(TRAIN_LABELS, run.model(TRAIN_IMAGES))), rtol=1e-3
    )


def test_held_out_curve_ends_at_the_reported_result(finished_run):
    history, result = cifar10.load(finished_run).history, read_result(finished_run)
    events = EventAccumulator(str(finished_run / "test")).Reload()
    for metric in ("loss", "accuracy"):
        expected = pytest.approx(result[f"test_{metric}"], rel=1e-6)
        assert history[f"test_{metric}"][-1] == history[f"test_full_{metric}"][-1] == expected
        assert events.Scalars(metric)[-1].value == expected
    assert history["test_batch_loss"][-1] != history["test_loss"][-1]
    assert history["train_full_loss"][-1] == pytest.approx(result["train_loss"], rel=1e-6)
    for split in ("train", "test"):
        assert history["step"][np.isfinite(history[f"{split}_full_loss"])].tolist() == [12, 24, 30]


def test_tensorboard_tags(finished_run):
    every_step = ("batch_loss", "batch_accuracy", "lr/muon", "lr/adamw", "optimizer/gradient_norm")
    for tag in every_step:
        assert read_logged_steps(finished_run / "train", tag) == list(range(1, 31)), tag
    events = EventAccumulator(str(finished_run / "train"), {"histograms": 0}).Reload()
    histograms = events.Histograms("weights/conv2d/kernel")
    assert [event.step for event in histograms] == [12, 24, 30]
    kernel, last = (
        cifar10.load(finished_run).model.weights[0].numpy(),
        histograms[-1].histogram_value,
    )
    assert (sum(last.bucket), last.max) == (kernel.size, pytest.approx(kernel.max()))
    assert not list(finished_run.glob("events.*")), "TensorBoard would list a run named ."
    summary = EventAccumulator(str(finished_run / "summary")).Reload()
    (score,) = summary.Scalars("result/test_loss")
    assert score.value == pytest.approx(read_result(finished_run)["test_loss"])
    assert summary.PluginTagToContent("hparams")


def test_accuracy_from_few_images_is_printed_with_its_interval(minimal_config):
    output = run_cli("train", minimal_config, "train.steps=8", "run.dir=run").stdout
    output += run_cli("evaluate", "run").stdout + run_cli("compare", "run").stdout
    without_intervals = re.sub(r"[\d.]+%\s+(\[\d+%,\s+\d+%\]|\(95% interval.*?\))", "", output)
    assert output.count("%]") > 10
    assert "%" not in re.sub("http.*", "", without_intervals)
