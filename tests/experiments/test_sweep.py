from pathlib import Path

import numpy as np
from helpers import read_result, run_cli, snapshot_directory


def test_sweep_and_compare_aggregate_over_seeds(minimal_config, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    sweep = ["sweep", minimal_config, "optimizer.lr=0.01,2e-2", "train.steps=2", "--seeds", 2]
    summary = run_cli(*sweep).stdout.split("\n\n")[-1]
    assert "No winner" in summary
    runs = sorted(Path("runs").iterdir())
    accuracies = [read_result(run)["test_accuracy"] for run in runs]
    assert len(accuracies) == 4
    assert f"{np.mean(accuracies[2:]):.2%} ± {100 * np.std(accuracies[2:], ddof=1):.2f}" in summary
    before = snapshot_directory("runs")
    assert run_cli(*sweep).stdout.endswith(summary)
    assert snapshot_directory("runs") == before

    table = run_cli("compare", runs[0], runs[2]).stdout
    assert "optimizer.lr " in table
    assert "train.batch_size" not in table
    table = run_cli("compare", *runs).stdout
    assert f"{np.mean(accuracies[2:]):.2%} ± " in table
    assert max(map(len, table.splitlines())) <= 80
    assert sorted(Path().glob("*.png")) == [Path("compare-2.png"), Path("compare.png")]


def test_every_swept_key_appears_in_directory_name(minimal_config):
    run_cli("sweep", minimal_config, "evaluate.views=1,2", "train.steps=1")
    assert [run.name[-7:] for run in sorted(Path("runs").iterdir())] == ["views=1", "views=2"]
