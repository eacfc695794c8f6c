from pathlib import Path

import pytest
from helpers import load_with_overrides


def test_directory_name_includes_only_keys_that_affect_training():
    def get_directory_name(*overrides):
        return Path(load_with_overrides(*overrides).run.dir).name

    assert (
        get_directory_name()
        == get_directory_name("checkpoint.keep=5", "log.test_batch_size=3", "run.seed=0")
        == "demo"
    )
    expected = "demo-optimizer.lr=0.01-train.steps=9"
    assert get_directory_name("optimizer.lr=1e-2", "train.steps=9") == expected
    assert get_directory_name("train.steps=9", "optimizer.lr=0.01") == expected
    assert get_directory_name("data.path=a/set") != get_directory_name("data.path=b/set")
    assert get_directory_name("data.transforms=[]") != get_directory_name("data.transforms=[Mixup]")


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("model.options.widths=[4,8]", "model.options.widths=4+8"),
        ("optimizer.groups.1.lr=3", "optimizer.groups.1.lr=3"),
        ("train.method_options.rho=0.1", "train.method_options.rho=0.1"),
        ("data.transforms=[]", "data.transforms=none"),
        ("data.transforms=[AlternatingFlip, {Cutout: 12}]", "data.transforms=Cutout_size_12"),
    ],
)
def test_directory_name_shows_nested_values(override, expected):
    assert load_with_overrides(override).run_dir.name.startswith(f"demo-{expected}")


def test_long_directory_name_keeps_short_values():
    common = ["data.path=/datasets/a-rather-long-name.npz", "data.validation_size=5000"]
    common += ["data.transforms=[Mixup]", "optimizer.weight_decay=0.001", "train.label_smoothing=0"]
    for epochs in (3, 4):
        name = load_with_overrides(*common, f"train.epochs={epochs}", "run.seed=7").run_dir.name
        assert len(name) <= 100
        assert f"epochs={epochs}" in name and "seed=7" in name
