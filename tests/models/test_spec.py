import pkgutil

import pytest
from helpers import run_cli

from cifar10.models.spec import MODEL_SPECS


@pytest.mark.parametrize("name", MODEL_SPECS)
def test_spec_names_an_existing_builder(name):
    spec = MODEL_SPECS[name]
    assert callable(pkgutil.resolve_name(f"cifar10.models.{spec.kind}.{spec.builder}"))


def test_unknown_model_name_lists_known_ones():
    message = run_cli("train", "demo", "model.name=ResNet-20", status=2).stderr
    assert "did you mean resnet20" in message
    assert all(name in message for name in MODEL_SPECS)
