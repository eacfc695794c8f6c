from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import build_input_pipeline, create_image_set, create_tinted_images
from hypothesis import given
from hypothesis import strategies as st

import cifar10
from cifar10.config import load_config
from cifar10.models.weights import get_named_weights


@given(st.integers(2, 90), st.floats(0, 0.9), st.integers(0, 40))
def test_batch_holds_most_uncertain_candidates(batch_size, skip_fraction, step):
    overrides = {"train.batch_size": batch_size, "train.skip_easiest": skip_fraction}
    pipeline = build_input_pipeline(
        load_config("resnet9", overrides.items()), create_image_set(train=60)
    )
    uncertainty = np.random.default_rng(step).integers(5, size=60) / 4  # with ties
    candidates, rows = (
        pipeline.loader.rows(step).tolist(),
        pipeline.select_rows(step, uncertainty).tolist(),
    )
    assert len(rows) == min(batch_size, 60)
    assert len(candidates) in (pipeline.loader.batch_size, 60 % pipeline.loader.batch_size)
    assert pipeline.loader.batch_size == pytest.approx(
        min(batch_size / (1 - skip_fraction), 60), abs=0.5
    )
    assert rows == [row for row in candidates if row in rows]
    assert all(uncertainty[row] <= uncertainty[rows].min() for row in candidates if row not in rows)


def test_rescoring_selects_by_current_confidence(tiny_config, monkeypatch):
    from cifar10.training.input_pipeline import InputPipeline

    selections, select_rows = {}, InputPipeline.select_rows

    def record_rows(pipeline, step, uncertainty):
        selections[step] = pipeline.get_candidates(step), select_rows(pipeline, step, uncertainty)
        return selections[step][1]

    monkeypatch.setattr(InputPipeline, "select_rows", record_rows)
    overrides = {"train.skip_easiest": 0.5, "train.rescore_every": 2, "train.average_decay": 0}
    overrides |= {"train.steps": 3, "checkpoint.every_steps": 2, "run.dir": "run"}
    cifar10.train(tiny_config, overrides)
    with np.load(min(Path("run/checkpoints").glob("*2.npz"))) as checkpoint:
        model = keras.saving.load_model("run/model.keras")
        for name, weight in get_named_weights(model).items():
            weight.assign(checkpoint[f"weights/{name}"])
    candidates, selected = selections[2]
    confidence = np.max(keras.ops.softmax(model(create_tinted_images(72)[0][candidates])), axis=1)
    assert set(selected) == set(candidates[np.argsort(confidence)[:12]]) != set(candidates[:12])
