import os
from pathlib import Path

from helpers import (
    SHORT_RUN_OVERRIDES,
    assert_same_run,
    run_cli,
    train_until_step,
    write_tiny_project,
)

import cifar10


def test_modules_with_same_name_are_both_archived(finished_run):
    Path("old/more").mkdir(parents=True)
    config = write_tiny_project(Path("old"))
    model, transform = Path("old/own.py").read_text().split("def darken")
    Path("old/own.py").write_text(model)
    Path("old/more/own.py").write_text(f"def darken{transform}")
    config.write_text(config.read_text().replace("own.py:darken", "more/own.py:darken"))
    train_until_step(3, config, "old/run")
    os.rename("old", "new")
    run_cli("train", "new/run", "data.path=new/tiny.npz", "train.steps=30")
    os.rename("new", "newer")
    run_cli("evaluate", "newer/run", "data.path=newer/tiny.npz")
    assert_same_run("newer/run", finished_run)
    assert len(list(Path("newer/run/own-code").rglob("own.py"))) == 2
    assert "already finished" in run_cli("train", "newer/run", "data.path=newer/tiny.npz").stdout


def test_modified_imported_module_is_detected(user_project):
    train_until_step(2, user_project, "run")
    assert Path("run/own-code/parts/sizes.py").exists()
    Path("parts/sizes.py").write_text("WIDTH = 5")
    assert "parts/sizes.py" in run_cli("train", user_project, "run.dir=run", status=2).stderr
    assert "own-code directory" in run_cli("train", "run", status=2).stderr
    assert (
        cifar10.load(cifar10.train(user_project, SHORT_RUN_OVERRIDES)["run_dir"])
        .model.weights[0]
        .shape[1]
        == 5
    )
