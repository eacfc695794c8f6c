"""Rules that adapt a recipe to the data and the model. They never change a user's setting."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from cifar10.config import Config
from cifar10.config.identity import diff_settings, flatten_settings
from cifar10.config.loading import apply_defaults
from cifar10.config.optimizers import MuonConfig
from cifar10.models.spec import ModelSpec
from cifar10.runtime import hardware
from cifar10.training.splits import Splits
from data_utils.imageset import ImageSet, is_uneven

type Decision = tuple[str, Any, str]  # key, value, reason
type Rule = Callable[[Config, ModelSpec, Splits], Iterable[Decision]]

_RECIPE_IMAGE_COUNT = 50_000  # what the recipes were tuned for
_SMALL_DATASET_SIZE = 20_000
_LARGE_IMAGE_SIZE = 112
_OVERFITTING_EPOCHS = 10
# Each microbatch costs a pass over the weights, and BatchNorm needs enough images.
_CUSTOM_MICROBATCH_SIZE, _MIN_MICROBATCH_SIZE = 200, 100


def apply_decisions(config: Config, decisions: Iterable[Decision]) -> tuple[Config, list[Decision]]:
    """Returns the new config, and the decisions that changed it."""
    latest = {decision[0]: decision for decision in decisions}
    if not latest:
        return config, []
    updated = apply_defaults(config, {key: value for key, value, _ in latest.values()})
    changed = [f"{key}." for key in diff_settings(*map(flatten_settings, (config, updated)))]
    applied = [d for key, d in latest.items() if any(c.startswith(f"{key}.") for c in changed)]
    return updated, applied


def auto_configure(
    config: Config, spec: ModelSpec, splits: Splits
) -> tuple[Config, list[Decision]]:
    """Apply the rules in order. Returns the config, and each changed key's last decision."""
    applied: dict[str, Decision] = {}
    for rule in DATA_RULES + MODEL_RULES if config.train.fit_to_data else MODEL_RULES:
        config, decisions = apply_decisions(config, rule(config, spec, splits))
        applied |= {decision[0]: decision for decision in decisions}
    return config, list(applied.values())


def keep_image_size(spec: ModelSpec, data: ImageSet) -> Iterator[Decision]:
    """Applied before the others, since it decides how the data is loaded."""
    if spec.pretrained:
        size = min(max(data.original_size, 32), spec.pretrained.max_image_size)
        yield "data.image_size", size, "the images' size, up to the largest that the backbone uses"


