from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import TRAIN_IMAGES, run_cli, write_npz
from keras import layers

import cifar10
from cifar10 import InputError
from cifar10.models.initial_weights import load_initial_weights
from cifar10.models.weights import get_named_weights
from cifar10.runs.history import read_metrics


def build_model(*names, class_count=3):
    hidden = [layers.Dense(4, name=name) for name in names]
    return keras.Sequential([keras.Input((4,)), *hidden, layers.Dense(class_count, name="head")])


def read_arrays(model):
    return {name: weight.numpy() for name, weight in get_named_weights(model).items()}


@pytest.mark.parametrize("class_count", [3, 5])
def test_weights_are_matched_by_name_not_position(class_count):
    source, model = (
        read_arrays(build_model("a", "b")),
        build_model("b", "a", class_count=class_count),
    )
    expected = source | ({} if class_count == 3 else {"head/kernel": model.weights[-2].numpy()})
    assert load_initial_weights(model, source, "source") == (class_count != 3)
    for name in ("a/kernel", "b/kernel", "head/kernel"):
        np.testing.assert_array_equal(read_arrays(model)[name], expected[name])


@pytest.mark.parametrize(("names", "culprit"), [("ac", "c/kernel"), ("a", "b/bias"), ("abc", "c/")])
def test_other_architecture_is_rejected_and_left_unchanged(names, culprit):
    model = build_model(*names)
    before = read_arrays(model)
    with pytest.raises(InputError, match=f"source has another network.*{culprit}"):
        load_initial_weights(model, read_arrays(build_model("a", "b")), "source")
    np.testing.assert_equal(read_arrays(model), before)


def test_init_from_loads_weights_of_another_run(tiny_config, finished_run):
    overrides = [f"run.init_from={finished_run}", "train.steps=1"]
    assert "new optimizer state" in run_cli("train", tiny_config, *overrides, "run.dir=same").stdout
    assert (
        read_metrics(Path("same"))["objective"][0]
        < read_metrics(finished_run)["objective"][0] * 0.6
    )
    write_npz("four.npz", class_names=list("abcd"))
    assert (
        "except for the last layer"
        in run_cli("train", tiny_config, *overrides, "data.path=four.npz").stdout
    )


def test_negligible_learning_rate_preserves_initial_weights(tiny_config, finished_run):
    overrides = {"optimizer.lr": 1e-7, "optimizer.adamw_lr": 1e-7, "train.steps": 2}
    cifar10.train(tiny_config, overrides | {"run.init_from": finished_run, "run.dir": "run"})
    np.testing.assert_allclose(
        *(cifar10.load(run).model(TRAIN_IMAGES) for run in ("run", finished_run)), atol=1e-3
    )
