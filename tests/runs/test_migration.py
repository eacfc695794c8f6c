"""The runs in fixtures/ were written by earlier releases, and must never be regenerated."""

import json
import shutil
import tarfile
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import (
    ROOT,
    TRAIN_IMAGES,
    TRAIN_LABELS,
    evaluate_run,
    read_logged_steps,
    read_result,
    run_cli,
    snapshot_directory,
    write_npz,
)

import cifar10
from cifar10.runs.history import read_metrics


def extract_runs(format_version):
    """Copy the stored runs to the working directory, and regenerate their data as set.npz."""
    if format_version == 1:
        shutil.copytree(ROOT / "tests/runs/fixtures/format-1", ".", dirs_exist_ok=True)
    else:
        with tarfile.open(ROOT / f"tests/runs/fixtures/format-{format_version}.tar.xz") as archive:
            archive.extractall(filter="data")
    # The runs store absolute paths under /tmp. Redirect those of the copies to a missing
    # directory, so that no test can pass by reading files that were left on this machine.
    missing_directory = Path("missing").absolute().as_posix()
    for path in [*Path().glob("*/config.yaml"), *Path().glob("*/run.json")]:
        text = path.read_text(encoding="utf-8").replace("/tmp/", f"{missing_directory}/")
        path.write_text(text, encoding="utf-8")
    write_npz("set.npz", x_test=None, y_test=None)


def build_notebook_model():
    """Return the model that notebook-finished and notebook-stopped were trained with."""
    model = keras.Sequential(
        [
            keras.Input((32, 32, 3)),
            keras.layers.Conv2D(4, 3, 4),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(3, "softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    return model


@pytest.fixture
def resume_run(capsys):
    """A function that resumes a stored run as its user would, and returns the printed output."""

    def resume(run, steps=None, trust_code=False):
        if not run.name.startswith("notebook"):
            arguments = [f"train.steps={steps}"] * bool(steps) + ["--trust-code"] * trust_code
            return run_cli("train", run, "data.path=set.npz", *arguments).stdout
        overrides = {"train.precision": "float32", "train.steps": steps or 8, "run.dir": run}
        overrides |= {"checkpoint.keep": 2, "log.evaluate_every": 0}
        data = (TRAIN_IMAGES / 255, TRAIN_LABELS)
        cifar10.train("demo", overrides, model=build_notebook_model, data=data)
        return capsys.readouterr().out

    return resume


def evaluate_stored_run(run, *arguments):
    if run.name.startswith("notebook"):  # trained on arrays, which have no class names
        write_npz("set.npz", x_test=None, y_test=None, class_names=None)
    return evaluate_run(run, "data.path=set.npz", *arguments)


# As (format_version, name). Each is stored as <name>-stopped (step 4) and <name>-finished (step 8).
STORED_RUNS = [
    *[(1, name) for name in ("quick", "own")],
    *[(2, name) for name in ("quick", "custom", "notebook", "finetune")],
]


def test_newer_format_version_is_rejected(stopped_run):
    (stopped_run / "run.json").write_text('{"format_version": 99}')
    (stopped_run / "config.yaml").write_text("a_later_setting: 1")
    for command in ("train", "evaluate", "compare"):
        assert "newer release" in run_cli(command, stopped_run, status=2).stderr


def test_release_0_1_run_evaluates_and_resumes():
    extract_runs(1)
    report = evaluate_run("demo-stopped")
    assert (report["steps"], report["test_loss"]) == (3, pytest.approx(573.54649, rel=1e-4))
    error = run_cli("train", "demo-stopped", "train.skip_easiest=0.5", status=2).stderr
    assert "was 0.0, now 0.5" in error
    overrides = ["model.options.widths=[4,4]", "train.steps=6", "train.precision=float32"]
    assert "Resuming" in run_cli("train", "demo", *overrides, "run.dir=demo-stopped").stdout
    assert read_logged_steps("demo-stopped/train", "loss") == list(range(1, 7))


@pytest.mark.parametrize(("format_version", "name"), STORED_RUNS)
def test_stopped_run_resumes_to_match_finished_run(format_version, name, resume_run):
    extract_runs(format_version)
    stopped, finished = Path(f"{name}-stopped"), Path(f"{name}-finished")
    assert evaluate_stored_run(stopped, "--trust-code")["steps"] == 4
    assert "Resuming from step 4" in resume_run(stopped, trust_code=True)
    rtol, atol = (1e-7, 1e-3) if format_version == 1 else (1e-4, 1e-4)
    weights = (
        keras.saving.load_model(run / "model.keras").trainable_weights
        for run in (stopped, finished)
    )
    for actual, expected in zip(*weights, strict=True):
        # BatchNorm cancels this bias, so its gradient is only rounding error.
        if name == "notebook" or not actual.path.endswith("conv2d/bias"):
            np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=actual.path)
    objectives = [read_metrics(run)["objective"] for run in (stopped, finished)]
    np.testing.assert_allclose(*objectives, rtol=1e-3)
    assert read_logged_steps(stopped / "test", "loss") == list(range(1, 9))
    assert json.loads((stopped / "run.json").read_text())["format_version"] == 3
    assert "already finished" in resume_run(stopped)


@pytest.mark.parametrize(("format_version", "name"), STORED_RUNS)
def test_finished_run_opens_unmodified(format_version, name, resume_run):
    extract_runs(format_version)
    run = Path(f"{name}-finished")
    before, result = snapshot_directory(run), read_result(run)
    assert "already finished" in resume_run(run, trust_code=True)
    run_cli("compare", run, f"{name}-stopped")
    assert snapshot_directory(run) == before
    report = evaluate_stored_run(run)
    for key in ("steps", "test_images", "test_accuracy"):
        assert report[key] == pytest.approx(result[key]), key
    assert report["test_loss"] == pytest.approx(result["test_loss"], rel=1e-4)
    assert "Resuming from step 8" in resume_run(run, steps=9, trust_code=True)


@pytest.mark.parametrize("format_version", [1, 2])
def test_best_checkpoint_is_loaded(format_version):
    extract_runs(format_version)
    run = Path("quick-finished")
    assert evaluate_stored_run(run, "--best")["steps"] == read_result(run)["best_step"]
