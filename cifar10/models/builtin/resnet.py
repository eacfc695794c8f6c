"""Residual networks: He et al.'s, kuangliu's ResNet-18, Wide ResNet and David Page's ResNet-9."""

from collections.abc import Callable
from typing import Any

from keras import KerasTensor, initializers, layers, ops

from cifar10.models.builtin.blocks import create_bias_init, create_torch_init, relu


def create_he_init() -> initializers.Initializer:
    return initializers.VarianceScaling(2, "fan_in", "untruncated_normal")


def apply_conv(
    x: KerasTensor, width: int, name: str, init: Any, *, size: int = 3, stride: int = 1
) -> KerasTensor:
    """Apply a convolution without bias. The output size is the input size divided by `stride`."""
    if stride > 1 and size > 1:  # "same" would center the window on the odd pixels
        x = layers.ZeroPadding2D(size // 2)(x)
    padding = "same" if stride == 1 else "valid"
    return layers.Conv2D(
        width, size, stride, padding, use_bias=False, kernel_initializer=init, name=name
    )(x)


def apply_norm(x: KerasTensor, name: str) -> KerasTensor:
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=name)(x)


def _list_blocks(widths: list[int], block_count: int) -> list[tuple[str, int, int]]:
    """Return each block's name, width and stride."""
    return [
        (f"stage{stage}_block{block}", width, 2 if stage > 1 and block == 1 else 1)
        for stage, width in enumerate(widths, 1)
        for block in range(1, block_count + 1)
    ]


def _build_branch(
    x: KerasTensor, name: str, width: int, stride: int, init: Callable
) -> KerasTensor:
    x = apply_conv(x, width, f"{name}_conv1", init(), stride=stride)
    x = relu(apply_norm(x, f"{name}_norm1"))
    return apply_norm(apply_conv(x, width, f"{name}_conv2", init()), f"{name}_norm2")


def _build_head(x: KerasTensor, num_classes: int, kernel: object, bias: object) -> KerasTensor:
    dense = layers.Dense(
        num_classes, kernel_initializer=kernel, bias_initializer=bias, name="logits"
    )
    return dense(layers.GlobalAveragePooling2D()(x))


def build_cifar_resnet(x: KerasTensor, num_classes: int, depth: int) -> KerasTensor:
    """Section 4.2 of He et al. 2015, with parameter-free shortcuts (option A)."""
    x = relu(apply_norm(apply_conv(x, 16, "stem_conv", create_he_init()), "stem_norm"))
    for name, width, stride in _list_blocks([16, 32, 64], (depth - 2) // 6):
        shortcut = x
        if stride > 1:
            even_pixels = layers.MaxPooling2D(1, stride)(x)
            shortcut = ops.pad(even_pixels, [[0, 0], [0, 0], [0, 0], [width // 4, width // 4]])
        x = relu(layers.Add()([_build_branch(x, name, width, stride, create_he_init), shortcut]))
    return _build_head(x, num_classes, create_he_init(), create_bias_init(64))


def build_resnet18(x: KerasTensor, num_classes: int) -> KerasTensor:
    x = relu(apply_norm(apply_conv(x, 64, "stem_conv", create_torch_init()), "stem_norm"))
    for name, width, stride in _list_blocks([64, 128, 256, 512], 2):
        shortcut = x
        if stride > 1:
            init = create_torch_init()
            shortcut = apply_conv(x, width, f"{name}_shortcut", init, size=1, stride=stride)
            shortcut = apply_norm(shortcut, f"{name}_shortcut_norm")
        x = relu(layers.Add()([_build_branch(x, name, width, stride, create_torch_init), shortcut]))
    return _build_head(x, num_classes, create_torch_init(), create_bias_init(512))


def build_wide_resnet(
    x: KerasTensor, num_classes: int, depth: int = 28, widen: int = 10, dropout: float = 0
) -> KerasTensor:
    x = apply_conv(x, 16, "stem_conv", create_he_init())
    for name, width, stride in _list_blocks([16 * widen, 32 * widen, 64 * widen], (depth - 4) // 6):
        y = relu(apply_norm(x, f"{name}_norm1"))
        if x.shape[-1] != width:
            x = apply_conv(y, width, f"{name}_shortcut", create_he_init(), size=1, stride=stride)
        y = apply_conv(y, width, f"{name}_conv1", create_he_init(), stride=stride)
        y = relu(apply_norm(y, f"{name}_norm2"))
        y = layers.Dropout(dropout)(y) if dropout else y
        x = layers.Add()([apply_conv(y, width, f"{name}_conv2", create_he_init()), x])
    return _build_head(relu(apply_norm(x, "last_norm")), num_classes, create_torch_init(), "zeros")


def build_resnet9(x: KerasTensor, num_classes: int) -> KerasTensor:
    def build_block(x: KerasTensor, width: int, name: str) -> KerasTensor:
        x = apply_conv(x, width, f"{name}_conv", create_torch_init())
        return relu(apply_norm(x, f"{name}_norm"))

    x = build_block(x, 64, "stem")
    for stage, width in enumerate([128, 256, 512], 1):
        x = layers.MaxPooling2D()(build_block(x, width, f"stage{stage}"))
        if stage != 2:
            y = build_block(x, width, f"stage{stage}_branch1")
            x = layers.Add()([x, build_block(y, width, f"stage{stage}_branch2")])
    dense = layers.Dense(
        num_classes, use_bias=False, kernel_initializer=create_torch_init(), name="logits"
    )
    return layers.Rescaling(0.125)(dense(layers.GlobalMaxPooling2D()(x)))
