from helpers import evaluate_run, run_cli, write_npz


def test_holdout_replaces_missing_test_split(minimal_config):
    write_npz("set.npz", x_test=None, y_test=None)
    output = run_cli(
        "train", minimal_config, "data.path=set.npz", "run.dir=run", "train.steps=2"
    ).stdout
    count = evaluate_run("run")["test_images"]
    assert 2 < count < 15
    assert f"{count} held-out images" in output
