from pathlib import Path

import numpy as np
import pytest
from helpers import (
    EXECUTOR_OVERRIDES,
    assert_runs_close,
    force_executor,
    intercept_step_submission,
    read_checkpoint_arrays,
    run_cli,
)

import cifar10
from cifar10.runs.checkpoints import CheckpointManager
from cifar10.runs.history import read_metrics
from cifar10.training import step_runner


def test_non_finite_loss_stops_before_update(tiny_config):
    overrides = ["optimizer.name=sgd", "optimizer.lr=1e12", "checkpoint.every_steps=1"]
    message = run_cli("train", tiny_config, *overrides, "run.dir=run", status=1).stderr
    assert all(part in message for part in ("not finite at step", "e+1", "lower optimizer.lr"))
    assert all(np.isfinite(array).all() for array in read_checkpoint_arrays("run").values())
    assert np.isfinite(read_metrics(Path("run"))["train_loss"]).all()


@pytest.mark.parametrize("executor", ["cpu", "xla"])
def test_dynamic_loss_scale_adapts_without_dropping_batches(tiny_config, executor, monkeypatch):
    overrides = {"optimizer.name": "sgd", "checkpoint.every_steps": 3, "checkpoint.keep": 9}
    overrides |= EXECUTOR_OVERRIDES
    cifar10.train(tiny_config, overrides | {"run.dir": "float32"})
    monkeypatch.setattr(step_runner, "LOSS_SCALE_GROWTH_INTERVAL", 3)
    scales = []

    def record_loss_scale(submit, batch, state):
        if not scales:
            state.counters.loss_scale = 2.0**24  # overflows float16
        scales.append((batch.step, state.counters.loss_scale))
        submit(batch)

    intercept_step_submission(monkeypatch, record_loss_scale)
    with force_executor(executor):
        cifar10.train(tiny_config, overrides | {"train.precision": "float16", "run.dir": "float16"})
    first_step_scales = [scale for step, scale in scales if step == 0]
    assert len(first_step_scales) > 3
    assert first_step_scales == [2.0 ** (24 - n) for n in range(len(first_step_scales))]
    assert next(scale for step, scale in scales if step == 3) == 2 * dict(scales)[2]
    assert CheckpointManager(Path("float16/checkpoints")).read_latest().counters.loss_scale < 2**24
    assert_runs_close("float16", "float32", 2e-2)
