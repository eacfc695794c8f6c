"""Selects each convolution's fastest CPU algorithm, from its shapes and never by timing."""

from collections.abc import Callable

import keras
import tensorflow as tf

from cifar10.fast import spectral
from cifar10.fast.graph import Mode
from cifar10.fast.kernels import apply_affine

# Cost of the Fourier transforms per output value, in multiplications.
# They are memory-bound, so they cost more relative to bfloat16's faster matmuls.
_TRANSFORM_COST = {tf.float32: 40, tf.bfloat16: 65}
# Transforming the kernel costs about as much as this many additional images.
_KERNEL_COST_IMAGES = {tf.float32: 35, tf.bfloat16: 50}


def convolve(layer: keras.layers.Conv2D, x: tf.Tensor, mode: Mode) -> tf.Tensor:
    kernel, on_cpu = tf.cast(layer.kernel, x.dtype), not mode.xla
    if on_cpu and (patches := _extract_patches(layer, x)) is not None:
        return apply_affine(patches, kernel, None)
    if on_cpu and x.shape[0] == 1:  # a batch of 1 would use oneDNN's reference implementation
        return convolve(layer, tf.concat([x, x], 0), mode)[:1]
    if on_cpu and layer.trainable and mode.needs_weight_gradients:  # or it forces unused ones
        x, kernel = _enforce_order(x, kernel)
    if on_cpu and _is_spectral_faster(layer, x):
        return spectral.convolve(x, kernel)
    return tf.nn.conv2d(x, kernel, layer.strides, layer.padding.upper())


def _extract_patches(layer: keras.layers.Conv2D, x: tf.Tensor) -> tf.Tensor | None:
    """Flatten non-overlapping windows to vectors, for which a matmul is faster; else None."""
    (batch_size, rows, columns, channels), (height, width) = x.shape, layer.kernel_size
    if layer.strides != layer.kernel_size or rows % height or columns % width:
        return None
    if height > 1:
        strips = tf.reshape(x, [-1, height, columns // width, width * channels])
        x = tf.transpose(strips, [0, 2, 1, 3])
    return tf.reshape(x, [batch_size, rows // height, columns // width, -1])


@tf.custom_gradient
def _enforce_order(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tuple[tf.Tensor, tf.Tensor], Callable]:
    """An identity with control dependencies: one layer finishes before the next starts.

    TensorFlow would otherwise transform all kernels first and compute their gradients last,
    keeping the tensors for both in memory in between.
    """

    def run_after(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([first]):
            return tf.identity(second)

    return (x, run_after(x, kernel)), lambda dx, dkernel: (run_after(dkernel, dx), dkernel)


def _is_spectral_faster(layer: keras.layers.Conv2D, x: tf.Tensor) -> bool:
    """Compare operation counts, not timings, so that rounding is reproducible."""
    batch_size, size, columns, channels = x.shape
    width = layer.kernel_size[0]
    is_same = layer.strides == (1, 1) and layer.padding == "same"
    supported = is_same and layer.kernel_size[1] == width
    if not supported or width % 2 == 0 or size != columns or x.dtype not in _TRANSFORM_COST:
        return False
    if size < width:  # oneDNN has only a reference implementation for this, 100 times slower
        return True
    pairs, products = channels * layer.filters, 1.5 * (size + width // 2) ** 2
    matmul_cost = pairs * (1 + _KERNEL_COST_IMAGES[x.dtype] / batch_size)
    transform_cost = (channels + layer.filters) * _TRANSFORM_COST[x.dtype] * max(1, size / 16)
    return products * (matmul_cost + transform_cost) < size * size * width * width * pairs


def convolve_depthwise(
    layer: keras.Layer, x: tf.Tensor, kernel: tf.Tensor, on_cpu: bool
) -> tf.Tensor:
    """For many shapes, oneDNN's gradients use a reference implementation, up to 50 times slower."""
    strides, padding = [1, *layer.strides, 1], layer.padding.upper()
    if not on_cpu:
        return tf.nn.depthwise_conv2d(x, tf.cast(kernel, x.dtype), strides, padding)

    @tf.custom_gradient
    def apply_filter(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        y = tf.nn.depthwise_conv2d(x, tf.cast(kernel, x.dtype), strides, padding)

        def compute_gradients(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            dtype = x.dtype if layer.strides == (1, 1) else tf.float32
            dx = tf.nn.depthwise_conv2d_backprop_input(
                x.shape, tf.cast(kernel, dtype), tf.cast(dy, dtype), strides, padding
            )
            is_optimized = kernel.shape[:2] == (3, 3) and min(x.shape[1:3]) >= 3
            # With explicit padding, TensorFlow uses its native kernel instead of oneDNN.
            dtype = x.dtype if is_optimized else tf.float32
            filter_padding = padding if is_optimized else _compute_padding(layer, x, y)
            dkernel = tf.nn.depthwise_conv2d_backprop_filter(
                tf.cast(x, dtype), kernel.shape, tf.cast(dy, dtype), strides, filter_padding
            )
            return tf.cast(dx, x.dtype), tf.cast(dkernel, kernel.dtype)

        return y, compute_gradients

    return apply_filter(x, tf.convert_to_tensor(kernel))


def _compute_padding(layer: keras.Layer, x: tf.Tensor, y: tf.Tensor) -> list[list[int]]:
    axes = zip(x.shape[1:3], y.shape[1:3], layer.strides, layer.kernel_size, strict=True)
    totals = (max(0, (new - 1) * stride + width - old) for old, new, stride, width in axes)
    return [[0, 0], *([n // 2, n - n // 2] for n in totals), [0, 0]]
