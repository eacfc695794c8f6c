from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import SHORT_RUN_OVERRIDES, TRAIN_IMAGES, TRAIN_LABELS, read_logged_steps
from model_helpers import build_small_model

import cifar10
from cifar10.runs.history import read_metrics


@pytest.mark.parametrize(
    ("optimizer", "loss", "activation", "class_count"),
    [
        (
            lambda: keras.optimizers.RMSprop(0.01, rho=0.8),
            "sparse_categorical_crossentropy",
            "softmax",
            3,
        ),
        (
            lambda: keras.optimizers.SGD(0.3, 0.5, global_clipnorm=0.1),
            "binary_crossentropy",
            "sigmoid",
            1,
        ),
        (
            lambda: keras.optimizers.Adam(keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)),
            lambda y_true, y_pred: keras.ops.square(y_true - y_pred[:, :1]),
            None,
            3,
        ),
    ],
)
def test_compiled_model_matches_keras_fit(optimizer, loss, activation, class_count):
    x, y = TRAIN_IMAGES / 255, (TRAIN_LABELS % 2 if class_count == 1 else TRAIN_LABELS)[:, None]
    actual_model, expected_model = (
        build_small_model(activation=activation, class_count=class_count) for _ in range(2)
    )
    for model in (actual_model, expected_model):
        model.compile(
            optimizer(),
            loss,
            metrics=["accuracy", keras.metrics.MeanSquaredError("squared_error")]
            if class_count == 1
            else None,
        )
    history = expected_model.fit(x, y, batch_size=72, epochs=6, verbose=0).history
    overrides = {"train.batch_size": 72, "data.transforms": []}
    overrides |= {} if callable(loss) else {"schedule.name": "constant"}
    test_data = (x[:9, ::-1], y[:9])
    result = cifar10.train(
        "demo", SHORT_RUN_OVERRIDES | overrides, model=actual_model, data=((x, y), test_data)
    )
    np.testing.assert_allclose(
        read_metrics(Path(result["run_dir"]))["objective"], history["loss"], 1e-3
    )
    for actual, expected in zip(actual_model.weights, expected_model.weights, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)
    if class_count == 1:
        assert result["test_squared_error"] == pytest.approx(
            expected_model.evaluate(*test_data, verbose=0)[2], abs=1e-4
        )
        assert read_logged_steps(Path(result["run_dir"], "train"), "squared_error") == list(
            range(1, 7)
        )
