from pathlib import Path

import keras
import numpy as np
from helpers import run_cli


def test_layer_names_are_independent_of_previously_built_models(tiny_config):
    assert [keras.layers.Dense(1).name for _ in range(2)][-1] != "dense"
    group = "optimizer.groups=[{match: dense/kernel, until: 0}, {match: typo}]"
    output = run_cli(
        "train", tiny_config, group, "train.steps=2", "checkpoint.every_steps=1", "run.dir=run"
    )
    assert "variables: typo\n" in output.stdout
    first, second = (np.load(path) for path in sorted(Path("run/checkpoints").iterdir()))
    for name, is_frozen in {"weights/dense/kernel": True, "weights/dense/bias": False}.items():
        assert np.array_equal(first[name], second[name]) == is_frozen
