import numpy as np
import pytest
from helpers import run_cli, write_npz

from cifar10.config import load_config
from cifar10.inference.full_evaluation import EvaluationResult
from cifar10.training.diagnosis import diagnose_run

FALLING, FLAT, SPIKING = np.linspace(2.3, 1, 99), np.full(99, 2.3), np.array([2.3, 9, *[2.3] * 99])


@pytest.mark.parametrize(
    ("train", "test", "test_count", "train_count", "objectives", "expected"),
    [
        (0.999, 0.92, 10_000, 50_000, FALLING, None),
        (0.95, 0.75, 20, 50_000, FALLING, None),  # too few images to tell
        (0.95, 0.75, 10_000, 50_000, FALLING, "overfits (train 95%, test 75%). Try RandomCrop"),
        (0.95, 0.10, 10_000, 1000, FALLING, "finetune"),
        (0.11, 0.10, 10_000, 50_000, SPIKING, "at chance (11% on training images). Try a lower"),
        (0.11, 0.10, 10_000, 50_000, FLAT, "a higher optimizer.lr"),
        (0.11, 0.10, 10_000, 50_000, FLAT[:5], "more train.steps"),
    ],
)
def test_diagnosis(train, test, test_count, train_count, objectives, expected):
    evaluations = {
        split: EvaluationResult({"accuracy": x, "balanced_accuracy": x}, np.zeros(count), 0, x, 1)
        for split, x, count in [("train", train, 1000), ("test", test, test_count)]
    }
    labels = np.arange(train_count) % 10
    actual = diagnose_run(load_config("quick"), evaluations, labels, objectives, False)
    assert expected in actual if expected else actual is None


def test_run_on_random_labels_says_that_it_ended_at_chance(minimal_config):
    write_npz("noise.npz", y_train=np.arange(72) // 24)
    assert "ended at chance" in run_cli("train", minimal_config, "data.path=noise.npz").stdout
