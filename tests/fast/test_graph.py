import keras
from fast_helpers import assert_tensors_close, build_mixed_layer_model, create_normal_tensor
from keras import layers

from cifar10.fast import FastModel


def test_graph_conversion_assigns_kernels_without_modifying_model():
    model = build_mixed_layer_model()
    model.compile("sgd", lambda y_true, y_pred: y_pred)
    before = model.to_json()
    nodes = FastModel(model).graph.nodes
    assert model.to_json() == before
    assert [type(node.operation).__name__ for node in nodes if not node.kernel] == ["Multiply"]


def test_nested_model_keeps_inference_mode():
    inputs, x = keras.Input((4, 4, 3)), create_normal_tensor(6, 4, 4, 3)
    inner = keras.Sequential([layers.BatchNormalization(), layers.Dropout(0.5)])
    model = keras.Model(inputs, inner(inputs, training=False))
    assert_tensors_close([FastModel(model)(x, training=True)], [model(x, training=False)], 1e-6)
