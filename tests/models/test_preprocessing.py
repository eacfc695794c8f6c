from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import SAMPLE_IMAGES, build_recipe_network, write_npz

import cifar10
from cifar10.runs.history import read_metrics
from data_utils import transforms as T


@pytest.mark.parametrize("recipe", ["demo", "resnet20"])
def test_grayscale_images_with_constant_background_train_stably(recipe):
    rng, arrays = np.random.default_rng(0), {}
    for split, count in {"train": 240, "test": 60}.items():
        x, y = np.zeros((count, 32, 32), np.uint8), np.arange(count) % 3
        for image, label, (top, left) in zip(x, y, rng.integers(4, 18, (count, 2)), strict=True):
            image[top : top + (2, 10, 10)[label], left : left + (10, 2, 10)[label]] = rng.integers(
                150, 256
            )
        arrays |= {f"x_{split}": x, f"y_{split}": y}
    overrides = {
        "data.path": write_npz("rectangles.npz", **arrays),
        "train.steps": 40,
        "train.batch_size": 24,
    }
    if recipe == "resnet20":
        overrides["model.options.depth"] = 8
    result = cifar10.train(recipe, overrides | {"run.dir": "run", "log.evaluate_every": 0})
    assert read_metrics(Path("run"))["objective"].max() < 20
    assert result["test_accuracy"] > 0.6


@pytest.mark.parametrize(
    ("train_transforms", "evaluation_transforms"),
    [
        (
            [{"RandomCrop": 24}, "PerImageStandardization"],
            [T.CenterCrop(24), T.PerImageStandardization()],
        ),
        (
            [
                {"Compose": [{"Resize": 20}, "ToTensor"]},
                {"Normalize": {"mean": [1, 2, 3], "std": 2}},
            ],
            [T.Rescale(1 / 255), T.Resize(20), T.Normalize((1, 2, 3), 2)],
        ),
        ([{"Rescale": {"scale": 2, "shift": 1}}, "HWC2CHW"], [T.Rescale(2, 1)]),
        ([], [T.Normalize(*(tuple(f(SAMPLE_IMAGES, axis=(0, 1, 2))) for f in (np.mean, np.std)))]),
    ],
)
def test_model_embeds_evaluation_transforms(train_transforms, evaluation_transforms):
    model = build_recipe_network("demo", **{"data.transforms": train_transforms}).model
    preprocessed = keras.Model(model.input, model.get_layer("whiten").input)(SAMPLE_IMAGES)
    np.testing.assert_allclose(
        preprocessed, T.Compose(evaluation_transforms)(SAMPLE_IMAGES), atol=1e-4
    )
