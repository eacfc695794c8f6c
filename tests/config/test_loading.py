from pathlib import Path

import pytest
from helpers import load_config_text, load_with_overrides

from cifar10 import InputError
from cifar10.config import list_recipes, load_config, yaml_text


@pytest.mark.parametrize("recipe", list_recipes())
def test_resolved_recipe_round_trips_through_yaml(recipe):
    config = load_config(recipe)
    assert load_config_text(yaml_text.dump(config.model_dump(mode="json"))) == config


def test_extends_and_overrides_are_merged():
    Path("sub").mkdir()
    Path("sub/base.yaml").write_text("extends: tutorial\ndata: {path: images}\nlog:\n")
    config = load_config_text("extends: sub/base.yaml\noptimizer.lr: 1e-3\ntrain: {epochs: 2}")
    assert (config.optimizer.lr, config.model.name) == (0.001, "tutorial")
    assert (config.train.epochs, config.train.steps) == (2, None)
    assert config.data.path == str(Path("sub/images").absolute())
    train = load_with_overrides("train.epochs=3", "train.steps=1e3").train
    assert (train.epochs, train.steps) == (None, 1000)
    assert load_with_overrides("optimizer.groups.1.lr=7").optimizer.groups[1].overrides["lr"] == 7
    assert (
        load_with_overrides("run.seed=010").run.seed,
        load_with_overrides("run.dir=007").run.dir,
    ) == (10, "007")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optimizer.lrr=1", "Did you mean optimizer.lr"),
        ("trian.steps=1", "Did you mean train.steps"),
        ("batch_size=1", "Did you mean train.batch_size"),
        ("optimizer.lr=-1", "optimizer.lr is '-1'.*greater than 0"),
        ("optimizer.lr=.nan", "optimizer.lr"),
        ("optimizer.lr=fast", "optimizer.lr.*number"),
        ("train.batch_size=true", "train.batch_size.*integer"),
        ("train.steps=1.5", "train.steps.*integer"),
        ("train.epochs=null", "either train.steps or train.epochs"),
        ("schedule.warmup=0.1", "schedule.warmup.*10%"),
        ("train.method=SAM", "did you mean sam"),
        ("log.callbacks=[CSVLogger]", "file.py:name"),
        ("optimizer.groups.0.clip_norm=1", "optimizer.clip_norm"),
        ("model=quick", "section"),
        ("optimizer.groups.9.lr=1", "not a setting"),
        ("data.transforms=[Cutuot]", "Did you mean Cutout"),
        ("data.transforms=[{Cutout: {side: 3}}]", "no argument side"),
        ("data.transforms=[{Cutout: -3}]", "Cutout.size"),
        ("data.transforms=[ToTensor, Mixup]", "move Mixup before ToTensor"),
        ("optimizer.name=adamv", "Did you mean adam"),
        ("optimizer.groups.0.momentum=2", "momentum.*less than 1"),
        ("optimizer.groups.0.momentun=0", "momentun is not a setting"),
        ("optimizer.groups.0.match=a{99999999999}", "not a regular expression"),
        ("optimizer.lr", "key=value"),
    ],
)
def test_invalid_override_is_rejected(override, message):
    with pytest.raises(InputError, match=message):
        load_with_overrides(override)
