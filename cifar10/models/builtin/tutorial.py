"""The network of TensorFlow's classic CIFAR-10 tutorial."""

import keras
from keras import KerasTensor, initializers, layers, ops

from cifar10.fast.kernels import ALPHA, RADIUS, RESPONSE_NORM
from cifar10.models.preprocessing import crop_center


def build_tutorial(x: KerasTensor, num_classes: int) -> KerasTensor:
    def create_init(std: float, bias: float) -> dict[str, initializers.Initializer]:
        kernel = initializers.TruncatedNormal(stddev=std)
        return {"kernel_initializer": kernel, "bias_initializer": initializers.Constant(bias)}

    x = crop_center(x, min(24, x.shape[1]), min(24, x.shape[2]))
    x = layers.Conv2D(64, 5, padding="same", name="conv1", **create_init(0.05, 0))(x)
    # Pooling first gives the same values, and leaves ReLU a quarter of the work.
    x = layers.Activation("relu")(layers.MaxPooling2D(3, 2, "same")(x))
    x = response_norm(x, 1)
    x = layers.Conv2D(
        64, 5, padding="same", activation="relu", name="conv2", **create_init(0.05, 0.1)
    )(x)
    x = layers.Flatten()(layers.MaxPooling2D(3, 2, "same")(response_norm(x, 2)))
    x = layers.Dense(384, "relu", name="local3", **create_init(0.04, 0.1))(x)
    x = layers.Dense(192, "relu", name="local4", **create_init(0.04, 0.1))(x)
    return layers.Dense(num_classes, name="logits", **create_init(1 / 192, 0))(x)


def response_norm(x: KerasTensor, index: int) -> KerasTensor:
    """Local response normalization. Keras has no such layer; `fast` matches it by model name."""
    _, height, width, channels = x.shape
    source = keras.Input(x.shape[1:])
    squares = layers.Reshape((height * width, channels, 1))(ops.square(source))
    window = 2 * RADIUS + 1
    means = layers.AveragePooling2D((1, window), 1)(layers.ZeroPadding2D((0, RADIUS))(squares))
    base = layers.Rescaling(ALPHA * window, 1)(layers.Reshape(x.shape[1:])(means))
    root = ops.rsqrt(base)
    return keras.Model(source, source * root * ops.sqrt(root), name=f"{RESPONSE_NORM}{index}")(x)
