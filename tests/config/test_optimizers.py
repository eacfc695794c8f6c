import keras
from helpers import load_config_text, load_with_overrides, run_cli

from cifar10.config.optimizers import OPTIMIZERS, AdamWConfig, SGDConfig


def test_every_keras_optimizer_is_registered():
    classes = (x for x in vars(keras.optimizers).values() if isinstance(x, type))
    names = {cls.__name__.lower() for cls in classes if issubclass(cls, keras.Optimizer)}
    assert names - set(OPTIMIZERS) == {"optimizer", "lossscaleoptimizer", "multioptimizer"}


def test_changing_optimizer_resets_to_its_defaults(caplog):
    for arguments in (["optimizer.name=adamw", "optimizer.beta2=0.9"],) * 2:
        arguments.reverse()
        config = load_with_overrides(*arguments, source="quick")
        assert config.optimizer == AdamWConfig(name="adamw", beta2=0.9)
        assert config.run_dir.name == "quick-optimizer.name=adamw-optimizer.beta2=0.9"
    assert load_config_text("extends: quick\noptimizer: {name: sgd}").optimizer == SGDConfig()
    assert load_with_overrides("optimizer.name=muon") == load_with_overrides()
    assert load_with_overrides(
        "optimizer.name=sgd", "optimizer.lr=0.2", source="quick"
    ).run_dir.name.endswith("lr=0.2")
    assert load_with_overrides("schedule.name=step", source="resnet9").schedule.warmup == "5 epochs"
    assert load_with_overrides("schedule.name=cosine", source="resnet20").schedule.name == "cosine"
    assert not caplog.text


def test_key_of_another_optimizer_is_reported():
    arguments = ["demo", "optimizer.nesterov=true", "data.path=nowhere"]
    assert "optimizer.nesterov is not used" in run_cli("train", *arguments, status=2).stderr
