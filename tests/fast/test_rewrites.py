import keras
import numpy as np
import pytest
from fast_helpers import (
    assert_matches_keras,
    assert_tensors_close,
    compute_output_and_gradients,
    create_normal_tensor,
)
from keras import layers

from cifar10.fast import FastModel


@pytest.mark.parametrize("shape", [(3, 3, 5), (4, 5), (5,)])
@pytest.mark.parametrize("affine", [True, False])
def test_inference_mode_batch_norm_matches_keras(shape, affine):
    inputs, x = keras.Input(shape), 100 + create_normal_tensor(6, *shape)
    layer = layers.BatchNormalization(center=affine, scale=affine)
    model = keras.Model(inputs, layer(inputs, training=False))
    rng = np.random.default_rng(0)
    layer.set_weights([rng.uniform(0.5, 2, 5) for _ in layer.weights])
    layer.moving_mean.assign_add(np.full(5, 100, np.float32))
    weights = model.trainable_weights
    actual = compute_output_and_gradients(lambda x: FastModel(model)(x, True), x, variables=weights)
    assert_tensors_close(actual, compute_output_and_gradients(model, x, variables=weights), 1e-4)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 6e-2)])
def test_transformer_block_matches_keras(precision, tolerance):
    keras.utils.set_random_seed(0)
    inputs, x = keras.Input((5, 12)), create_normal_tensor(3, 5, 12)
    keys = layers.LayerNormalization()(inputs)
    y = layers.MultiHeadAttention(2, 4)(layers.Cropping1D((0, 2))(keys), keys)
    model = keras.Model(
        inputs, layers.Dense(7, "gelu")(layers.EinsumDense("btc,c->btc", (3, 12))(y))
    )
    fast_model = FastModel(model, precision)
    assert all(node.kernel for node in fast_model.graph.nodes)
    weights = [w for w in model.weights if "key/bias" not in w.path]  # softmax cancels that bias
    actual = compute_output_and_gradients(lambda x: fast_model(x, True), x, variables=weights)
    assert_tensors_close(
        actual, compute_output_and_gradients(model, x, variables=weights), tolerance
    )


def test_patch_embedding_and_resampling_avoid_einsum_and_conv2d():
    def build(x):
        x = layers.EinsumDense("bhwc,wx->bhxc", (5, 9, 3))(x)
        x = keras.ops.einsum("bhwc,hy->bywc", x, create_normal_tensor(5, 6).numpy())
        return layers.Conv2D(4, (2, 3), (2, 3))(x)

    operation_types = {operation.type for operation in assert_matches_keras(build, (5, 4, 3))}
    assert not operation_types & {"Einsum", "Conv2D"}


def test_dropout_mask_matches_keras():
    def build(x):
        return layers.Dropout(0.3)(x * layers.MultiHeadAttention(2, 4, dropout=0.4)(x, x))

    assert "Einsum" not in {operation.type for operation in assert_matches_keras(build, (5, 12))}
