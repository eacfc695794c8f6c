from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import SHORT_RUN_OVERRIDES, TRAIN_IMAGES, evaluate_run, read_result, run_cli, write_npz
from keras import layers
from model_helpers import build_small_model

import cifar10
from cifar10.models.user_model import attach_user_model
from cifar10.runs.history import read_metrics
from data_utils import load


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", "line 3: ZeroDivisionError"),
        ("return 5", "must return a keras.Model"),
        ("return Sequential([layers.Flatten(), layers.Dense(7)])", "3 classes"),
    ],
)
def test_invalid_user_model_is_reported(tiny_config, body, message):
    Path("bad.py").write_text(f"from keras import Sequential, layers\ndef build():\n    {body}")
    assert message in run_cli("train", tiny_config, "model.name=bad.py:build", status=2).stderr


def test_unserializable_subclassed_model_trains_and_evaluates(tiny_config):
    Path("net.py").write_text(
        "import keras\n"
        "class Net(keras.Model):\n"
        "    def __init__(self, dense):\n"
        "        super().__init__()\n"
        "        self.dense = dense\n"
        "    def call(self, x):\n"
        "        return self.dense(keras.ops.reshape(x, (-1, 3072)))\n"
        "def build():\n"
        "    return Net(keras.layers.Dense(3, kernel_regularizer=keras.regularizers.L2(9)))\n"
    )
    output = run_cli(
        "train", tiny_config, "model.name=net.py:build", "run.dir=run", "train.steps=3"
    ).stdout
    assert "train.resolutions is not applied" in output
    history = read_metrics(Path("run"))
    assert history["objective"][0] > history["train_loss"][0] + 30
    result = read_result("run")
    assert evaluate_run("run")["test_loss"] == result["test_loss"]


def test_nested_softmax_output_trains_like_logits():
    def build_nested_model():
        return keras.Sequential([keras.Input((32, 32, 3)), build_small_model(activation="softmax")])

    data = load(write_npz("set.npz"))
    runs = [
        cifar10.load(cifar10.train("demo", SHORT_RUN_OVERRIDES, model=build, data=data)["run_dir"])
        for build in (build_small_model, build_nested_model)
    ]
    np.testing.assert_allclose(*(run.history["objective"] for run in runs), rtol=1e-4)
    np.testing.assert_allclose(
        *(keras.ops.softmax(run.model(TRAIN_IMAGES)) for run in runs), atol=1e-4
    )


@pytest.mark.parametrize("is_gate", [False, True])
def test_only_final_sigmoid_marks_output_as_probabilities(is_gate):
    class GatedModel(keras.Model):
        def __init__(self):
            super().__init__()
            self.out, self.gate = layers.Dense(1), layers.Dense(3, "sigmoid")

        def call(self, x):
            y = self.out(self.gate(keras.ops.mean(x, (1, 2))))
            return y if is_gate else keras.ops.sigmoid(y)

    _, user_model = attach_user_model(GatedModel(), keras.Input((32, 32, 3)), None, 2)
    assert user_model.outputs_probabilities != is_gate
