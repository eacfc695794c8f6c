"""The batch of each step, as a function of the seed and the step."""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cifar10.config.schema import FULL_RESOLUTION
from cifar10.training.metric_sampler import MetricBatches, MetricSampler, choose_metric_batch_size
from cifar10.training.prepare import RunPlan
from data_utils import Loader
from data_utils.transforms import Resize
from data_utils.transforms.base import Stream, generator

if TYPE_CHECKING:
    from cifar10.runtime.devices import Runtime


class Microbatch(NamedTuple):
    """A part of a batch that has its own BatchNorm statistics: `train.group_size` images."""

    images: np.ndarray
    targets: np.ndarray  # [images, classes]
    indices: np.ndarray  # in the batch
    seeds: np.ndarray  # [1, 2], for dropout and the like; a row more for each one stacked on it


class Batch(NamedTuple):
    step: int
    rows: np.ndarray  # of the training split, over all workers
    shards: list[list[Microbatch]]  # for each of this worker's devices
    metric_batches: MetricBatches
    resolution: int
    seed: np.ndarray  # [2]


class InputPipeline:
    def __init__(
        self,
        plan: RunPlan,
        runtime: Runtime | None = None,  # None is one worker with one device
        resizes_images: bool = True,  # or the network gets full-size images at every resolution
        gpu_parameter_count: int = 0,  # the model's, if it runs on a GPU
    ) -> None:
        self.config, self.splits, self.loader = plan.config, plan.splits, plan.loader
        self._train, self._even_batches = plan.config.train, plan.metadata.conventions.even_batches
        self.length = self._train.compute_length(plan.loader.steps_per_epoch)
        self.batch_size = min(self._train.batch_size, len(plan.splits.train))
        self._resizes_images = resizes_images
        self._local_replicas = runtime.local_replicas if runtime else range(1)
        self._replica_count = runtime.replica_count if runtime else 1
        size = choose_metric_batch_size(plan.config, self.length.total_steps, gpu_parameter_count)
        self.metric_sampler = MetricSampler(plan.config, plan.splits, size)
        self._pool = ThreadPoolExecutor(1)
        self._prefetched: dict[int, Future[Batch]] = {}

    def get_batch(self, step: int, uncertainty: np.ndarray) -> Batch:
        """Also starts loading the next one, unless that depends on the results of this window."""
        future = self._prefetched.pop(step, None)
        batch = future.result() if future else self._load_batch(step, uncertainty)
        if not self.ends_window(step + 1):
            future = self._pool.submit(self._load_batch, step + 1, uncertainty)
            self._prefetched = {step + 1: future}
        return batch

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def get_window(self, step: int) -> range:
        """The steps whose images are selected by the same uncertainties. No image comes twice."""
        steps_per_epoch, total_steps = self.length
        if not self._train.skip_easiest:
            return range(total_steps)
        epoch = range(step - step % steps_per_epoch, total_steps)[:steps_per_epoch]
        size = self._train.rescore_every or steps_per_epoch
        return epoch[step % steps_per_epoch // size * size :][:size]

    def ends_window(self, completed_steps: int) -> bool:
        return self.get_window(completed_steps - 1).stop == completed_steps

    def get_candidates(self, step: int) -> np.ndarray:
        """An epoch's last two batches share their images evenly, if the last would be tiny."""
        steps_per_epoch = self.length.steps_per_epoch
        last = step + steps_per_epoch - 1 - step % steps_per_epoch
        if self._even_batches and steps_per_epoch > 1 and last - step <= 1:
            both = [self.loader.rows(last - 1), self.loader.rows(last)]
            if len(both[1]) < self.batch_size / 2:
                return np.array_split(np.concatenate(both), 2)[int(step == last)]
        return self.loader.rows(step)

    def select_rows(self, step: int, uncertainty: np.ndarray) -> np.ndarray:
        return _select_hardest(self.get_candidates(step), self.batch_size, uncertainty)

    def _load_batch(self, step: int, uncertainty: np.ndarray) -> Batch:
        rows, size = self.select_rows(step, uncertainty), self._train.group_size
        count = math.ceil(len(rows) / size) if size else min(self._replica_count, len(rows))
        stages = (s for s in self._train.resolutions if step < self.length.count_steps(s.until))
        resolution = next((stage.size for stage in stages), FULL_RESOLUTION)

        def draw_seed(*position: int) -> np.ndarray:
            rng = generator(self.loader.seed, Stream.MODEL, step, *position)
            return rng.integers(2**31, size=2)

        def load_microbatch(index: int) -> Microbatch:
            start, end = (len(rows) * n // count for n in (index, index + 1))
            columns = self.loader.fetch(rows[start:end], step, start)
            images, targets = columns["image"], columns["label"].astype(np.float32)
            if self._resizes_images and resolution < FULL_RESOLUTION:
                images = Resize(resolution * self.splits.data.image_size // FULL_RESOLUTION)(images)
            seeds = draw_seed(index)[None]
            return Microbatch(np.asarray(images), targets, np.arange(start, end), seeds)

        indices = (range(replica, count, self._replica_count) for replica in self._local_replicas)
        shards = [list(map(load_microbatch, shard)) for shard in indices]
        metric_batches = self.metric_sampler.load_batches(step)
        return Batch(step, rows, shards, metric_batches, resolution, draw_seed())

    def sample_typical_images(self, count: int, uncertainty: np.ndarray) -> np.ndarray:
        """Like those that are trained on: under mining, the network expects the hard ones."""
        train, size = self.splits.train, round(count / (1 - self._train.skip_easiest))
        # A seed of its own makes this order independent of the order of training.
        rows = Loader(train, min(size, len(train)), seed=self.loader.seed + 2**32).rows(0)
        return train.take(_select_hardest(rows, count, uncertainty))["image"]


def _select_hardest(rows: np.ndarray, count: int, uncertainty: np.ndarray) -> np.ndarray:
    """Still in their shuffled order, so that all microbatches are alike."""
    if len(rows) <= count:
        return rows
    return rows[np.sort(np.argsort(-uncertainty[rows], kind="stable")[:count])]
