import keras
import pytest
import tensorflow as tf
from fast_helpers import (
    assert_tensors_close,
    build_mixed_layer_model,
    compute_output_and_gradients,
    create_normal_tensor,
)
from keras import layers

from cifar10.fast import FastModel, convolutions


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 5e-2)])
def test_fast_model_matches_keras(training, precision, tolerance, monkeypatch):
    monkeypatch.setattr(
        convolutions, "_is_spectral_faster", lambda layer, _: layer.strides == (1, 1)
    )
    reference, model_copy, x = (
        build_mixed_layer_model(),
        build_mixed_layer_model(),
        create_normal_tensor(8, 14, 14, 3),
    )
    fast_model = FastModel(model_copy, precision)
    expected = compute_output_and_gradients(
        lambda x: reference(x, training=training), x, variables=reference.trainable_weights
    )
    actual = compute_output_and_gradients(
        lambda x: fast_model(x, training), x, variables=model_copy.trainable_weights
    )
    assert_tensors_close(actual, expected, tolerance)
    assert_tensors_close(
        model_copy.non_trainable_weights, reference.non_trainable_weights, tolerance
    )


@pytest.mark.parametrize("shape", [(4, 4, 3), (5,)])
def test_stacked_microbatches_have_separate_batch_norm_statistics(shape):
    inputs, x = keras.Input(shape), create_normal_tensor(6, *shape)
    model = keras.Model(inputs, layers.BatchNormalization()(inputs))
    expected = compute_output_and_gradients(
        lambda x: tf.concat([model(microbatch, training=True) for microbatch in tf.split(x, 2)], 0),
        x,
    )
    assert_tensors_close(
        compute_output_and_gradients(lambda x: FastModel(model)(x, True, microbatches=2), x),
        expected,
        1e-5,
    )
