"""Helpers for tests/fast: outputs and gradients, compared with those of Keras."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from cifar10.fast import FastModel, list_layers
from cifar10.models.builtin import tutorial


def compute_output_and_gradients(function, *inputs, variables=()):
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        output = function(*inputs)
    upstream = tf.cast(tf.random.stateless_normal(output.shape, [1, 2]), output.dtype)
    return [output, *tape.gradient(output, [*inputs, *variables], upstream)]


def assert_tensors_close(actual, expected, tolerance):
    """Assert that the relative L2 error of each tensor in `actual` is within `tolerance`."""
    for pair in zip(actual, expected, strict=True):
        tensor, reference = (tf.cast(x, tf.float32).numpy() for x in pair)
        assert np.linalg.norm(tensor - reference) <= tolerance * np.linalg.norm(reference)


def create_normal_tensor(*shape):
    return tf.random.stateless_normal(shape, [len(shape), shape[0]])


def build_mixed_layer_model():
    keras.utils.set_random_seed(0)
    inputs = keras.Input((14, 14, 3))
    x = layers.Conv2D(96, 3, 2, "same", activation="gelu")(inputs)
    inner = keras.Sequential([layers.Conv2D(96, 3, padding="same", use_bias=False)])
    x = layers.Add()([x, layers.BatchNormalization(momentum=0.7)(inner(x))])
    x = layers.Activation("silu")(layers.BatchNormalization(scale=False)(x, training=False))
    x = layers.DepthwiseConv2D(3)(tutorial.response_norm(x, 1)) * 2
    return keras.Model(inputs, layers.Dense(5)(layers.Flatten()(layers.AveragePooling2D(2)(x))))


def assert_matches_keras(build, shape, precision="float32", tolerance=1e-4):
    """Compare a traced FastModel with Keras, and return the operations of the traced graph."""
    models, x = [], create_normal_tensor(4, *shape)
    for _ in range(2):
        keras.utils.set_random_seed(0)
        inputs = keras.Input(shape)
        models.append(keras.Model(inputs, build(inputs)))
    (reference, model_copy), fast_model = models, FastModel(models[1], precision)
    weights = [[w for w in m.trainable_weights if "key/bias" not in w.path] for m in models]
    expected = compute_output_and_gradients(
        lambda x: reference(x, training=True), x, variables=weights[0]
    )
    traced = tf.function(
        lambda x: compute_output_and_gradients(
            lambda x: fast_model(x, True), x, variables=weights[1]
        ),
        autograph=False,
    ).get_concrete_function(x)
    assert_tensors_close(traced(x), expected, tolerance)
    assert_tensors_close(
        model_copy.non_trainable_weights, reference.non_trainable_weights, tolerance
    )
    assert not any("call" in vars(layer) for layer in list_layers(model_copy))
    return traced.graph.get_operations()
