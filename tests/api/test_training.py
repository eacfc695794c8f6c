import random
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import (
    SHORT_RUN_OVERRIDES,
    TRAIN_AND_TEST_ARRAYS,
    TRAIN_IMAGES,
    assert_same_run,
    read_checkpoint_arrays,
)
from keras import layers
from model_helpers import SubclassedModel

import cifar10


def test_train_runs_in_thread_and_restores_global_state(tiny_config, finished_run):
    def train_with_global_policy():
        keras.config.set_dtype_policy("mixed_float16")
        cifar10.train(tiny_config, {"run.dir": Path("run")})
        return keras.config.dtype_policy().name

    before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM), random.getstate()
    with ThreadPoolExecutor() as pool:
        assert pool.submit(train_with_global_policy).result() == "mixed_float16"
    cifar10.train(tiny_config, {"run.seed": np.int64(1)})
    after = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM), random.getstate()
    assert after == before
    assert_same_run("run", finished_run)
    other_seed = read_checkpoint_arrays("runs/tiny-run.seed=1")
    kernel = "weights/conv2d/kernel"
    assert not np.array_equal(other_seed[kernel], read_checkpoint_arrays("run")[kernel])


def test_repeated_call_with_equivalent_model_reuses_run(capsys):
    def build(width=4, dropout_rate=0.1):
        hidden_layers = [
            layers.Conv2D(width, 3, 4),
            layers.Dropout(dropout_rate),
            layers.GlobalMaxPooling2D(),
        ]
        return keras.Sequential(
            [keras.Input((32, 32, 3)), layers.Rescaling(1 / 255), *hidden_layers, layers.Dense(3)]
        )

    def train_model(model, **overrides):
        return cifar10.train(
            "demo", SHORT_RUN_OVERRIDES | overrides, model=model, data=TRAIN_AND_TEST_ARRAYS
        )["run_dir"]

    first, rebuilt = build(), build()
    assert (
        train_model(first)
        == train_model(first)
        == train_model(rebuilt)
        == (run_directory := train_model(build))
    )
    assert capsys.readouterr().out.count("already finished") == 3
    run = cifar10.load(run_directory)
    np.testing.assert_allclose(run.model(TRAIN_IMAGES), first(TRAIN_IMAGES), atol=1e-5)
    np.testing.assert_array_equal(first(TRAIN_IMAGES), rebuilt(TRAIN_IMAGES))
    assert run._repr_png_().startswith(b"\x89PNG")
    pretrained = build()
    pretrained.set_weights([weight + 1 for weight in first.get_weights()])
    assert run_directory not in {train_model(build(dropout_rate=0.2)), train_model(pretrained)}
    with pytest.raises(cifar10.InputError, match="model.name"):
        train_model(build(5), **{"run.dir": run_directory})


@pytest.mark.parametrize(
    "preprocess",
    [
        lambda x: x / 255,
        lambda x: (x - TRAIN_IMAGES.mean((0, 1, 2))) / TRAIN_IMAGES.std((0, 1, 2)),
        lambda x: x[..., 0] / 127.5 - 1,
        lambda x: x[..., 0].reshape(len(x), -1),
    ],
)
def test_model_receives_arrays_in_original_range_and_shape(preprocess):
    model = keras.Sequential([layers.Flatten(), layers.Dense(3, "softmax")])
    train, (x, y) = ((preprocess(x), y) for x, y in TRAIN_AND_TEST_ARRAYS)
    result = cifar10.train(
        "demo", SHORT_RUN_OVERRIDES | {"optimizer.lr": 1e-3}, model=model, data=(train, (x, y))
    )
    run = cifar10.load(result["run_dir"])
    np.testing.assert_allclose(run.predict(x), model(x), atol=1e-3)
    assert run.evaluate((x, y))["test_loss"] == run.evaluate()["test_loss"] == result["test_loss"]


def test_subclassed_model_object_trains_and_predicts():
    model = SubclassedModel()
    model.compile(
        keras.optimizers.Adam(0.1), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    result = cifar10.train(
        "demo", SHORT_RUN_OVERRIDES | {"train.steps": 30}, model=model, data=TRAIN_AND_TEST_ARRAYS
    )
    assert result["test_accuracy"] > 0.9
    np.testing.assert_allclose(
        cifar10.load(result["run_dir"]).predict(TRAIN_IMAGES), model(TRAIN_IMAGES), atol=1e-4
    )
