"""Convolution through the Fourier transform, written as matrix products.

A 3x3 convolution takes nine multiplications per pixel and channel pair; in the frequency
domain it takes about two. The feature maps are so small that the transform is fastest as two
matrix products, one per axis, so everything runs in the CPU's matmul kernels and TensorFlow
derives the gradients.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

# Up to this size, one product with a larger matrix beats a pass over memory for each axis.
_ONE_STAGE_SIZE = {tf.float32: 0, tf.bfloat16: 8}


class Plan(NamedTuple):
    """Constant matrices for one feature map size. A band is a vertical frequency's two rows."""

    to_bands: np.ndarray  # [2 * bands, size]
    to_factors: np.ndarray  # [bands, products, 2 * size]
    kernel_to_factors: np.ndarray  # [bands * products, taps]
    from_products: np.ndarray  # [bands, 2 * size, products]


def convolve(images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Equivalent to `tf.nn.conv2d(images, kernel, 1, "SAME")`, for square inputs, odd kernels."""
    size = images.shape[1]
    width, _, inputs, outputs = kernel.shape
    one_stage = size <= _ONE_STAGE_SIZE[images.dtype]
    forward, to_weights, inverse = _build_matrices(size, width, one_stage)
    pixels = _swap_leading_axes(tf.reshape(images, [-1, size * size, inputs]))
    factors = tf.reshape(_apply_matrices(forward, pixels), [len(to_weights), -1, inputs])
    weights = tf.reshape(_apply_matrices([to_weights], kernel), [-1, inputs, outputs])
    pixels = tf.reshape(_apply_matrices(inverse, factors @ weights), [size * size, -1, outputs])
    return tf.reshape(_swap_leading_axes(pixels), [-1, size, size, outputs])


def _apply_matrices(matrices: list[np.ndarray], x: tf.Tensor) -> tf.Tensor:
    """Apply each matrix, or stack of matrices, to the leading axes of `x`."""
    for matrix in matrices:
        x = tf.cast(matrix, x.dtype) @ tf.reshape(x, [*matrix.shape[:-2], matrix.shape[-1], -1])
    return x


def _build_matrices(size: int, width: int, one_stage: bool) -> tuple[list, np.ndarray, list]:
    """Return the matrices from pixels to factors, taps to weights, and products to pixels."""
    plan = _build_plan(size, width)
    if not one_stage:
        inverse = [plan.from_products, plan.to_bands.T]
        return [plan.to_bands, plan.to_factors], plan.kernel_to_factors, inverse
    rows = np.kron(plan.to_bands, np.eye(size, dtype=np.float32)).reshape(-1, 2 * size, size**2)
    used = plan.kernel_to_factors.any(axis=1)
    to_factors, from_products = (
        (columns @ rows).reshape(-1, size**2)[used]
        for columns in (plan.to_factors, plan.from_products.transpose(0, 2, 1))
    )
    return [to_factors], plan.kernel_to_factors[used], [from_products.T]


@functools.cache
def _build_plan(size: int, width: int) -> Plan:
    # Zero padding on one side covers both edges, because the transform is circular.
    period = size + width // 2
    phases = -2j * np.pi * np.arange(period)[:, None] / period
    basis = np.exp(phases * np.arange(size))
    tap_basis = np.exp(-phases * (np.arange(width) - width // 2))

    def expand_product(row: int, column: int, slots: tuple[complex, complex]) -> Iterator[tuple]:
        """Gauss's three real products for one complex one: (image, kernel, output) weights."""
        image = np.kron(slots, basis[column])
        kernel = np.kron(tap_basis[row], tap_basis[column])
        if 2 * row % period == 0 and 2 * column % period == 0:
            yield image.real, kernel.real, image.real / period**2
            return
        output = 2 * image / period**2  # doubled to account for its conjugate
        yield image.real + image.imag, kernel.real, output.real + output.imag
        yield image.real, kernel.imag - kernel.real, output.imag
        yield image.imag, kernel.real + kernel.imag, -output.real

    # The first and last vertical frequencies are real and need half the work: one band for both.
    real_rows = [0, period // 2] if period % 2 == 0 else [0]
    to_bands = [basis[0].real, basis[period // 2].real * (period % 2 == 0)]
    real_slots = zip(real_rows, [(1 + 0j, 0j), (0j, 1 + 0j)], strict=False)
    columns = range(period // 2 + 1)
    frequencies = [[(row, column, slots) for row, slots in real_slots for column in columns]]
    for row in range(1, (period + 1) // 2):
        to_bands += [basis[row].real, basis[row].imag]
        frequencies.append([(row, column, (1, 1j)) for column in range(period)])

    image, kernel, output = (
        np.zeros((len(frequencies), 3 * period, length), np.float32)
        for length in (2 * size, width * width, 2 * size)
    )
    for band, members in enumerate(frequencies):
        terms = (term for member in members for term in expand_product(*member))
        for index, term in enumerate(terms):
            image[band, index], kernel[band, index], output[band, index] = term
    kernel_to_factors = kernel.reshape(-1, width * width)
    return Plan(np.array(to_bands, np.float32), image, kernel_to_factors, output.transpose(0, 2, 1))


@tf.custom_gradient
def _swap_leading_axes(x: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """Transpose [a, b, c] to [b, a, c] by copying contiguous rows, in the gradient too."""

    def swap_axes(x: tf.Tensor) -> tf.Tensor:
        first, second, channels = x.shape
        order = tf.range(second)[:, None] + tf.range(first) * second
        return tf.gather(tf.reshape(x, [-1, channels]), order)

    return swap_axes(x), swap_axes
