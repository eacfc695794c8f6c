from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from fast_helpers import assert_tensors_close, create_normal_tensor
from helpers import build_recipe_network, create_tinted_images, write_npz

import cifar10
from cifar10.models.builtin import tutorial
from cifar10.runs.history import read_metrics


def test_response_norm_layer_matches_tensorflow():
    inputs, x = keras.Input((3, 3, 16)), 40 * create_normal_tensor(2, 3, 3, 16)
    model = keras.Model(inputs, tutorial.response_norm(inputs, 1))
    assert_tensors_close([model(x)], [tf.nn.lrn(x, 4, 1, 0.001 / 9, 0.75)], 1e-5)


@pytest.mark.parametrize(
    ("recipe", "count"),
    {
        "tutorial": 1_068_298,
        "tutorial-500k": 1_068_298,
        "resnet20": 269_722,
        "resnet32": 464_154,
        "resnet56": 853_018,
        "resnet110": 1_727_962,
        "resnet18": 11_173_962,
        "wrn28-10": 36_479_194,
        "resnet9": 6_573_120,
        "airbench94": 1_971_352,
    }.items(),
)
def test_parameter_count_matches_publication(recipe, count):
    assert (
        sum(np.prod(w.shape) for w in build_recipe_network(recipe).model.trainable_weights) == count
    )


@pytest.mark.parametrize(
    ("name", "kernels"),
    {
        "quick": [(2, 64), (3, 64), (3, 128), (3, 128), (3, 256), (3, 256)],
        "fast94": [(3, 64), (3, 64), *[(3, 256)] * 5],
        "slim": [(2, 32), (3, 32), (2, 128), (3, 128), (3, 256), (3, 256)],
        "slim94": [(2, 48), (3, 48), (2, 192), (3, 192), *[(3, 320)] * 3],
    }.items(),
)
def test_released_model_names_keep_their_kernel_shapes(name, kernels):
    weights = build_recipe_network("quick", **{"model.name": name}).model.trainable_weights
    assert [(w.shape[0], w.shape[3]) for w in weights if len(w.shape) == 4] == kernels


def test_tutorial_initial_loss_matches_publication():
    images, labels = create_tinted_images(130, class_count=10)
    write_npz("ten.npz", x_train=images, y_train=labels, class_names=None)
    cifar10.train(
        "tutorial",
        {"data.path": "ten.npz", "log.test_batch_size": 130, "train.steps": 1, "run.dir": "run"},
    )
    metrics = read_metrics(Path("run"))
    assert metrics["objective"][0] == pytest.approx(4.68, abs=0.01)
    assert metrics["train_loss"][0] == pytest.approx(np.log(10), abs=0.01)
