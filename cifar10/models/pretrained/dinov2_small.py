"""DINOv2's small vision transformer (Oquab et al. 2023), with Meta's self-supervised weights."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import KerasTensor, layers, ops

from cifar10.models.pretrained import Backbone, compute_bicubic_matrix

_PATCH, _WIDTH, _HEADS, _BLOCKS = 14, 384, 6, 12


def build_features(
    pixels: KerasTensor, backbone: Backbone, size: int | None = None, blocks: int = _BLOCKS
) -> KerasTensor:
    """`size` is the image size that the transformer sees; unset, the data's, from 98 to 224."""
    full_grid = round((size or min(max(pixels.shape[1], 98), 224)) / _PATCH)
    grid = max(1, round(full_grid * backbone.scale))
    patches = layers.Conv2D(_WIDTH, _PATCH, _PATCH, kernel_initializer="zeros", name="patches")
    x = backbone(patches, _extract_patch_weights, backbone.preprocess(pixels, grid * _PATCH))
    x = layers.ZeroPadding1D((1, 0))(layers.Reshape((grid * grid, _WIDTH))(x))
    # Keras has no layer that just adds a learned table, but a Dense layer on the number 1 is one.
    ones = layers.Rescaling(0, 1)(pixels[:, 0, 0, :1])
    table = layers.Dense((1 + full_grid**2) * _WIDTH, use_bias=False, name="positions")
    positions = backbone(table, lambda w: [_extract_positions(w, full_grid)], ones)
    positions = layers.Reshape((-1, _WIDTH))(positions)
    if grid != full_grid:
        positions = ops.einsum("btc,tu->buc", positions, _compute_grid_resize(full_grid, grid))
    # Rescaling gives float32, so what the blocks add from here on is never rounded to 16 bits.
    x = layers.Rescaling(1)(layers.Add()([x, positions]))
    for index in range(blocks):
        x = _add_block(x, backbone, index, unused_tokens=grid**2 if index == blocks - 1 else 0)
    norm = layers.LayerNormalization(epsilon=1e-6, name="last_norm")
    return layers.Reshape((_WIDTH,))(backbone(norm, _extract_pairs("layernorm"), x))


def _add_block(x: KerasTensor, backbone: Backbone, index: int, unused_tokens: int) -> KerasTensor:
    source, prefix = f"encoder.layer.{index}", f"block{index}"
    zero_init = {"kernel_initializer": "zeros"}  # drawing 21 million numbers would take a second

    def add_norm(x: KerasTensor, n: int) -> KerasTensor:
        layer = layers.LayerNormalization(epsilon=1e-6, name=f"{prefix}_norm{n}")
        return backbone(layer, _extract_pairs(f"{source}.norm{n}"), x)

    def add_residual(x: KerasTensor, branch: KerasTensor, n: int) -> KerasTensor:
        scale = layers.EinsumDense(
            "btc,c->btc", (None, _WIDTH), name=f"{prefix}_scale{n}", **zero_init
        )
        scaled = backbone(scale, lambda w: [w[f"{source}.layer_scale{n}.lambda1"]], branch)
        return layers.Add()([x, scaled])

    queries = keys = add_norm(x, 1)
    if unused_tokens:  # only the last block's class token is read, so the others need no work
        x, queries = (layers.Cropping1D((0, unused_tokens))(tensor) for tensor in (x, keys))
    attention = layers.MultiHeadAttention(
        _HEADS, _WIDTH // _HEADS, name=f"{prefix}_attention", **zero_init
    )
    roles = ("attention.query", "attention.key", "attention.value", "output.dense")
    names = (f"{source}.attention.{role}" for role in roles)
    x = add_residual(x, backbone(attention, _extract_pairs(*names), queries, keys), 1)
    y = add_norm(x, 2)
    for n, (units, activation) in enumerate([(4 * _WIDTH, "gelu"), (_WIDTH, None)], 1):
        dense = layers.Dense(units, activation, name=f"{prefix}_mlp{n}", **zero_init)
        y = backbone(dense, _extract_pairs(f"{source}.mlp.fc{n}"), y)
    return add_residual(x, y, 2)


def _extract_pairs(*names: str) -> Callable:
    """PyTorch keeps a matrix with its outputs first."""
    return lambda w: [w[f"{name}.{suffix}"].T for name in names for suffix in ("weight", "bias")]


def _extract_patch_weights(weights: Any) -> list[np.ndarray]:
    name = "embeddings.patch_embeddings.projection"
    return [weights[f"{name}.weight"].transpose(2, 3, 1, 0), weights[f"{name}.bias"]]


def _extract_positions(weights: Any, grid: int) -> np.ndarray:
    """The class token with its position, then the table for 518 pixels, resampled."""
    table = weights["embeddings.position_embeddings"][0]
    positions = _compute_grid_resize(math.isqrt(len(table) - 1), grid).T @ table
    positions[0] += weights["embeddings.cls_token"][0, 0]
    return positions


def _compute_grid_resize(old: int, new: int) -> np.ndarray:
    """From the tokens of one square grid to another's. The class token stays as it is."""
    bicubic = compute_bicubic_matrix(old, new)
    matrix = np.pad(np.kron(bicubic, bicubic), (1, 0))
    matrix[0, 0] = 1
    return matrix
