"""Batched inference with the fast kernels, parallelized over all cores."""

import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import tensorflow as tf

from cifar10.config.schema import EvaluateConfig
from cifar10.errors import InputError
from cifar10.fast import FastModel
from cifar10.models import weights as model_weights
from cifar10.models.weights import get_named_weights, substitute_weights
from cifar10.runtime.devices import Runtime
from data_utils import Dataset

_PIXELS_PER_CALL = 128 * 32 * 32


def _create_tta_views(images: np.ndarray, views: int) -> list[tuple[float, np.ndarray]]:
    """Return (weight, images) for the flip and airbench's shifts. The original has weight 1."""
    augmented = [(1.0, images[:, :, ::-1])]
    if views == 6:
        padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect")
        for shifted in (padded[:, :-2, :-2], padded[:, 2:, 2:]):
            augmented += [(0.5, shifted), (0.5, shifted[:, :, ::-1])]
    return augmented


class Classifier:
    """Runs `model` with `weights` substituted for its variables. Neither is modified.

    `forward_model` is another graph over the same layers, to run instead of `model`.
    """

    def __init__(
        self,
        model: keras.Model,
        runtime: Runtime,
        settings: EvaluateConfig,
        weights: Mapping[str, tf.Variable] | None = None,
        forward_model: keras.Model | None = None,
    ) -> None:
        self.model, self.runtime = model, runtime
        self.sure_margin = settings.sure_margin or np.inf
        self._weights = weights or {n: w.value for n, w in get_named_weights(model).items()}
        precision = runtime.best_precision if settings.precision == "auto" else "float32"
        self._fast = FastModel(forward_model or model, precision, runtime.xla)
        self._trace = functools.cache(runtime.compile)
        self._batch_size = 0

    def _read_weights(self) -> dict[str, tf.Tensor]:
        return {name: tf.identity(weight) for name, weight in self._weights.items()}

    def _run_forward(self, images: tf.Tensor) -> tf.Tensor:
        with substitute_weights(self.model, self._read_weights()):
            return self._fast(images, training=False)

    def _compute_statistics(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        weights = self._read_weights()
        return model_weights.compute_batch_norm_statistics(self.model, self._fast, weights, images)

    def measure_statistics(self, images: np.ndarray) -> dict[str, np.ndarray]:
        """Return BatchNorm statistics, averaged over equal-sized batches of `images`."""
        size = min(len(images), max(32, _PIXELS_PER_CALL // images[0, ..., 0].size))
        batches = images[: len(images) // size * size].reshape(-1, size, *images.shape[1:])
        spec = tf.TensorSpec(batches.shape[1:], batches.dtype)
        traced = self._trace(self._compute_statistics, spec)
        with ThreadPoolExecutor(self.runtime.parallel_calls) as pool:
            results = list(pool.map(traced, batches))
        return {name: np.mean([r[name] for r in results], axis=0) for name in results[0]}

    def compute_logits(
        self, images: np.ndarray, views: int = 1, base_logits: np.ndarray | None = None
    ) -> np.ndarray:
        """Average the logits over `views`. Pass the unaugmented `base_logits` if known."""
        if views not in (1, 2, 6):
            raise InputError(f"views is {views!r}; it must be 1, 2 or 6.")
        result = self._run_batches(images) if base_logits is None else base_logits.copy()
        if views == 1:
            return result
        second, best = np.sort(result)[:, -2:].T
        uncertain = best - second < self.sure_margin
        if uncertain.any():
            augmented = _create_tta_views(images[uncertain], views)
            weights, batches = zip(*augmented, strict=True)
            results = np.split(self._run_batches(np.concatenate(batches)), len(augmented))
            result[uncertain] = np.average([result[uncertain], *results], 0, [1, *weights])
        return result

    def _run_batches(self, images: np.ndarray) -> np.ndarray:
        max_size = max(1, _PIXELS_PER_CALL // (images.shape[1] * images.shape[2]))
        size = self._batch_size = max(self._batch_size, min(max_size, len(images)))
        # Zero-pad the last batch, because a new shape would cause retracing.
        padded = np.zeros((-(-len(images) // size), size, *images.shape[1:]), images.dtype)
        padded.reshape(-1, *images.shape[1:])[: len(images)] = images
        traced = self._trace(self._run_forward, tf.TensorSpec(padded.shape[1:], padded.dtype))
        with ThreadPoolExecutor(self.runtime.parallel_calls) as pool:
            return np.concatenate(list(pool.map(traced, padded)))[: len(images)]

    def compute_split_logits(
        self,
        split: Dataset,
        views: int = 1,
        base_logits: np.ndarray | None = None,
        poll: Callable[[], None] = lambda: None,
    ) -> np.ndarray:
        """Return the logits of a full split. `poll` is called per chunk, and may raise to abort."""
        parts, start = [], 0
        for images in split.chunks("image"):
            poll()
            cached = None if base_logits is None else base_logits[start : start + len(images)]
            parts.append(self.compute_logits(images, views, cached))
            start += len(images)
        return np.concatenate(parts)
