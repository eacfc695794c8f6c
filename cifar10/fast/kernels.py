"""Faster implementations of built-in Keras layers. Each is tested against the original."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

# Keras has no local response normalization layer. A nested model with this name represents it.
RESPONSE_NORM = "tutorial_response_norm"
RADIUS = 4
ALPHA = 0.001 / 9


def apply_batch_norm(layer: keras.layers.BatchNormalization, x: tf.Tensor) -> tf.Tensor:
    """Training mode, as one fused operation. Keras takes a dozen passes in float32."""
    y, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
        x=x, mean=[], variance=[], epsilon=layer.epsilon, **_get_scale_offset(layer, x)
    )
    count = x.shape.num_elements() // x.shape[-1]
    _update_moving_statistics(layer, mean, variance * ((count - 1) / count))
    return y


def apply_frozen_batch_norm(layer: keras.layers.BatchNormalization, x: tf.Tensor) -> tf.Tensor:
    """Inference mode, in one pass over memory. oneDNN's kernel takes several times as long."""
    mean, variance = map(tf.convert_to_tensor, (layer.moving_mean, layer.moving_variance))
    scale, offset = _get_scale_offset(layer, x).values()
    return _normalize(x, mean, scale * tf.math.rsqrt(variance + layer.epsilon), offset)


def _get_scale_offset(layer: keras.Layer, x: tf.Tensor) -> dict[str, tf.Tensor]:
    return {
        "scale": tf.convert_to_tensor(layer.gamma) if layer.scale else tf.ones(x.shape[-1]),
        "offset": tf.convert_to_tensor(layer.beta) if layer.center else tf.zeros(x.shape[-1]),
    }


def apply_ghost_batch_norm(layer: keras.Layer, x: tf.Tensor, microbatches: int) -> tf.Tensor:
    """Ghost BatchNorm: training mode, with separate statistics for each microbatch."""
    stacked = tf.reshape(tf.cast(x, tf.float32), [microbatches, -1, x.shape[-1]])
    mean, variance = tf.nn.moments(stacked, 1, keepdims=True)
    _update_moving_statistics(layer, tf.reduce_mean(mean, (0, 1)), tf.reduce_mean(variance, (0, 1)))
    weights = (layer.beta, layer.gamma)
    beta, gamma = (None if w is None else tf.convert_to_tensor(w) for w in weights)
    y = tf.nn.batch_normalization(stacked, mean, variance, beta, gamma, layer.epsilon)
    return tf.cast(tf.reshape(y, x.shape), x.dtype)


def _update_moving_statistics(layer: keras.Layer, mean: tf.Tensor, variance: tf.Tensor) -> None:
    for moving, batch_value in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
        old = tf.convert_to_tensor(moving)
        moving.assign(layer.momentum * old + (1 - layer.momentum) * batch_value)


def _fuse(function: Callable) -> Callable:
    """Compile element-wise arithmetic into one pass over memory, computing in float32."""

    def run_fused(*tensors: tf.Tensor) -> tf.Tensor:
        return tf.cast(function(*(tf.cast(x, tf.float32) for x in tensors)), tensors[0].dtype)

    return tf.function(run_fused, jit_compile=True, autograph=False)


