"""Keras models and reference computations shared by several test directories."""

from pathlib import Path

import keras
import numpy as np
from keras import layers


def build_small_model(*preprocessing, activation=None, class_count=3):
    keras.utils.set_random_seed(0)
    features = [layers.Conv2D(4, 3, 4), layers.GlobalAveragePooling2D()]
    head = layers.Dense(class_count, activation)
    return keras.Sequential([keras.Input((32, 32, 3)), *preprocessing, *features, head])


class SubclassedModel(keras.Model):
    """Rescales its input and applies softmax inside `call`, where no layer reveals either."""

    def __init__(self, **options):
        super().__init__(**options)
        self.conv, self.dense = layers.Conv2D(4, 3, 4), layers.Dense(3)

    def call(self, x):
        return keras.ops.softmax(self.dense(keras.ops.mean(self.conv(x / 255), (1, 2))))


def compute_keras_logits(run_directory, images):
    return np.asarray(keras.saving.load_model(Path(run_directory, "model.keras"))(images))


def compute_softmax(logits):
    return np.asarray(keras.ops.softmax(logits))
