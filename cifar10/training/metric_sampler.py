"""The images of each split on which every step's metrics are measured."""

import math
from typing import NamedTuple

import numpy as np

from cifar10.config import Config
from cifar10.training.splits import Splits
from data_utils import Dataset, OneHot

_BATCH_NORM_IMAGES = 128
_IMAGES_PER_RUN = 14_000  # of each split: enough for an error under 2.5 points, at any run length
# A GPU idles between the small kernels of a small network, so this much more work is nearly free.
_GPU_PARAMETERS_TIMES_PIXELS, _MAX_GPU_IMAGES = 2**26 * 32 * 32, 256


class MetricBatches(NamedTuple):
    images: np.ndarray  # unaugmented, of all splits, in the order of their names
    targets: dict[str, np.ndarray]
    batch_norm_images: np.ndarray  # to measure statistics for averaged weights; otherwise empty


def choose_metric_batch_size(config: Config, total_steps: int, gpu_parameter_count: int = 0) -> int:
    """A long run has many steps to pool. A short one is limited by the cost instead."""
    size = max(4, min(_IMAGES_PER_RUN / total_steps, config.train.batch_size / 6))
    if gpu_parameter_count:
        work = gpu_parameter_count * config.data.image_size**2
        size = max(size, min(_GPU_PARAMETERS_TIMES_PIXELS / work, _MAX_GPU_IMAGES))
    return config.log.test_batch_size or math.ceil(size)


def create_stratified_order(labels: np.ndarray, seed: int) -> np.ndarray:
    """A permutation of which every contiguous part has the classes in proportion."""
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    sorted_labels = labels[by_class]
    ranks = np.arange(len(labels)) - np.searchsorted(sorted_labels, sorted_labels)
    positions = (ranks + rng.random(len(labels))) / np.bincount(labels)[sorted_labels]
    return by_class[np.argsort(positions, kind="stable")]


class MetricSampler:
    """Cycles through each split in one order, so that a window has no image twice until it must."""

    def __init__(self, config: Config, splits: Splits, batch_size: int) -> None:
        self._splits = dict(sorted(({"train": splits.train} | splits.held_out).items()))
        self._orders = {
            name: create_stratified_order(split["label"], config.run.seed)
            for name, split in self._splits.items()
        }
        self._batch_size, self._one_hot = batch_size, OneHot(len(splits.data.class_names))
        self._batch_norm_count = _BATCH_NORM_IMAGES if config.train.average_decay else 0

    def take_sample(self, name: str, count: int, index: int = 0) -> Dataset:
        """The `index`-th `count` images of a split."""
        order, count = self._orders[name], min(count, len(self._orders[name]))
        return self._splits[name].take(
            order[np.arange(index * count, (index + 1) * count) % len(order)]
        )

    def load_batches(self, step: int) -> MetricBatches:
        samples = {name: self.take_sample(name, self._batch_size, step) for name in self._splits}
        images = np.concatenate([sample["image"] for sample in samples.values()])
        targets = {name: self._one_hot(sample["label"]) for name, sample in samples.items()}
        # Counted from the end of the order, to be independent of the images that are scored.
        batch_norm_sample = self.take_sample("train", self._batch_norm_count, -1 - step)
        return MetricBatches(images, targets, batch_norm_sample["image"])
