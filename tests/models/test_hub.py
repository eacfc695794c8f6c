import pytest
from helpers import run_cli


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.weights=set.npz", "a pickle is not read"),
        ("model.weights=nowhere", "Correct the path"),
        ("model.options.blocks=3", "encoder.layer.2"),
    ],
)
def test_invalid_pretrained_weights_are_rejected(pretrained_weights, override, message):
    assert message in run_cli("train", "custom.yaml", override, status=2).stderr
