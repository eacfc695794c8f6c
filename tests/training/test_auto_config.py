import json
from pathlib import Path

import numpy as np
import pytest
from helpers import create_image_set, evaluate_run, run_cli, write_npz

import cifar10
from cifar10.config import load_config
from cifar10.config.identity import diff_settings, flatten_settings
from cifar10.models.spec import get_model_spec
from cifar10.training import auto_config
from cifar10.training.splits import create_splits


def auto_configure(recipe, image_count, **overrides):
    config = load_config(recipe, overrides.items())
    splits = create_splits(create_image_set(train=image_count), 0)
    return auto_config.auto_configure(config, get_model_spec(config.model.name), splits)[0]


def test_every_change_is_printed_and_stored_with_its_reason():
    overrides = {"data.path": str(write_npz("set.npz")), "train.steps": 1}
    overrides |= {"model.options.widths": [4, 4], "train.skip_easiest": 0.1}
    arguments = [f"{key}={value}" for key, value in overrides.items()]
    output = run_cli("train", "quick", *arguments, "run.dir=run").stdout
    decisions = json.loads(Path("run/run.json").read_text())["auto_config"]
    keys = {decision["key"] for decision in decisions}
    assert keys == {"train.batch_size", "train.group_size", "model.options.epsilon"}
    requested = flatten_settings(load_config("quick", [*overrides.items(), ("run.dir", "run")]))
    assert keys == set(diff_settings(requested, flatten_settings(cifar10.load("run").config)))
    assert "train.group_size=9: there are only 72 training images" in output
    run_cli("train", "run", "train.steps=2")
    assert json.loads(Path("run/run.json").read_text())["auto_config"] == decisions


def test_small_dataset_adjusts_only_keys_not_set_by_user():
    config = auto_configure("quick", 1000)
    assert config.train.steps >= 400
    assert (config.train.batch_size, config.train.group_size) == (200, 100)
    assert (
        auto_configure("fast94", 5000).train.microbatch_count
        == load_config("fast94").train.microbatch_count
    )
    assert (
        auto_configure("quick", 1000, **{"train.epochs": 2}).train.compute_length(5).total_steps
        == 10
    )
    assert auto_configure("quick", 1000, **{"train.batch_size": 333}).train.batch_size == 333
    for epochs, has_cutout in {2: False, 30: True}.items():
        assert (
            "Cutout" in str(auto_configure("quick", 1000, **{"train.epochs": epochs}).data)
        ) == has_cutout
    assert auto_configure("resnet20", 1000) == load_config("resnet20")


def test_class_imbalance_enables_logit_adjustment_and_balanced_accuracy(tiny_config):
    rng, arrays = np.random.default_rng(0), {}
    for split in ("train", "test"):
        y = np.repeat([0, 1], [360, 40])
        intensities = rng.normal(110 + 25 * y, 15)[:, None, None, None]
        x = (intensities + rng.normal(0, 9, (400, 16, 16, 3))).clip(0, 255).astype(np.uint8)
        arrays |= {f"x_{split}": x, f"y_{split}": y}
    write_npz("set.npz", class_names=None, **arrays)
    arguments = [
        "data.path=set.npz",
        "data.transforms=[]",
        "train.steps=40",
        "train.batch_size=100",
        "train.group_size=50",
        "train.skip_easiest=0",
    ]
    for fit_to_data in ("true", "false"):
        output = run_cli(
            "train",
            tiny_config,
            *arguments,
            f"train.fit_to_data={fit_to_data}",
            f"run.dir={fit_to_data}",
        ).stdout
        assert output.index("Balanced accuracy") < output.index("Test accuracy")
    balanced, unbalanced = evaluate_run("true"), evaluate_run("false")
    recalls = [class_report["accuracy"] for class_report in balanced["classes"].values()]
    assert balanced["balanced_accuracy"] == pytest.approx(np.mean(recalls))
    assert recalls[1] > max(0.6, unbalanced["classes"]["1"]["accuracy"] + 0.15)
    assert run_cli("evaluate", "true").stdout.startswith("Balanced accuracy")


def test_user_model_defaults_to_two_microbatches():
    Path("custom.py").write_text(
        "import keras\n"
        "def build(num_classes):\n"
        "    pool = keras.layers.GlobalMaxPooling2D()\n"
        "    return keras.Sequential([pool, keras.layers.Dense(num_classes)])\n"
    )
    overrides = {"model.name": "custom.py:build", "train.batch_size": 400}
    assert auto_configure("quick", 100, **overrides).train.group_size == 200
    assert (
        auto_configure("quick", 100, **overrides, **{"train.group_size": 50}).train.group_size == 50
    )


@pytest.mark.parametrize(("count", "skips"), [(1000, False), (4000, False), (20_000, True)])
def test_finetune_mines_hard_examples_only_on_large_datasets(count, skips):
    train = auto_configure("finetune", count).train
    assert bool(train.skip_easiest) == skips
    assert train.steps * train.batch_size / (1 - train.skip_easiest) > 0.98 * count
