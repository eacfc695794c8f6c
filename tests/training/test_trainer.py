from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from helpers import (
    assert_same_run,
    assert_same_state,
    build_input_pipeline,
    build_network_from_config,
    read_checkpoint_arrays,
)

import cifar10
from cifar10.config import load_config
from cifar10.runs.history import read_metrics
from data_utils import load, pixel_statistics


def test_training_loop_matches_reference_keras_loop(tiny_config):
    overrides = {
        **{"optimizer.name": "sgd", "optimizer.lr": 0.1, "schedule.name": "constant"},
        **{"train.group_size": None, "train.resolutions": [], "train.label_smoothing": 0.1},
        **{"train.steps": 13, "model.options.dropout": 0, "run.dir": "run"},
    }
    cifar10.train(tiny_config, overrides)
    config = load_config(tiny_config, overrides.items())
    pipeline = build_input_pipeline(config, load(config.data.path))
    model = build_network_from_config(config, 3, pixel_statistics(pipeline.splits.train)).model
    sgd, averages, losses = keras.optimizers.SGD(0.1, momentum=0.9), model.get_weights(), []
    uncertainty, skipped = np.ones(72), []
    for step in range(1, 14):
        candidates = pipeline.loader.rows(step - 1).tolist()
        hardest = sorted(candidates, key=lambda row: -uncertainty[row])[:12]
        rows = np.array([row for row in candidates if row in hardest])
        skipped += [uncertainty[row] for row in candidates if row not in hardest]
        batch = pipeline.loader.fetch(rows, step - 1)
        with tf.GradientTape() as tape:
            logits = model(batch["image"], training=True)
            smoothed_loss = keras.losses.CategoricalCrossentropy(True, 0.1)(batch["label"], logits)
        uncertainty[rows] = 1 - np.max(keras.ops.softmax(logits), axis=1)
        losses.append(smoothed_loss)
        sgd.apply(tape.gradient(smoothed_loss, model.trainable_weights), model.trainable_weights)
        decay = (1 + step) / (10 + step)
        pairs = zip(averages, model.get_weights(), strict=True)
        averages = [decay * old + (1 - decay) * new for old, new in pairs]
    np.testing.assert_allclose(read_metrics(Path("run"))["objective"], losses, rtol=1e-4)
    assert len(skipped) == 44
    np.testing.assert_allclose(read_checkpoint_arrays("run")["uncertainty"], uncertainty, atol=1e-4)
    saved_model = keras.saving.load_model("run/model.keras")
    for actual, expected in zip(saved_model.weights, averages, strict=True):
        if actual.trainable:
            np.testing.assert_allclose(actual, expected, atol=1e-5)
    activations = keras.Sequential([saved_model.layers[1], saved_model.layers[2].layers[0]])(
        pipeline.splits.train["image"]
    )
    batch_norm = saved_model.layers[2].layers[1]
    np.testing.assert_allclose(batch_norm.moving_mean, np.mean(activations, (0, 1, 2)), atol=1e-4)
    np.testing.assert_allclose(
        batch_norm.moving_variance, np.var(activations, (0, 1, 2)), rtol=1e-3
    )


def test_saved_config_reproduces_run_regardless_of_logging(finished_run):
    cifar10.train(finished_run / "config.yaml", {"run.dir": "again"})
    assert_same_run("again", finished_run)
    logging = {"log.test_batch_size": 9, "log.evaluate_every": 0, "log.profile_steps": [2, 3]}
    cifar10.train(finished_run, logging | {"checkpoint.every_steps": 2, "run.dir": "logged"})
    assert_same_state("logged", finished_run)
    assert list(Path("logged").rglob("*.xplane.pb"))
