import keras
import pytest
from helpers import SHORT_RUN_OVERRIDES, write_npz
from keras import layers
from model_helpers import SubclassedModel, build_small_model

import cifar10
from cifar10.config import load_config
from cifar10.models.spec import get_model_spec
from cifar10.training.user_model_rules import derive_settings
from data_utils import load


@pytest.mark.parametrize(
    ("build", "expects_raw_pixels"),
    [
        (build_small_model, False),
        (lambda: build_small_model(layers.RandomFlip(), layers.Rescaling(0.5)), False),
        (lambda: build_small_model(layers.Rescaling(1 / 255)), True),
        (lambda: build_small_model(layers.Normalization(mean=120, variance=3600)), True),
        (lambda: build_small_model(layers.RandomContrast(0.1)), True),
        (
            lambda: build_small_model(layers.Lambda(keras.applications.resnet.preprocess_input)),
            True,
        ),
        (SubclassedModel, True),
    ],
)
def test_model_with_preprocessing_receives_raw_pixels(build, expects_raw_pixels):
    config = load_config("airbench94", [("model.name", "python")])
    spec, data = get_model_spec("python", lambda: build()), load(write_npz("set.npz"))
    defaults = {key: value for key, value, _ in derive_settings(config, spec, data)}
    assert (defaults.get("model.normalize") == "none") == expects_raw_pixels
    assert (
        "ToTensor" not in str(defaults.get("data.transforms", "ToTensor"))
    ) == expects_raw_pixels


def test_overrides_take_precedence_over_compile_arguments():
    model = build_small_model(activation="softmax")
    model.compile("lion", "categorical_hinge")
    data = load(write_npz("set.npz"))

    def resolve_config(**overrides):
        result = cifar10.train("demo", SHORT_RUN_OVERRIDES | overrides, model=model, data=data)
        config = cifar10.load(result["run_dir"]).config
        return config.optimizer.name, config.optimizer.lr, config.train.loss

    assert resolve_config(**{"optimizer.lr": 0.02}) == ("lion", 0.02, "compiled")
    overrides = {"optimizer.name": "nadam", "train.loss": "kl_divergence"}
    assert resolve_config(**overrides) == ("nadam", None, "kl_divergence")
