import errno
import os
from pathlib import Path

import numpy as np
from helpers import (
    assert_same_run,
    read_logged_steps,
    read_result,
    run_cli,
    snapshot_directory,
    write_npz,
)

import cifar10
from cifar10.runs.directory import RunDirectory
from cifar10.runs.history import read_metrics


def create_failing_function(error_number):
    def raise_os_error(*_):
        raise OSError(error_number, os.strerror(error_number))

    return raise_os_error


def test_finished_run_contains_result_metrics_and_checkpoints(finished_run):
    result = read_result(finished_run)
    assert (result["steps"], result["test_images"], result["data"]["official"]) == (30, 37, False)
    assert result["test_accuracy"] > 0.9
    history = read_metrics(finished_run)
    assert history["step"].tolist() == list(range(1, 31))
    assert history["epoch"].tolist() == np.repeat(range(1, 7), 5).tolist()
    for split in ("train", "test"):
        for tag in ("loss", "accuracy"):
            assert read_logged_steps(finished_run / split, tag) == list(range(1, 31))
    assert read_logged_steps(finished_run / "test", "full_accuracy") == [12, 24, 30]
    assert (
        read_logged_steps(finished_run / "summary", "augmented")
        == read_logged_steps(finished_run / "summary", "config")
        == [0]
    )
    assert len(list((finished_run / "checkpoints").iterdir())) == 3
    assert (finished_run / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert "BatchNormalization" in (finished_run / "summary.txt").read_text(encoding="utf-8")


def test_run_without_checkpoint_can_restart_with_new_config(minimal_config):
    run_cli(
        "train", minimal_config, "optimizer.name=sgd", "optimizer.lr=1e30", "run.dir=run", status=1
    )
    run_cli("train", minimal_config, "data.validation_size=9", "train.steps=2", "run.dir=run")
    assert len(read_metrics(Path("run"))["validation_loss"]) == 2


def test_resume_rejects_changed_config_data_or_code(stopped_run, tiny_config):
    write_npz("other.npz", y_train=np.arange(72)[::-1] % 3)
    Path("own.py").write_text((tiny_config.parent / "own.py").read_text().replace("0.2", "0.3"))
    before = snapshot_directory(stopped_run)
    for override, message in {
        "optimizer.lr=0.5": "optimizer.lr: was 0.05, now 0.5",
        "data.path=other.npz": "other.npz",
        "train.steps=20": "was 30, now 20",
        "model.name=own.py:build": "own-code",
    }.items():
        assert message in run_cli("train", stopped_run, override, status=2).stderr
    assert snapshot_directory(stopped_run) == before


def test_locked_run_directory_is_rejected(stopped_run):
    with RunDirectory(stopped_run).lock():
        assert "Another process" in run_cli("train", stopped_run, status=2).stderr


def test_unrelated_files_are_preserved(stopped_run, tiny_config):
    Path("unrelated").mkdir()
    Path("unrelated/config.yaml").write_text("unrelated")
    assert "would overwrite" in run_cli("train", tiny_config, "run.dir=unrelated", status=2).stderr
    assert os.listdir("unrelated") == ["config.yaml"]
    unrelated_files = [
        stopped_run / "checkpoints/step-000000001-keep.npz",
        stopped_run / "train/events.out.tfevents.1.me",
    ]
    for path in unrelated_files:
        path.write_text("unrelated")
    run_cli("train", stopped_run)
    assert [path.read_text() for path in unrelated_files] == ["unrelated", "unrelated"]


def test_unsupported_fsync_is_ignored_and_io_error_is_reported(
    tiny_config, finished_run, monkeypatch
):
    monkeypatch.setattr(os, "fsync", create_failing_function(errno.EINVAL))
    cifar10.train(tiny_config, {"run.dir": "run"})
    assert_same_run("run", finished_run)
    monkeypatch.setattr(os, "fsync", create_failing_function(errno.EIO))
    assert "Cannot write" in run_cli("train", tiny_config, status=1).stderr


def test_run_resumes_while_files_are_open_on_windows(run_copy, monkeypatch):
    (run_copy / "train/events.out.tfevents.9000000000.cifar10").write_bytes(b"past the checkpoint")
    run_cli("evaluate", run_copy)
    open_paths = {*run_copy.rglob("events.*"), *run_copy.glob("checkpoints/*")}
    open_files = [path.open("rb") for path in open_paths]

    def deny_open_paths(function):
        def wrapper(*paths, **options):
            if open_paths & set(map(Path, paths)) and "step-000000030" not in str(paths):
                raise PermissionError(errno.EACCES, "Access is denied")
            return function(*paths, **options)

        return wrapper

    for name in ("unlink", "replace"):
        monkeypatch.setattr(os, name, deny_open_paths(getattr(os, name)))
    run_cli("train", run_copy, "train.steps=40")
    assert "Confusion matrix" in run_cli("evaluate", run_copy).stdout
    for file in open_files:
        file.close()
