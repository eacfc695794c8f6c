"""Fast kernels for built-in layers called inside a subclassed layer, which has no graph.

User code still receives float32 tensors, as it expects.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from cifar10.fast.graph import Graph, Mode, Node, Value, list_layers
from cifar10.fast.patching import override_attribute
from cifar10.fast.rewrites import rewrite_node

# Between two kernels, these ops run in half precision, as their layers do in a Functional model.
_DTYPE_AGNOSTIC_OPS = {"Relu": tf.nn.relu, "AddV2": tf.add, "Identity": tf.identity}


@contextlib.contextmanager
def patch_inner_layers(graph: Graph, mode: Mode) -> Iterator[None]:
    subclassed = (node.operation for node in graph.nodes if node.kernel is None)
    sublayers = {id(x): x for layer in subclassed for x in list_layers(layer)[1:] if x.built}
    undo_upcast = _create_upcast_remover()
    with contextlib.ExitStack() as stack:
        for layer in sublayers.values():
            if not isinstance(layer, keras.Model):
                call = _wrap_call(layer, mode, undo_upcast)
                stack.enter_context(override_attribute(layer, "call", call))
        yield


def _wrap_call(layer: keras.Layer, mode: Mode, undo_upcast: Callable) -> Callable:
    original_call = layer.call

    @functools.wraps(original_call)
    def call(*args: Any, **kwargs: Any) -> Any:
        (node,) = rewrite_node(Node(layer, args, kwargs, [Value()]))
        training = kwargs.get("training") or False
        if not (node.kernel and isinstance(training, bool) and _are_static_float32(args)):
            return original_call(*args, **kwargs)
        # The kernel may call the layer itself. Microbatch boundaries are unknown to BatchNorm here.
        with override_attribute(layer, "call", original_call):
            inputs = keras.tree.map_structure(undo_upcast, args)
            result = node.kernel(mode._replace(training=training, microbatches=1), *inputs)
        return tf.cast(result, tf.float32)

    return call


def _are_static_float32(args: tuple) -> bool:
    return all(
        isinstance(x, tf.Tensor) and x.dtype == tf.float32 and x.shape.is_fully_defined()
        for x in keras.tree.flatten(args)
    )


def _create_upcast_remover() -> Callable[[tf.Tensor], tf.Tensor]:
    """Return a function that skips the float32 round trip of a tensor between two kernels.

    TensorFlow prunes the float32 operations that are then unused.
    """
    graph = tf.compat.v1.get_default_graph()

    @functools.cache
    def find_half(op: tf.Operation) -> tf.Tensor | None:
        if op.type == "Cast" and op.inputs[0].dtype in (tf.bfloat16, tf.float16):
            return op.inputs[0]
        if op.type not in _DTYPE_AGNOSTIC_OPS:
            return None
        inputs = [find_half(x.op) for x in op.inputs]
        return None if any(x is None for x in inputs) else _DTYPE_AGNOSTIC_OPS[op.type](*inputs)

    def undo_upcast(x: tf.Tensor) -> tf.Tensor:
        is_top_level = tf.compat.v1.get_default_graph() is graph  # not in a cond or loop body
        half = find_half(x.op) if is_top_level and tf.is_symbolic_tensor(x) else None
        return x if half is None else half

    return undo_upcast
