"""A model as a flat list of calls: reading it from Keras, and running it."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf


class Mode(NamedTuple):
    training: bool
    dtype: tf.DType  # compute dtype of matmuls and convolutions
    xla: bool  # if False, operations run individually on a CPU
    microbatches: int = 1  # equal slices of the batch, each with separate BatchNorm statistics
    needs_weight_gradients: bool = True  # False when only the input is differentiated


class Value:
    """A symbolic tensor: an edge of the graph."""


@dataclasses.dataclass
class Node:
    operation: Any  # a layer, a nested model, or a function from keras.ops
    args: tuple
    kwargs: dict[str, Any]
    outputs: list[Value]
    kernel: Callable[..., tf.Tensor] | None = None  # (mode, *args); replaces the operation

    @property
    def inputs(self) -> list[Value]:
        return [x for x in keras.tree.flatten((self.args, self.kwargs)) if isinstance(x, Value)]


@dataclasses.dataclass
class Graph:
    input: Value
    nodes: list[Node]  # in topological order
    output: Value


def is_graph(operation: Any) -> bool:
    """Return whether `operation` is a Sequential or single-input, single-output Functional."""
    if type(operation) is keras.Sequential:
        return True
    is_functional = isinstance(operation, keras.Model) and type(operation).__name__ == "Functional"
    return is_functional and not any(map(keras.tree.is_nested, (operation.input, operation.output)))


def list_layers(root: object) -> list[keras.Layer]:
    """Return `root` and its sublayers at any depth."""
    visited: dict[int, keras.Layer] = {}
    pending = [root]
    while pending:
        if isinstance(layer := pending.pop(), keras.Layer) and id(layer) not in visited:
            visited[id(layer)] = layer
            attrs = [v for v in vars(layer).values() if isinstance(v, keras.Layer | list | tuple)]
            pending += keras.tree.flatten(getattr(layer, "layers", attrs))[::-1]
    return list(visited.values())


def read_graph(model: keras.Model) -> Graph:
    """Return the model's top-level calls. A nested model is a single node."""
    if type(model) is keras.Sequential:
        values = [Value() for _ in range(len(model.layers) + 1)]
        links = zip(model.layers, values, values[1:], strict=False)
        return Graph(values[0], [Node(layer, (x,), {}, [y]) for layer, x, y in links], values[-1])

    nodes: list[Node] = []
    tensor_values: dict[int, tuple[keras.KerasTensor, Value]] = {}

    def get_value(x: Any) -> Any:
        is_tensor = isinstance(x, keras.KerasTensor)
        return tensor_values.setdefault(id(x), (x, Value()))[1] if is_tensor else x

    def add_node(operation: Any, *args: Any, **kwargs: Any) -> Any:
        results = _ProxyOperation(operation)(*args, **kwargs)
        args, kwargs, outputs = keras.tree.map_structure(get_value, (args, kwargs, results))
        nodes.append(Node(operation, args, kwargs, keras.tree.flatten(outputs)))
        return results

    uncompiled = keras.Model(model.input, model.output)
    clone = keras.models.clone_model(uncompiled, clone_function=lambda x: x, call_function=add_node)
    return Graph(get_value(clone.input), nodes, get_value(clone.output))


class _ProxyOperation(keras.Operation):
    """Replaces an operation in the clone, so that the user's layers gain no inbound nodes."""

    def __init__(self, operation: Any) -> None:
        super().__init__()
        self.compute_output_spec = operation.compute_output_spec


def _upcast_arguments(args: tuple) -> tuple:
    def upcast(x: Any) -> Any:
        is_half = tf.is_tensor(x) and x.dtype in (tf.bfloat16, tf.float16)
        return tf.cast(x, tf.float32) if is_half else x

    return keras.tree.map_structure(upcast, args)


def run_graph(graph: Graph, x: tf.Tensor, mode: Mode) -> tf.Tensor:
    tensors = {graph.input: x}
    for node in graph.nodes:
        args, kwargs = keras.tree.map_structure(
            lambda x: tensors[x] if isinstance(x, Value) else x, (node.args, node.kwargs)
        )
        training = mode.training if kwargs.get("training") is None else kwargs["training"]
        if node.kernel:
            results = node.kernel(mode._replace(training=training), *args)
        elif isinstance(node.operation, keras.Layer):
            results = node.operation(*args, **kwargs | {"training": training})
        else:
            results = node.operation(*_upcast_arguments(args), **kwargs)
        tensors.update(zip(node.outputs, keras.tree.flatten(results), strict=True))
    return tensors[graph.output]
