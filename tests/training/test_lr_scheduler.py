from pathlib import Path

import keras
import pytest
from helpers import TRAIN_AND_TEST_ARRAYS
from keras import layers

import cifar10
from cifar10.config import load_config
from cifar10.runs.checkpoints import TrainingCounters
from cifar10.runs.history import read_metrics
from cifar10.training.early_stopping import PlateauMonitor
from cifar10.training.lr_scheduler import LearningRateScheduler


def create_scheduler(config, steps_per_epoch):
    length = config.train.compute_length(steps_per_epoch)
    return LearningRateScheduler(
        config, [], length, 128, PlateauMonitor(config, TrainingCounters(), length.total_steps)
    )


def test_overrides_apply_to_custom_keras_schedule():
    class HalvingSchedule(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.008 * 0.5 ** keras.ops.cast(step, "float32")

    def train_and_read_learning_rates(**overrides):
        inputs = keras.Input((32, 32, 3))
        model = keras.Model([inputs], [layers.Dense(3)(layers.Flatten()(inputs))])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(HalvingSchedule()), loss)
        result = cifar10.train(
            "demo", {"train.steps": 2} | overrides, model=model, data=TRAIN_AND_TEST_ARRAYS
        )
        return read_metrics(Path(result["run_dir"]))["lr"].tolist()

    assert train_and_read_learning_rates(**{"optimizer.lr": 0.002}) == [0.002, 0.001]
    assert train_and_read_learning_rates(**{"schedule.name": "constant"}) == [0.008, 0.008]


@pytest.mark.parametrize(
    ("recipe", "steps_per_epoch", "total_steps", "learning_rates"),
    [
        ("tutorial", 390, 100_000, {0: 0.1, 99_999: 0.1}),
        (
            "tutorial-500k",
            390,
            500_000,
            {129_999: 0.1, 130_000: 0.01, 260_000: 1e-3, 390_000: 1e-4},
        ),
        *[
            (f"resnet{depth}", 390, 64_000, {0: 0.1, 31_999: 0.1, 32_000: 0.01, 48_000: 0.001})
            for depth in (20, 32, 56)
        ],
        ("resnet110", 390, 64_000, {0: 0.01, 399: 0.01, 400: 0.1, 32_000: 0.01, 48_000: 0.001}),
        ("resnet18", 391, 136_850, {58_649: 0.1, 58_650: 0.01, 97_750: 0.001}),
        ("wrn28-10", 390, 78_000, {23_009: 0.1, 23_010: 0.02, 46_410: 0.004, 62_010: 0.0008}),
        ("resnet9", 97, 2328, {0: 0, 97: 0.08, 485: 0.4, 2327: 0.4 / 1843}),
        ("airbench94", 25, 200, {0: 0.24, 100: 0.12, 199: 0.0012}),
    ],
)
def test_recipe_learning_rates_at_schedule_boundaries(
    recipe, steps_per_epoch, total_steps, learning_rates
):
    scheduler = create_scheduler(load_config(recipe), steps_per_epoch)
    assert scheduler.length.total_steps == total_steps
    assert {step: scheduler.get_learning_rate(step) for step in learning_rates} == pytest.approx(
        learning_rates
    )


def test_cosine_with_warmup_matches_keras():
    overrides = {"schedule.name": "cosine", "schedule.warmup": "10%", "schedule.final": 0.1}
    scheduler = create_scheduler(load_config("resnet20", overrides.items()), 390)
    expected = keras.optimizers.schedules.CosineDecay(0.0, 57_600, 0.1, "", 0.1, 6400)
    for step in (0, 3000, 6400, 20_000, 63_999):
        assert scheduler.get_learning_rate(step) == pytest.approx(float(expected(step)), rel=1e-5)
