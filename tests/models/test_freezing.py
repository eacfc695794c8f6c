import keras
import numpy as np
from helpers import create_tinted_images

import cifar10


def test_freeze_applies_to_user_model_and_restores_trainable_flags():
    layers = keras.layers
    model_layers = [
        layers.Conv2D(4, 3, 4),
        layers.BatchNormalization(),
        layers.Flatten(),
        layers.Dense(3),
    ]
    model = keras.Sequential([keras.Input((32, 32, 3)), *model_layers])
    before = model.get_weights()
    overrides = {"train.freeze": "conv|norm", "train.steps": 2}
    assert "pretrained" not in cifar10.train(
        "demo", overrides, model=model, data=create_tinted_images(72)
    )
    unchanged = [np.array_equal(*pair) for pair in zip(before, model.get_weights(), strict=True)]
    assert unchanged == [True] * 6 + [False] * 2
    assert len(model.trainable_weights) == 6
    assert "pretrained" in cifar10.train(
        "demo", overrides, model=model, data=create_tinted_images(60, seed=1)
    )
