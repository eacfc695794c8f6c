"""Rewrite rules that assign kernels to graph nodes. Add one with `@register_rule`."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from cifar10.fast import convolutions, kernels
from cifar10.fast.graph import Graph, Mode, Node, Value, is_graph, list_layers, read_graph

type Kernel = Callable[..., tf.Tensor]  # (mode, *args)
type Rule = Callable[[Any], Kernel | None]  # from a layer to its kernel, if its config is supported

_RULES: dict[type, Rule] = {}
_RESAMPLERS = {"bhwc,hy->bywc": kernels.resample_rows, "bhwc,wx->bhxc": kernels.resample_columns}


def register_rule(*layer_types: type) -> Callable[[Rule], Rule]:
    """The rule applies to exactly these types, since a subclass may override `call`."""

    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(layer_types, rule))
        return rule

    return register


def rewrite_graph(graph: Graph) -> Graph:
    nodes = [new for old in graph.nodes for new in rewrite_node(old)]
    return dataclasses.replace(graph, nodes=nodes)


def rewrite_node(node: Node) -> list[Node]:
    """Assign the node's kernel, or replace a nested model by its rewritten nodes."""
    layer = node.operation
    arity = 1 + isinstance(layer, layers.MultiHeadAttention)
    is_supported = (
        (len(node.args) == arity or _get_op_name(node))
        and all(v is None or v is False for k, v in node.kwargs.items() if k != "training")
        and getattr(layer, "activity_regularizer", None) is None
        and getattr(layer, "data_format", "channels_last") == "channels_last"
    )
    if not is_supported:
        return [node]
    if kernel := _find_kernel(node):
        return [dataclasses.replace(node, kernel=kernel)]
    if is_graph(layer) and isinstance(node.args[0], Value):
        return rewrite_graph(_inline_nested_model(node)).nodes or [node]
    return [node]


def _get_op_name(node: Node) -> str:
    """Return the operation's name if it is from `keras.ops`, otherwise an empty string."""
    op_type = type(node.operation)
    return op_type.__name__ if op_type.__module__.startswith("keras.src.ops.") else ""


def _find_kernel(node: Node) -> Kernel | None:
    operation, op_name = node.operation, _get_op_name(node)
    if rule := _RULES.get(type(operation)):
        return rule(operation)
    if is_graph(operation) and operation.name.startswith(kernels.RESPONSE_NORM):
        return lambda _, x: kernels.response_norm(x)
    if op_name in ("Add", "Multiply") and all(isinstance(x, Value) for x in node.args):
        return lambda _, *args: operation.call(*_promote_dtypes(args))
    if op_name == "Einsum" and operation.subscripts in _RESAMPLERS:
        return lambda _, x, weights: _resample(operation.subscripts, x, weights)
    return None


def _inline_nested_model(node: Node) -> Graph:
    """The nested model's graph, connected to the input and the output of `node`."""
    inner = read_graph(node.operation)
    outer = {inner.input: node.args[0], inner.output: node.outputs[0]}
    for child in inner.nodes:
        child.args, child.kwargs, child.outputs = keras.tree.map_structure(
            lambda x: outer.get(x, x) if isinstance(x, Value) else x,
            (child.args, child.kwargs, child.outputs),
        )
        if isinstance(child.operation, keras.Layer) and child.kwargs.get("training") is None:
            child.kwargs["training"] = node.kwargs.get("training")
    return Graph(node.args[0], inner.nodes, node.outputs[0])


@register_rule(layers.Dropout)
def rewrite_dropout(layer: layers.Dropout) -> Kernel:
    return partial(_apply_dropout, layer)


def _apply_dropout(layer: layers.Dropout, mode: Mode, x: tf.Tensor) -> tf.Tensor:
    """Sample the mask in float32, because half precision would round the dropout rate."""
    if not (mode.training and layer.rate):
        return x
    return kernels.multiply(x, layer.call(tf.ones(x.shape), training=True))


@register_rule(layers.MaxPooling2D, layers.AveragePooling2D)
@register_rule(layers.GlobalMaxPooling2D, layers.GlobalAveragePooling2D)
@register_rule(layers.ZeroPadding1D, layers.ZeroPadding2D, layers.Cropping1D, layers.Cropping2D)
@register_rule(layers.Flatten, layers.Reshape, layers.Permute, layers.Identity)
@register_rule(layers.Add, layers.Multiply, layers.Concatenate, layers.LeakyReLU)
def rewrite_weightless(layer: keras.Layer) -> Kernel:
    """These layers preserve their input dtype."""
    return lambda _, x: layer.call(_promote_dtypes(x))


@register_rule(layers.ReLU)
def rewrite_relu(layer: layers.ReLU) -> Kernel | None:
    is_relu6 = layer.max_value == 6 and not (layer.negative_slope or layer.threshold)
    return (lambda _, x: kernels.relu6(x)) if is_relu6 else rewrite_weightless(layer)


def _promote_dtypes(x: Any) -> Any:
    if not isinstance(x, list | tuple) or not all(tensor.dtype.is_floating for tensor in x):
        return x
    widest = max((tensor.dtype for tensor in x), key=lambda dtype: dtype.size)
    return [tf.cast(tensor, widest) for tensor in x]


@register_rule(layers.Activation)
def rewrite_activation(layer: layers.Activation) -> Kernel:
    return lambda _, x: _activate(layer, x)


