from pathlib import Path

import numpy as np
import pytest
from helpers import read_checkpoint_arrays, write_npz

import cifar10
from cifar10.runs.history import read_metrics


def test_microbatching_preserves_weights_without_batch_norm():
    write_npz("set.npz")
    for microbatch_size in (None, 4):  # 10 images make microbatches of 3, 3 and 4
        overrides = {"train.batch_size": 10, "train.steps": 2, "train.group_size": microbatch_size}
        common = {"data.path": "set.npz", "data.transforms": [], "train.precision": "float32"}
        cifar10.train("tutorial", overrides | common | {"run.dir": str(microbatch_size)})
    for name, array in read_checkpoint_arrays("None").items():
        np.testing.assert_allclose(read_checkpoint_arrays("4")[name], array, atol=1e-5)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_loss_tracks_float32(tiny_config, finished_run, precision):
    cifar10.train(tiny_config, {"train.precision": precision, "run.dir": "run"})
    losses = [read_metrics(run)["train_loss"] for run in (Path("run"), finished_run)]
    np.testing.assert_allclose(*losses, atol=0.05)
    assert (losses[0] != losses[1]).any()


@pytest.mark.parametrize(
    "overrides",
    [
        {"optimizer.momentum": 0, "optimizer.clip_norm": 0.01},
        {"optimizer.name": "keras_sgd", "optimizer.options.global_clipnorm": 0.01},
    ],
)
def test_clipping_is_global_across_parameter_groups(minimal_config, overrides):
    overrides = overrides | {"optimizer.lr": 1, "schedule.name": "constant", "train.steps": 2}
    overrides |= {"optimizer.groups": [{"match": "conv", "until": "200%"}], "run.dir": "run"}
    cifar10.train(minimal_config, overrides | {"checkpoint.every_steps": 1})
    before, after = (np.load(path) for path in sorted(Path("run/checkpoints").iterdir()))
    names = [name for name in before if name.startswith("weights/") and "moving" not in name]
    norm = np.sqrt(sum(np.sum((after[name] - before[name]) ** 2) for name in names))
    assert norm == pytest.approx(0.01, rel=1e-3)
