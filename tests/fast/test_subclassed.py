import keras
import pytest
import tensorflow as tf
from fast_helpers import assert_matches_keras
from keras import layers


class GatedLayer(keras.Layer):
    def __init__(self):
        super().__init__()
        self.unit = keras.Sequential([layers.Conv2D(6, 3, use_bias=False), layers.Dropout(0.2)])
        self.norms = [layers.BatchNormalization() for _ in range(3)]
        self.gate = layers.Dense(6, "sigmoid")
        self.shift = self.add_weight(shape=[6], initializer="ones")

    def call(self, x):
        x = self.norms[0](self.unit(x)) + self.shift  # this addition requires float32
        means = self.norms[1](tf.reduce_mean(x, (1, 2)), training=False)
        return self.norms[2](x * self.gate(means)[:, None, None], training=False)


class ResidualLayer(keras.Layer):
    def __init__(self):
        super().__init__()
        self.convs = [layers.Conv2D(4, 3, padding="same") for _ in range(4)]

    def call(self, x):
        x = keras.ops.relu(self.convs[0](x))
        x = keras.ops.relu(x + self.convs[1](x))
        return self.convs[3](x + self.convs[2](x))


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 5e-2)])
def test_builtin_layers_inside_subclassed_layer_use_fast_kernels(precision, tolerance):
    operations = assert_matches_keras(lambda x: GatedLayer()(x), (7, 7, 3), precision, tolerance)
    operation_types = {
        (operation.type, operation.outputs[0].dtype.name)
        for operation in operations
        if operation.outputs
    }
    assert {("Conv2D", precision), ("FusedBatchNormV3", precision)} <= operation_types


def test_residual_sums_in_subclassed_layer_stay_in_bfloat16():
    operations = assert_matches_keras(lambda x: ResidualLayer()(x), (5, 5, 3), "bfloat16", 0.1)
    sources = [operation.inputs[0].op for operation in operations if operation.type == "Conv2D"]
    while any(operation.type.startswith("Identity") for operation in sources):
        sources = [
            operation.inputs[0].op if operation.type.startswith("Identity") else operation
            for operation in sources
        ]
    assert [operation.type for operation in sources] == ["Cast", "Relu", "Relu", "AddV2"]
