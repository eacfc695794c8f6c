import csv
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    TEST_IMAGES,
    TRAIN_AND_TEST_ARRAYS,
    assert_same_run,
    force_executor,
    interrupt_at_step,
    run_cli,
)
from keras import callbacks
from model_helpers import build_small_model

import cifar10
from cifar10.runs.history import read_metrics


def test_callbacks_observe_without_changing_the_run(tiny_config, finished_run):
    batches, epochs = [], []

    class Recorder(callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            batches.append((batch, logs, float(self.model.optimizer.learning_rate)))

        def on_epoch_end(self, epoch, logs=None):
            epochs.append((epoch, self.params["epochs"], self.model.get_weights()))

    stock = [
        callbacks.CSVLogger("log.csv"),
        callbacks.ModelCheckpoint("epoch.weights.h5", save_weights_only=True),
    ]
    cifar10.train(tiny_config, {"run.dir": "run"}, callbacks=[Recorder(), *stock])
    assert_same_run("run", finished_run)
    history = read_metrics(Path("run"))
    assert [batch for batch, *_ in batches] == list(range(5)) * 6
    for key, column in {"loss": "train_loss", "test_accuracy": "test_accuracy"}.items():
        np.testing.assert_allclose([x[key] for _, x, _ in batches[:-1]], history[column][:-1], 1e-5)
    np.testing.assert_allclose([rate for *_, rate in batches], history["lr"], 1e-5)
    assert [row[:2] for row in epochs] == [(epoch, 6) for epoch in range(6)]
    np.testing.assert_equal(epochs[-1][2], cifar10.load("run").model.get_weights())
    assert len(list(csv.DictReader(Path("log.csv").read_text().splitlines()))) == 6
    assert Path("epoch.weights.h5").exists()


@pytest.mark.parametrize("executor", ["cpu", "xla"])
def test_callback_from_a_config_stops_the_run_at_its_step(minimal_config, executor):
    Path("stop.py").write_text(
        "import keras\n"
        "class Stop(keras.callbacks.Callback):\n"
        "    def on_train_batch_end(self, batch, logs=None):\n"
        "        self.model.stop_training = batch == 3\n"
        "history = keras.callbacks.History()\n"
    )
    with force_executor(executor):
        run_cli(
            "train", minimal_config, "log.callbacks=[stop.py:Stop, stop.py:history]", "run.dir=run"
        )
    result = cifar10.load("run").result
    assert (result["steps"], result["stopped_early"]) == (4, True)
    if executor == "cpu":
        result = cifar10.train("run", {"train.steps": 31, "log.callbacks": []})
        assert (result["steps"], "stopped_early" in result) == (31, False)


def test_hooks_stay_paired_across_a_resume_and_a_stop_within_an_epoch(minimal_config):
    calls = []

    def stop_in_second_epoch(batch, logs):
        recorder.model.stop_training = ("begin", 1) in calls

    recorder = callbacks.LambdaCallback(
        on_train_begin=lambda _: calls.append(recorder.model.optimizer.get_config()["momentum"]),
        on_epoch_begin=lambda epoch, _: calls.append(("begin", epoch)),
        on_epoch_end=lambda epoch, _: calls.append(("end", epoch)),
        on_train_batch_end=stop_in_second_epoch,
    )
    with interrupt_at_step(6):  # the first epoch's last step
        cifar10.train(minimal_config, callbacks=[recorder])
    calls.clear()
    assert cifar10.train(minimal_config, callbacks=[recorder])["steps"] == 7
    assert calls == [0.9, ("begin", 0), ("end", 0), ("begin", 1), ("end", 1)]


def test_keras_early_stopping_resumes_exactly(minimal_config):
    overrides = {"data.validation_size": 24, "train.steps": 100}

    def train(run_directory):
        stop = callbacks.EarlyStopping("val_accuracy", min_delta=0.9, patience=3)
        return cifar10.train(
            minimal_config, overrides | {"run.dir": run_directory}, callbacks=[stop]
        )

    assert train("uninterrupted")["steps"] == 4 * 4  # no epoch but the first improves by 0.9
    for step in (8, 13):
        with interrupt_at_step(step):
            train("run")
    train("run")
    assert_same_run("run", "uninterrupted")


def test_callback_gets_the_users_model_and_an_interrupt_leaves_it_unchanged():
    model, outputs = build_small_model(), []
    before = model.get_weights()
    probe = callbacks.LambdaCallback(
        on_train_end=lambda _: outputs.append(probe.model(TEST_IMAGES))
    )

    def train():
        cifar10.train(
            "demo", {"train.steps": 4}, model=model, data=TRAIN_AND_TEST_ARRAYS, callbacks=[probe]
        )

    with interrupt_at_step(2):
        train()
    np.testing.assert_equal(model.get_weights(), before)
    assert getattr(model, "optimizer", None) is None
    train()
    assert probe.model is model
    np.testing.assert_array_equal(outputs[0], model(TEST_IMAGES))


class Modifier(callbacks.Callback):
    def __init__(self, modify):
        super().__init__()
        self.modify = modify

    def on_train_begin(self, logs=None):
        self.modify(self.model)


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (callbacks.LearningRateScheduler(lambda epoch: 0.1), "Use schedule.name"),
        (callbacks.ReduceLROnPlateau(), "schedule.name=plateau"),
        (callbacks.EarlyStopping(restore_best_weights=True), "--best"),
        (callbacks.EarlyStopping("test_loss"), "only a validation split"),
        (callbacks.EarlyStopping(), "data.validation_size"),
        (Modifier(lambda model: model.optimizer.learning_rate.assign(7)), "schedule.name"),
        (Modifier(lambda model: model.weights[0].assign_add(model.weights[0])), "the weights"),
        (Modifier(lambda model: setattr(model, "trainable", False)), "train.freeze"),
        (Modifier(lambda model: 1 / 0), "Modifier failed: ZeroDivisionError"),
        (print, "must be a keras.callbacks.Callback"),
    ],
)
def test_callback_that_would_change_the_run_is_rejected(minimal_config, callback, message):
    with pytest.raises(cifar10.InputError, match=message):
        cifar10.train(minimal_config, callbacks=[callback])
