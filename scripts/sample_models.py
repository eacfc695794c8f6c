"""Typical custom models, for benchmark_models.py. None is tuned for this trainer."""

import functools
from typing import Any

import keras
from keras import layers


def plain(input_shape: tuple, num_classes: int) -> keras.Model:
    x = pixels = keras.Input(input_shape)
    for width in (32, 64, 128):
        for _ in range(2):
            x = layers.Conv2D(width, 3, padding="same", use_bias=False)(x)
            x = layers.ReLU()(layers.BatchNormalization()(x))
        x = layers.Dropout(0.1)(layers.MaxPooling2D()(x))
    return keras.Model(pixels, layers.Dense(num_classes)(layers.GlobalAveragePooling2D()(x)))


class Residual(keras.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.convs = [layers.Conv2D(width, 3, padding="same", use_bias=False) for _ in range(2)]
        self.norms = [layers.BatchNormalization() for _ in range(2)]
        self.pool = layers.MaxPooling2D()

    def call(self, x: Any, training: bool = False) -> Any:
        x = keras.ops.relu(self.norms[0](self.pool(self.convs[0](x)), training=training))
        return keras.ops.relu(x + self.norms[1](self.convs[1](x), training=training))


class Subclassed(keras.Model):
    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.stages = [Residual(width) for width in (64, 128, 256)]
        self.head = layers.Dense(num_classes)

    def call(self, x: Any) -> Any:
        for stage in self.stages:
            x = stage(x)
        return self.head(keras.ops.mean(x, axis=(1, 2)))


def subclassed(input_shape: tuple, num_classes: int) -> keras.Model:
    return Subclassed(num_classes)


def separable(input_shape: tuple, num_classes: int) -> keras.Model:
    pixels = keras.Input(input_shape)
    x = layers.Conv2D(32, 3, 2, "same", activation="relu")(pixels)
    for width in (64, 128, 256):
        for _ in range(2):
            x = layers.SeparableConv2D(width, 3, padding="same")(x)
            x = layers.Activation("relu")(layers.BatchNormalization()(x))
        x = layers.MaxPooling2D(3, 2, "same")(x)
    return keras.Model(pixels, layers.Dense(num_classes)(layers.GlobalAveragePooling2D()(x)))


def transformer(input_shape: tuple, num_classes: int) -> keras.Model:
    pixels = keras.Input(input_shape)
    x = layers.Reshape((-1, 128))(layers.Conv2D(128, 4, 4)(pixels))
    for _ in range(4):
        y = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(4, 32, dropout=0.1)(y, y)
        y = layers.Dense(256, "gelu")(layers.LayerNormalization()(x))
        x = x + layers.Dropout(0.1)(layers.Dense(128)(y))
    x = layers.GlobalAveragePooling1D()(layers.LayerNormalization()(x))
    return keras.Model(pixels, layers.Dense(num_classes)(x))


def _build_application(name: str, input_shape: tuple, num_classes: int) -> keras.Model:
    build = getattr(keras.applications, name)
    return build(
        weights=None, input_shape=input_shape, classes=num_classes, classifier_activation=None
    )


mobilenet = functools.partial(_build_application, "MobileNetV2")
efficientnet = functools.partial(_build_application, "EfficientNetB0")
resnet50 = functools.partial(_build_application, "ResNet50")
