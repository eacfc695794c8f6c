import pytest
from helpers import run_cli, write_npz

from cifar10.experiments import reproduce


def test_modified_recipe_gets_no_verdict():
    assert "91.25%" in run_cli("reproduce").stdout
    overrides = [f"data.path={write_npz('set.npz')}", "train.steps=1"]
    assert (
        "No verdict: the recipe was altered" in run_cli("reproduce", "tutorial", *overrides).stdout
    )
    assert "not a published baseline" in run_cli("reproduce", "demo", status=2).stderr


@pytest.mark.parametrize(
    ("accuracies", "official", "status", "message"),
    [
        ([0.9100, 0.9052], True, 0, "reproduced"),
        ([0.9100, 0.9048], True, 1, "MISSED"),
        ([0.5, 0.5], False, 0, "not the official"),
    ],
)
def test_verdict_depends_on_mean_accuracy_and_dataset(
    accuracies, official, status, message, finished_run, monkeypatch
):
    def fake_training(config):
        accuracy = accuracies[config.run.seed]
        return {"test_accuracy": accuracy, "data": {"official": official}, "run_dir": finished_run}

    monkeypatch.setattr(reproduce, "train_in_series", fake_training)
    assert message in run_cli("reproduce", "resnet20", "--seeds", 2, status=status).stdout