@tf.custom_gradient
def silu(x: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """TensorFlow fuses this into a oneDNN kernel, provided that nothing else uses the sigmoid."""
    return x * tf.sigmoid(x), lambda dy: _compute_silu_grad(x, dy)


@_fuse
def _compute_silu_grad(x: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
    gate = 0.5 + 0.5 * tf.tanh(0.5 * x)  # the sigmoid, in the form that compiles best
    return dy * gate * (1 + x * (1 - gate))


@tf.custom_gradient
def relu6(x: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    y = _compute_relu6(x)
    return y, lambda dy: _compute_relu6_grad(y, dy)


_compute_relu6 = _fuse(tf.nn.relu6)
_compute_relu6_grad = _fuse(lambda y, dy: tf.where((y > 0) & (y < 6), dy, 0.0))


@tf.custom_gradient
def gelu(x: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """Exact GELU, not the tanh approximation."""
    return _compute_gelu(x), lambda dy: _compute_gelu_grad(x, dy)


def _compute_normal_cdf(x: tf.Tensor) -> tf.Tensor:
    return 0.5 + 0.5 * tf.math.erf(x * 0.5**0.5)


@_fuse
def _compute_gelu(x: tf.Tensor) -> tf.Tensor:
    return x * _compute_normal_cdf(x)


@_fuse
def _compute_gelu_grad(x: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
    return dy * (_compute_normal_cdf(x) + x * tf.exp(-0.5 * x * x) * (2 * np.pi) ** -0.5)


@tf.custom_gradient
def response_norm(x: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """Local response normalization. The sum over adjacent channels is a banded matmul."""
    channel = np.arange(x.shape[-1])
    band = tf.cast((abs(channel[:, None] - channel) <= RADIUS) * ALPHA, x.dtype)
    rows = tf.reshape(x, [-1, len(channel)])
    sums = (rows * rows) @ band

    def compute_grad(dy: tf.Tensor) -> tf.Tensor:
        dy = tf.reshape(dy, rows.shape)
        neighbor_grad = _compute_lrn_scale_grad(rows, sums, dy) @ band
        return tf.reshape(_compute_lrn_grad(rows, sums, dy, neighbor_grad), x.shape)

    return tf.reshape(_compute_lrn(rows, sums), x.shape), compute_grad


def _compute_lrn_scale(sums: tf.Tensor) -> tf.Tensor:
    root = tf.math.rsqrt(1 + sums)
    return root * tf.sqrt(root)


@_fuse
def _compute_lrn(x: tf.Tensor, sums: tf.Tensor) -> tf.Tensor:
    return x * _compute_lrn_scale(sums)


@_fuse
def _compute_lrn_scale_grad(x: tf.Tensor, sums: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
    return -0.75 * dy * x * _compute_lrn_scale(sums) / (1 + sums)


@_fuse
def _compute_lrn_grad(
    x: tf.Tensor, sums: tf.Tensor, dy: tf.Tensor, neighbor_grad: tf.Tensor
) -> tf.Tensor:
    return dy * _compute_lrn_scale(sums) + 2 * x * neighbor_grad


def apply_layer_norm(
    x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float, dtype: tf.DType
) -> tf.Tensor:
    """Normalize over the last axis, and return the result in `dtype`."""

    @tf.custom_gradient
    def normalize(x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        y = _compute_layer_norm(x, gamma, beta, epsilon, dtype)
        return y, lambda dy: _compute_layer_norm_grad(x, gamma, dy, epsilon)

    return normalize(x, gamma, beta)


def _standardize(x: tf.Tensor, epsilon: float) -> tuple[tf.Tensor, tf.Tensor]:
    x = tf.cast(x, tf.float32)
    centered = x - tf.reduce_mean(x, -1, keepdims=True)
    scale = tf.math.rsqrt(tf.reduce_mean(centered * centered, -1, keepdims=True) + epsilon)
    return centered * scale, scale


@tf.function(jit_compile=True, autograph=False)
def _compute_layer_norm(
    x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float, dtype: tf.DType
) -> tf.Tensor:
    return tf.cast(_standardize(x, epsilon)[0] * gamma + beta, dtype)


@tf.function(jit_compile=True, autograph=False)
def _compute_layer_norm_grad(
    x: tf.Tensor, gamma: tf.Tensor, dy: tf.Tensor, epsilon: float
) -> tuple:
    (z, scale), dy = _standardize(x, epsilon), tf.cast(dy, tf.float32)
    dz = dy * gamma
    dx = dz - tf.reduce_mean(dz, -1, keepdims=True) - z * tf.reduce_mean(dz * z, -1, keepdims=True)
    return tf.cast(dx * scale, x.dtype), sum_columns(dy * z), sum_columns(dy)


def sum_columns(x: tf.Tensor) -> tf.Tensor:
    """Sum over all axes but the last, as a matmul: `reduce_sum` there is many times slower."""
    rows = tf.reshape(x, [-1, x.shape[-1]])
    return (tf.ones([1, rows.shape[0]], x.dtype) @ rows)[0]


def apply_affine(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None) -> tf.Tensor:
    """Compute `x @ kernel + bias` on the last axis as a single matmul, in `x.dtype`."""
    y = tf.reshape(x, [-1, x.shape[-1]]) @ tf.cast(tf.reshape(kernel, [x.shape[-1], -1]), x.dtype)
    if bias is not None:
        y = tf.nn.bias_add(y, tf.cast(tf.reshape(bias, [-1]), x.dtype))
    return tf.reshape(y, [*x.shape[:-1], -1])


@tf.custom_gradient
def scale_channels(x: tf.Tensor, scale: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    def compute_grad(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return multiply(dy, scale), tf.cast(sum_columns(multiply(dy, x)), scale.dtype)

    return multiply(x, scale), compute_grad


multiply = _fuse(tf.multiply)
_normalize = _fuse(lambda x, mean, scale, offset: (x - mean) * scale + offset)


def resample_rows(x: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """`weights` is [old size, new size]. Unlike `einsum`, this never transposes the images."""
    rows = tf.transpose(weights) @ tf.reshape(x, [*x.shape[:2], -1])
    return tf.reshape(rows, [x.shape[0], -1, *x.shape[2:]])


def resample_columns(x: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    expanded = tf.convert_to_tensor(weights)[:, None, :, None] * tf.eye(x.shape[3])[:, None]
    columns = apply_affine(tf.reshape(x, [*x.shape[:2], -1]), expanded, None)
    return tf.reshape(columns, [*x.shape[:2], -1, x.shape[3]])


def compute_attention(
    queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, heads: int, dropout: Callable
) -> tf.Tensor:
    """`queries`, `keys` and `values` are [batch, tokens, heads * head_dim]."""
    q, k, v = (
        tf.transpose(tf.reshape(x, [*x.shape[:2], heads, -1]), [0, 2, 1, 3])
        for x in (queries, keys, values)
    )
    weights = _apply_softmax(tf.matmul(q, k, transpose_b=True), tf.constant(q.shape[-1] ** -0.5))
    return tf.reshape(tf.transpose(dropout(weights) @ v, [0, 2, 1, 3]), [*queries.shape[:2], -1])


@tf.custom_gradient
def _apply_softmax(x: tf.Tensor, scale: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    y = _compute_softmax(x, scale)
    return y, lambda dy: (_compute_softmax_grad(y, dy, scale), None)


@_fuse
def _compute_softmax(x: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    return tf.nn.softmax(x * scale)


@_fuse
def _compute_softmax_grad(y: tf.Tensor, dy: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    return scale * y * (dy - tf.reduce_sum(dy * y, -1, keepdims=True))
