"""Runs a Keras model faster, on its existing variables: read its graph, rewrite it, run it.

A layer without a fast kernel runs unchanged, except for its sublayers, so any model works.
"""

import dataclasses
from typing import Any

import keras
import tensorflow as tf

from cifar10.fast.graph import Graph, Mode, Node, list_layers, read_graph, run_graph
from cifar10.fast.rewrites import rewrite_graph
from cifar10.fast.subclassed import patch_inner_layers

__all__ = ["FastModel", "list_layers"]


class FastModel:
    """`fast(images, training)` equals `model(images, training=training)`, up to rounding."""

    def __init__(self, model: keras.Model, precision: str = "float32", xla: bool = False) -> None:
        self.graph = rewrite_graph(read_graph(model))
        self._mode = Mode(False, tf.as_dtype(precision), xla)

    @property
    def can_stack(self) -> bool:
        """Whether every BatchNorm layer has a kernel that keeps per-microbatch statistics."""
        return not any(node.kernel is None and _has_batch_norm(node) for node in self.graph.nodes)

    def update_batch_norm(self, images: tf.Tensor) -> None:
        """Update BatchNorm statistics from `images`, with all other layers in inference mode."""
        nodes = [
            node
            if _has_batch_norm(node) or not isinstance(node.operation, keras.Layer)
            else dataclasses.replace(node, kwargs=node.kwargs | {"training": False})
            for node in self.graph.nodes
        ]
        graph, mode = dataclasses.replace(self.graph, nodes=nodes), self._mode
        self._run_graph(graph, images, mode._replace(training=True))

    def __call__(self, images: tf.Tensor, training: bool, **mode: Any) -> tf.Tensor:
        """`mode` takes further fields of `Mode`."""
        return self._run_graph(self.graph, images, self._mode._replace(training=training, **mode))

    @staticmethod
    def _run_graph(graph: Graph, images: tf.Tensor, mode: Mode) -> tf.Tensor:
        with patch_inner_layers(graph, mode):
            return tf.cast(run_graph(graph, tf.cast(images, tf.float32), mode), tf.float32)


def _has_batch_norm(node: Node) -> bool:
    return any(isinstance(x, keras.layers.BatchNormalization) for x in list_layers(node.operation))
