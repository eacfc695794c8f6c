import keras
import numpy as np
import pytest
import tensorflow as tf

from cifar10.config import Config
from cifar10.config import optimizers as settings
from cifar10.config.fields import validate_variant
from cifar10.training.optimizers import UpdateNumber, create_optimizer, create_parameter_groups

LEARNING_RATES = [0.1, 0.1, 0.01, 0.01]


def create_weight_and_gradients(shape):
    return (
        np.random.default_rng(0).normal(size=(1 + len(LEARNING_RATES), *shape)).astype(np.float32)
    )


def apply_optimizer(initial_weight, gradients, **values):
    config, weight = validate_variant(settings.OPTIMIZERS, values), keras.Variable(initial_weight)
    optimizer = create_optimizer(config, {"weight": weight})
    for step, (learning_rate, gradient) in enumerate(
        zip(LEARNING_RATES, gradients, strict=True), 1
    ):
        optimizer.apply({"weight": tf.constant(gradient)}, learning_rate, UpdateNumber(float(step)))
    return weight.numpy()


@pytest.mark.parametrize("nesterov", [False, True])
def test_sgd_velocity_excludes_learning_rate(nesterov):
    initial_weight, *gradients = create_weight_and_gradients([5])
    weight, velocity = initial_weight, 0
    for learning_rate, gradient in zip(LEARNING_RATES, gradients, strict=True):
        decayed_gradient = gradient + 0.05 * weight
        velocity = 0.9 * velocity + decayed_gradient
        weight = weight - learning_rate * (
            decayed_gradient + 0.9 * velocity if nesterov else velocity
        )
    actual = apply_optimizer(
        initial_weight, gradients, name="sgd", nesterov=nesterov, weight_decay=0.05
    )
    np.testing.assert_allclose(actual, weight, rtol=1e-5)


def test_adamw_matches_keras():
    initial_weight, *gradients = create_weight_and_gradients([5])
    weight, keras_optimizer = (
        keras.Variable(initial_weight),
        keras.optimizers.AdamW(weight_decay=0.05, epsilon=1e-8),
    )
    for learning_rate, gradient in zip(LEARNING_RATES, gradients, strict=True):
        keras_optimizer.learning_rate = learning_rate
        keras_optimizer.apply([tf.constant(gradient)], [weight])
    actual = apply_optimizer(initial_weight, gradients, name="adamw", weight_decay=0.05)
    np.testing.assert_allclose(actual, weight.numpy(), atol=1e-4)


@pytest.mark.parametrize("shape", [(3, 3, 4, 6), (1, 1, 4, 9)])
def test_muon_matches_svd_reference(shape):
    initial_weight, *gradients = create_weight_and_gradients(shape)
    weight, velocity = initial_weight, 0
    for learning_rate, gradient in zip(LEARNING_RATES, gradients, strict=True):
        velocity = 0.6 * velocity + gradient
        u, s, vt = np.linalg.svd((gradient + 0.6 * velocity).reshape(-1, shape[-1]), False)
        s /= np.linalg.norm(s)
        for _ in range(3):
            s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
        weight = weight * shape[-1] ** 0.5 / np.linalg.norm(weight)
        weight = weight - learning_rate * (u * s @ vt).reshape(shape)
    actual = apply_optimizer(initial_weight, gradients, name="muon")
    np.testing.assert_allclose(actual, weight, atol=1e-5)


def test_variables_are_assigned_to_parameter_groups():
    shapes = {"conv": (3, 3, 2, 2), "bias": (2,), "beta": (2,), "head": (2, 2)}
    variables = {name: keras.Variable(np.zeros(shape), name=name) for name, shape in shapes.items()}

    def resolve_groups(*groups):
        config = Config(optimizer={"name": "muon", "groups": list(groups)})
        return {
            name: (group.config.name, group.config.lr, group.config.momentum)
            for group in create_parameter_groups(config, variables, {})
            for name in group.names
        }

    assert resolve_groups({"match": "beta", "name": "sgd", "lr": 9}) == {
        "conv": ("muon", 0.2, 0.6),
        "bias": ("adamw", 0.003, 0.9),
        "beta": ("sgd", 9, 0.9),
        "head": ("adamw", 0.003, 0.9),
    }
    actual = resolve_groups({"match": "head|conv", "lr": 0.5})
    assert (actual["head"], actual["conv"]) == (("adamw", 0.5, 0.9), ("muon", 0.5, 0.6))