def _activate(layer: Any, x: tf.Tensor) -> tf.Tensor:
    if layer.activation in (keras.activations.softmax, keras.activations.sigmoid):
        is_output = x.shape.rank == 2  # small probabilities would underflow in half precision
        return layer.activation(tf.cast(x, tf.float32) if is_output else x)
    fast_kernels = {keras.activations.silu: kernels.silu, keras.activations.gelu: kernels.gelu}
    return fast_kernels.get(layer.activation, layer.activation)(x)


def _add_bias_and_activate(layer: Any, y: tf.Tensor) -> tf.Tensor:
    y = tf.nn.bias_add(y, tf.cast(layer.bias, y.dtype)) if layer.use_bias else y
    return _activate(layer, y)


@register_rule(layers.Conv2D)
def rewrite_convolution(layer: layers.Conv2D) -> Kernel | None:
    def run_kernel(mode: Mode, x: tf.Tensor) -> tf.Tensor:
        y = convolutions.convolve(layer, tf.cast(x, mode.dtype), mode)
        return _add_bias_and_activate(layer, y)

    return run_kernel if layer.groups == 1 and layer.dilation_rate == (1, 1) else None


@register_rule(layers.DepthwiseConv2D, layers.SeparableConv2D)
def rewrite_depthwise_convolution(layer: keras.Layer) -> Kernel | None:
    is_separable = type(layer) is layers.SeparableConv2D

    def run_kernel(mode: Mode, x: tf.Tensor) -> tf.Tensor:
        weights = layer.depthwise_kernel if is_separable else layer.kernel
        y = convolutions.convolve_depthwise(layer, tf.cast(x, mode.dtype), weights, not mode.xla)
        y = kernels.apply_affine(y, layer.pointwise_kernel, None) if is_separable else y
        return _add_bias_and_activate(layer, y)

    return run_kernel if layer.dilation_rate == (1, 1) else None


def _project(layer: Any, x: tf.Tensor) -> tf.Tensor:
    return kernels.apply_affine(x, layer.kernel, layer.bias)


@register_rule(layers.Dense)
def rewrite_dense(layer: layers.Dense) -> Kernel:
    return lambda mode, x: _activate(layer, _project(layer, tf.cast(x, mode.dtype)))


@register_rule(layers.BatchNormalization)
def rewrite_batch_norm(layer: layers.BatchNormalization) -> Kernel | None:
    if getattr(layer, "renorm", False) or layer.axis not in (-1, layer.input_spec.ndim - 1):
        return None

    def run_kernel(mode: Mode, x: tf.Tensor) -> tf.Tensor:
        if not (mode.training and layer.trainable):
            return kernels.apply_frozen_batch_norm(layer, x)
        if mode.microbatches > 1 or x.shape.rank != 4:
            return kernels.apply_ghost_batch_norm(layer, x, mode.microbatches)
        return kernels.apply_batch_norm(layer, x)

    return run_kernel


@register_rule(layers.LayerNormalization)
def rewrite_layer_norm(layer: layers.LayerNormalization) -> Kernel | None:
    if layer.rms_scaling or not (layer.center and layer.scale):
        return None
    if list(layer.axis) != [len(layer.get_build_config()["input_shape"]) - 1]:
        return None

    def run_kernel(mode: Mode, x: tf.Tensor) -> tf.Tensor:
        gamma, beta = map(tf.convert_to_tensor, (layer.gamma, layer.beta))
        return kernels.apply_layer_norm(x, gamma, beta, layer.epsilon, mode.dtype)

    return run_kernel


@register_rule(layers.EinsumDense)
def rewrite_einsum_dense(layer: layers.EinsumDense) -> Kernel | None:
    if layer.equation in _RESAMPLERS and not layer.bias_axes:
        return lambda _, x: _activate(layer, _resample(layer.equation, x, layer.kernel))

    def scale_channels(_: Mode, x: tf.Tensor) -> tf.Tensor:
        return _activate(layer, kernels.scale_channels(x, tf.convert_to_tensor(layer.kernel)))

    return scale_channels if layer.equation == "btc,c->btc" and not layer.bias_axes else None


def _resample(equation: str, x: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return _RESAMPLERS[equation](tf.cast(x, tf.float32), tf.cast(weights, tf.float32))


@register_rule(layers.MultiHeadAttention)
def rewrite_attention(layer: layers.MultiHeadAttention) -> Kernel | None:
    reference = layers.MultiHeadAttention(layer.num_heads, layer.key_dim, dropout=layer.dropout)
    defaults, ignored = reference.get_config(), ("name", "trainable", "dtype", "izer", "seed")
    config = layer.get_config() | {"attention_axes": None}
    differs = any(config[key] != defaults[key] for key in defaults if not key.endswith(ignored))
    if differs or layer.output_dense.equation != "abcd,cde->abe":
        return None

    (dropout_layer,) = (x for x in list_layers(layer) if isinstance(x, layers.Dropout))

    def run_kernel(mode: Mode, queries: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        inputs = {layer.query_dense: queries, layer.key_dense: keys, layer.value_dense: keys}
        q, k, v = (_project(dense, tf.cast(x, mode.dtype)) for dense, x in inputs.items())
        dropout = partial(_apply_dropout, dropout_layer, mode)
        attended = kernels.compute_attention(q, k, v, layer.num_heads, dropout)
        return _project(layer.output_dense, attended)

    return run_kernel
