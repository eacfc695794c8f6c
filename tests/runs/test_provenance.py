import numpy as np
from helpers import create_tinted_images, evaluate_run, run_cli, write_npz

import cifar10


def write_unsplit_npz(name, rows):
    images, labels = create_tinted_images(400)
    return write_npz(name, x_train=images[rows], y_train=labels[rows], x_test=None, y_test=None)


def test_evaluation_excludes_training_images_across_init_from(minimal_config):
    overrides = {"train.steps": 1, "train.resolutions": []}
    first = cifar10.train(
        minimal_config,
        overrides | {"data.path": write_unsplit_npz("a.npz", range(200)), "run.dir": "a"},
    )
    trained_count = 200 - first["test_images"]
    write_unsplit_npz("more.npz", np.arange(210)[::-1])
    report = evaluate_run("a", "data.path=more.npz")
    assert (report["test_images"], report["trained_on_left_out"]) == (
        210 - trained_count,
        trained_count,
    )

    x, y = create_tinted_images(400)
    write_npz("b.npz", x_train=x[300:], y_train=y[300:], x_test=x[100:310], y_test=y[100:310])
    second = cifar10.train(
        minimal_config, overrides | {"data.path": "b.npz", "run.init_from": "a", "run.dir": "b"}
    )
    unseen_count = evaluate_run("a", f"data.path={write_unsplit_npz('c.npz', range(100, 300))}")[
        "test_images"
    ]
    assert second["test_images"] == evaluate_run("b")["test_images"] == unseen_count
    assert (
        f"Excluded {trained_count} images" in run_cli("evaluate", "b", "data.path=more.npz").stdout
    )
    write_unsplit_npz("seen.npz", range(300, 400))
    assert "trained on all 100" in run_cli("evaluate", "b", "data.path=seen.npz", status=2).stderr
    arguments = ["data.path=seen.npz", "run.init_from=b", "data.validation_size=9"]
    assert (
        "run.init_from was trained on"
        in run_cli("train", minimal_config, *arguments, status=2).stderr
    )
