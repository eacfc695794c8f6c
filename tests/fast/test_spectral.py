import pytest
import tensorflow as tf
from fast_helpers import assert_tensors_close, compute_output_and_gradients, create_normal_tensor

from cifar10.fast import spectral


@pytest.mark.parametrize(
    ("size", "width"), [(1, 3), (2, 3), (2, 5), (3, 3), (4, 3), (7, 3), (8, 3), (11, 5), (12, 5)]
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(tf.float32, 1e-5), (tf.bfloat16, 3e-2)])
def test_spectral_convolution_matches_conv2d(size, width, dtype, tolerance):
    x, kernel = create_normal_tensor(3, size, size, 4), create_normal_tensor(width, width, 4, 5)
    expected = compute_output_and_gradients(
        lambda x, kernel: tf.nn.conv2d(x, kernel, 1, "SAME"), x, kernel
    )
    actual = compute_output_and_gradients(
        spectral.convolve, tf.cast(x, dtype), tf.cast(kernel, dtype)
    )
    assert_tensors_close(actual, expected, tolerance)
