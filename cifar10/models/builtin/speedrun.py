"""Networks that converge in a few epochs, based on Keller Jordan's airbench."""

from collections.abc import Sequence

import numpy as np
from keras import KerasTensor, initializers, layers
from numpy.lib.stride_tricks import sliding_window_view

from cifar10.models.builtin.blocks import create_bias_init, create_torch_init


def build_airbench(
    x: KerasTensor,
    num_classes: int,
    sample: np.ndarray | None,
    widths: Sequence[int] = (64, 256, 256),
    epsilon: float = 1e-12,
) -> KerasTensor:
    """The airbench94 network: a whitening layer, then stages of two convolutions."""
    x = _build_whitening(x, sample, "gelu", use_bias=True)
    return _build_head(_build_stages(x, widths, epsilon, "gelu", (3,)), num_classes)


def build_lean(
    x: KerasTensor,
    num_classes: int,
    sample: np.ndarray | None,
    widths: Sequence[int] = (64, 128, 256),
    epsilon: float = 1e-12,
    first_kernels: Sequence[int] = (2,),
    residual_end: bool = False,
) -> KerasTensor:
    """`airbench` without the operations that are most expensive on a CPU.

    With no whitening bias, backpropagation skips the first convolution, on the largest feature map.
    SiLU is cheaper than GELU. `first_kernels` are each stage's kernel size before pooling; other
    kernels are 3x3. `residual_end` adds a block on the last feature map, where it is cheapest.
    """
    x = _build_whitening(x, sample, "silu", use_bias=False)
    x = _build_stages(x, widths, epsilon, "silu", first_kernels, residual_end)
    return _build_head(x, num_classes)


def _build_whitening(
    x: KerasTensor, sample: np.ndarray | None, activation: str, use_bias: bool
) -> KerasTensor:
    bias = create_bias_init(12)
    layer = layers.Conv2D(
        24, 2, activation=activation, use_bias=use_bias, bias_initializer=bias, name="whiten"
    )
    x = layer(x)
    filters = _compute_whitening_filters(sample, 2)
    layer.kernel.assign(np.concatenate([filters, -filters], axis=3))
    layer.kernel.trainable = False
    return x


def _compute_whitening_filters(sample: np.ndarray | None, size: int) -> np.ndarray:
    """Return filters that decorrelate the patches of `sample` and equalize their variance."""
    length = size * size * 3
    if sample is None:  # the weights are about to be loaded
        return np.zeros((size, size, 3, length), np.float32)
    moments = np.zeros((length, length))
    for images in np.array_split(sample, -(-len(sample) // 50)):
        patches = sliding_window_view(images, (size, size, 3), axis=(1, 2, 3)).reshape(-1, length)
        moments += patches.T @ patches * (len(images) / len(patches) / len(sample))
    eigenvalues, eigenvectors = np.linalg.eigh(moments)
    filters = eigenvectors / np.sqrt(eigenvalues.clip(0) + 5e-4)
    return filters.reshape(size, size, 3, length).astype(np.float32)


def _build_stages(
    x: KerasTensor,
    widths: Sequence[int],
    epsilon: float,
    activation: str,
    first_kernels: Sequence[int],
    residual_end: bool = False,
) -> KerasTensor:
    for stage, width in enumerate(widths, 1):
        size = first_kernels[stage - 1] if stage <= len(first_kernels) else 3
        x = _build_block(x, width, epsilon, f"group{stage}_1", size, pool=True)
        pooled = layers.Activation(activation)(x)
        x = layers.Activation(activation)(_build_block(pooled, width, epsilon, f"group{stage}_2"))
        if residual_end and stage == len(widths):
            x = layers.Add()([_build_block(x, width, epsilon, f"group{stage}_3"), pooled])
            x = layers.Activation(activation)(x)
    return x


def _build_block(
    x: KerasTensor, width: int, epsilon: float, name: str, size: int = 3, pool: bool = False
) -> KerasTensor:
    padding, init = "same" if size % 2 else "valid", create_torch_init()
    conv = layers.Conv2D(
        width, size, padding=padding, use_bias=False, kernel_initializer=init, name=f"{name}_conv"
    )
    x = conv(x)
    _init_as_identity(conv)
    x = layers.MaxPooling2D()(x) if pool else x
    return layers.BatchNormalization(
        momentum=0.6, epsilon=epsilon, scale=False, name=f"{name}_shift"
    )(x)


def _init_as_identity(layer: layers.Conv2D) -> None:
    """Dirac initialization: each of the first filters copies one input channel."""
    kernel = layer.kernel.numpy()
    channels = np.arange(min(kernel.shape[2:]))
    kernel[..., channels] = 0
    kernel[len(kernel) // 2, len(kernel) // 2, channels, channels] = 1
    layer.kernel.assign(kernel)


def _build_head(x: KerasTensor, num_classes: int) -> KerasTensor:
    unit_variance = initializers.RandomUniform(-(3**0.5), 3**0.5)
    dense = layers.Dense(
        num_classes, use_bias=False, kernel_initializer=unit_variance, name="scaled_head"
    )
    return layers.Rescaling(1 / x.shape[-1])(dense(layers.GlobalMaxPooling2D()(x)))
