import keras
import pytest
import tensorflow as tf
from fast_helpers import assert_tensors_close, compute_output_and_gradients, create_normal_tensor

from cifar10.fast import kernels


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        (kernels.silu, keras.activations.silu),
        (kernels.gelu, keras.activations.gelu),
        (kernels.relu6, keras.activations.relu6),
        (kernels.response_norm, lambda x: tf.nn.lrn(x, 4, 1, 0.001 / 9, 0.75)),
    ],
)
@pytest.mark.parametrize("scale", [1, 40])
def test_kernel_matches_reference(kernel, reference, scale):
    x = scale * create_normal_tensor(2, 3, 3, 16)
    assert_tensors_close(
        compute_output_and_gradients(kernel, x), compute_output_and_gradients(reference, x), 1e-5
    )


@pytest.mark.parametrize("kernel", [kernels.silu, kernels.gelu, kernels.response_norm])
def test_bfloat16_kernel_matches_float32(kernel):
    x = tf.cast(10 * create_normal_tensor(2, 3, 3, 16), tf.bfloat16)
    assert_tensors_close(
        compute_output_and_gradients(kernel, x),
        compute_output_and_gradients(kernel, tf.cast(x, tf.float32)),
        1e-2,
    )
