"""The XLA executor, compared with the CPU executor. Without a GPU, XLA compiles for the CPU."""

from pathlib import Path

import numpy as np
import pytest
from helpers import (
    EXECUTOR_OVERRIDES,
    assert_runs_close,
    assert_same_run,
    force_executor,
    intercept_step_submission,
    read_checkpoint_arrays,
    run_cli,
)

import cifar10
from cifar10.runs.history import read_metrics
from cifar10.runtime import devices


@pytest.mark.parametrize("group_size", [4, 5])  # microbatches of 4, 4, 4; and of 4, 4, 5
def test_xla_executor_matches_cpu_executor(tiny_config, group_size, monkeypatch):
    overrides = {"train.group_size": group_size, "train.batch_size": 8 + group_size}
    overrides |= EXECUTOR_OVERRIDES
    with force_executor("cpu"):
        cifar10.train(tiny_config, overrides | {"run.dir": "cpu"})
    monkeypatch.setattr(devices, "_warn_once", pytest.fail)  # on a fallback from XLA
    with force_executor("xla"):
        cifar10.train(tiny_config, overrides | {"run.dir": "xla"})
    assert_runs_close("xla", "cpu")


def test_model_unsupported_by_xla_trains_without_compilation(tiny_config, monkeypatch):
    Path("augmented.py").write_text(
        "from keras import Sequential, layers as L\n"
        "def build():\n"
        "    augment = [L.RandomRotation(0.1), L.RandomZoom(0.1), L.RandomTranslation(0.1, 0.1)]\n"
        "    return Sequential([*augment, L.GlobalAveragePooling2D(), L.Dense(3)])\n"
    )
    monkeypatch.setattr(devices, "_warn_once", (warnings := []).append)
    overrides = {"model.name": "augmented.py:build", "data.transforms": [{"Resize": 20}]}
    with force_executor("xla"):
        result = cifar10.train(tiny_config, overrides | {"model.normalize": "channel"})
    assert result["test_accuracy"] > 0.9
    assert warnings


def test_in_flight_step_changes_no_variable_after_rejected_update(tiny_config, monkeypatch):
    results, snapshots = [], []

    def inject_nan_at_step_2(submit, batch, state):
        if batch.step == 2:
            shards = [
                [microbatch._replace(targets=microbatch.targets * np.nan) for microbatch in shard]
                for shard in batch.shards
            ]
            batch = batch._replace(shards=shards)
        wait_for_result = submit(batch)
        results.append(wait_for_result())
        snapshots.append(state.capture().arrays)

    intercept_step_submission(monkeypatch, inject_nan_at_step_2)
    # No checkpoint is due between steps 2 and 3, so step 3 is submitted before step 2 is checked.
    overrides = ["optimizer.name=sgd", "train.resolutions=[]", "checkpoint.every_steps=2"]
    with force_executor("xla"):
        error = run_cli("train", tiny_config, *overrides, "run.dir=run", status=1).stderr
    assert "not finite" in error
    assert [np.isfinite(result.objective) for result in results] == [True, True, False, True]

    def list_changed_variables(step):
        before, after = snapshots[step - 1], snapshots[step]
        names = before.keys() - {"uncertainty"}  # a host array, which lags by one step
        return [name for name in names if before[name].tobytes() != after[name].tobytes()]

    assert list_changed_variables(1)
    assert list_changed_variables(2) == []
    assert list_changed_variables(3) == []
    assert [result.is_applied for result in results] == [True, True, False, False]
    assert all(np.isfinite(array).all() for array in read_checkpoint_arrays("run").values())
    assert np.isfinite(read_metrics(Path("run"))["objective"]).all()


def test_xla_result_is_independent_of_checkpoint_interval(tiny_config):
    for interval in (1, 100):
        overrides = {"checkpoint.every_steps": interval, "run.dir": str(interval)}
        with force_executor("xla"):
            cifar10.train(tiny_config, EXECUTOR_OVERRIDES | overrides | {"optimizer.name": "sgd"})
    assert_same_run("1", "100")