def enlarge_custom_microbatch(config: Config, spec: ModelSpec, _: Splits) -> Iterator[Decision]:
    if spec.kind == "custom" and (size := config.train.group_size):
        size = max(size, min(_CUSTOM_MICROBATCH_SIZE, config.train.batch_size // 2))
        yield "train.group_size", size, "larger microbatches are faster for custom models"


def balance_classes(config: Config, spec: ModelSpec, splits: Splits) -> Iterator[Decision]:
    is_imbalanced = is_uneven(splits.train["label"])
    yield "train.balance", is_imbalanced, f"the classes are {'im' * is_imbalanced}balanced"


def drop_flips(config: Config, spec: ModelSpec, splits: Splits) -> Iterator[Decision]:
    if not _allows_flips(splits):
        transforms = [item for item in config.data.transforms if "Flip" not in str(item)]
        yield "data.transforms", transforms, "no flips, as the images look like digits or letters"


def _allows_flips(splits: Splits) -> bool:
    """Not for gray figures on a black background, which tend to be digits or letters."""
    count = len(splits.train)
    images = splits.train.take(np.arange(0, count, count // 64 + 1))["image"]
    return bool((images[..., 0] != images[..., 2]).any() or np.mean(images < 16) < 0.5)


def _count_recipe_images(config: Config) -> float:
    return (config.train.epochs or 0) * (1 - config.train.skip_easiest) * _RECIPE_IMAGE_COUNT


def scale_fine_tuning(config: Config, spec: ModelSpec, splits: Splits) -> Iterator[Decision]:
    train, count = config.train, len(splits.train)
    if spec.pretrained and count < _RECIPE_IMAGE_COUNT:
        image_budget = _count_recipe_images(config) * (count / _RECIPE_IMAGE_COUNT) ** 0.3
        steps = train.steps or max(20, round(image_budget / train.batch_size))
        surplus = min(round(1 - steps * train.batch_size / count, 2), train.skip_easiest)
        reason = f"fine-tuning is scaled to {count:,} training images"
        yield "train.steps", steps, reason
        yield "train.skip_easiest", surplus if surplus > 0.25 else 0.0, reason
    if spec.pretrained and train.group_size and config.data.image_size > _LARGE_IMAGE_SIZE:
        yield "train.group_size", -(-train.group_size // 2), "to halve the memory on large images"


def adapt_to_small_dataset(config: Config, spec: ModelSpec, splits: Splits) -> Iterator[Decision]:
    """Nearly as much work as on CIFAR-10, in smaller batches, with stronger augmentation."""
    train, size, count = config.train, config.data.image_size, len(splits.train)
    if spec.pretrained or count >= _SMALL_DATASET_SIZE:
        return
    batch_size, reason = train.batch_size, f"there are only {count:,} training images"
    yield "train.skip_easiest", 0.0, reason
    if not any(map(config.is_user_set, ("train.batch_size", "train.group_size"))):
        batch_size, parts = min(batch_size // 2, max(16, count // 4)), train.microbatch_count
        parts = parts if batch_size >= _MIN_MICROBATCH_SIZE * parts else 2
        yield "train.batch_size", batch_size, reason
        yield "train.group_size", -(-batch_size // parts), reason
    epochs = train.steps * batch_size / count if train.steps else train.epochs or 0
    has_length = any(map(config.is_user_set, ("train.steps", "train.epochs")))
    if has_length and epochs < _OVERFITTING_EPOCHS:
        return  # stronger augmentation would only slow so short a run down
    image_budget = min(0.75 * _count_recipe_images(config) * (32 / size) ** 2, 120 * count)
    crop = {"RandomCrop": {"padding": size // 8, "padding_mode": "reflect"}}
    flips = ["AlternatingFlip"] * _allows_flips(splits)
    yield "train.steps", max(100, round(image_budget / batch_size)), reason
    yield "data.transforms", [crop, *flips, {"Cutout": size // 4}], reason
    yield "log.evaluate_every", 0, reason


def raise_batch_norm_epsilon(config: Config, spec: ModelSpec, splits: Splits) -> Iterator[Decision]:
    if spec.has_tiny_epsilon and not splits.data.is_official:
        yield "model.options.epsilon", 1e-3, "BatchNorm may meet channels without variance"


def apply_model_defaults(config: Config, spec: ModelSpec, _: Splits) -> Iterator[Decision]:
    is_same = config.optimizer.name == spec.defaults.get("optimizer.name")
    for key, value in spec.defaults.items():
        if is_same or not (config.is_user_set("optimizer.name") and key.startswith("optimizer.")):
            yield key, value, f"the default of {config.model.name}"


def inspect_custom_model(config: Config, spec: ModelSpec, splits: Splits) -> Iterator[Decision]:
    if spec.kind == "custom":
        hardware.load_tensorflow()
        from cifar10.training.user_model_rules import derive_settings

        yield from derive_settings(config, spec, splits.data)


def keep_kernel_norms(config: Config, spec: ModelSpec, _: Splits) -> Iterator[Decision]:
    if isinstance(config.optimizer, MuonConfig) and (spec.kind == "custom" or config.run.init_from):
        yield "optimizer.keep_norm", True, "Muon would otherwise rescale the initial kernels"


DATA_RULES: list[Rule] = [  # only under `train.fit_to_data`
    *(enlarge_custom_microbatch, balance_classes, drop_flips),
    *(scale_fine_tuning, adapt_to_small_dataset),
]
MODEL_RULES: list[Rule] = [
    *(raise_batch_norm_epsilon, apply_model_defaults, inspect_custom_model, keep_kernel_norms)
]
