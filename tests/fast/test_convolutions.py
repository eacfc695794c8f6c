import numpy as np
import pytest
from fast_helpers import (
    assert_matches_keras,
    assert_tensors_close,
    compute_output_and_gradients,
    create_normal_tensor,
)
from keras import layers

from cifar10.fast import convolutions
from cifar10.fast.graph import Mode


def test_convolution_supports_batch_size_one():
    layer, x = layers.Conv2D(4, 3, use_bias=False), create_normal_tensor(1, 5, 5, 3)
    expected = compute_output_and_gradients(layer, x)
    assert_tensors_close(
        compute_output_and_gradients(
            lambda x: convolutions.convolve(layer, x, Mode(True, x.dtype, False)), x
        ),
        expected,
        1e-5,
    )


@pytest.mark.parametrize("seed", range(12))
def test_randomly_shaped_convolutions_match_keras(seed):
    rng = np.random.default_rng(seed)
    padding, stride = ("same", "valid")[seed % 2], int(rng.integers(1, 4))
    kernel_size = tuple(rng.choice([1, 2, 3, 3, 5], 2).tolist())
    shape = (*(rng.integers(1, 7, 2) + np.array(kernel_size) * (padding == "valid")).tolist(), 3)

    def build(x):
        x = layers.DepthwiseConv2D(kernel_size, stride, padding, 1 + seed % 3, activation="tanh")(x)
        x = layers.SeparableConv2D(4, 3, 1 + seed // 6, "same")(x)
        patch_size = (x.shape[1], 1) if seed % 4 else (1, x.shape[2])
        return layers.Conv2D(2, 1)(layers.Conv2D(5, patch_size, patch_size, padding)(x))

    precision = ("float32", 1e-4) if seed % 3 else ("bfloat16", 4e-2)
    assert_matches_keras(build, shape, *precision)
