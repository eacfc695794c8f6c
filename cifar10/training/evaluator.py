"""Full evaluation of the inference weights on the held-out splits and a training sample."""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from cifar10 import user_code
from cifar10.config import Config
from cifar10.inference.classifier import Classifier
from cifar10.inference.full_evaluation import EvaluationResult, evaluate_split
from cifar10.models.network import Network
from cifar10.models.objectives import create_metric_set
from cifar10.models.weights import get_batch_norm_statistics, get_named_weights
from cifar10.training.input_pipeline import InputPipeline
from cifar10.training.train_state import TrainState

_BATCH_NORM_PIXEL_COUNT = 1024 * 32 * 32
_MIN_TRAIN_SAMPLE, _MAX_TRAIN_SAMPLE = 1000, 5000


class Evaluator:
    def __init__(
        self, state: TrainState, pipeline: InputPipeline, poll: Callable[[], None]
    ) -> None:
        """`poll` is called during an evaluation, and may raise to abort it."""
        self.config = config = pipeline.config
        self.state, self.splits, self.model = state, pipeline.splits, state.network.model
        self._pipeline, self._poll = pipeline, poll
        self._create_metrics(config, state.network)
        self._interval = pipeline.length.count_steps(config.log.evaluate_every)
        # A fixed sample, which costs under 1% of the training between two evaluations if it can.
        steps = min(self._interval or math.inf, pipeline.length.total_steps)
        size = min(max(steps * pipeline.batch_size / 50, _MIN_TRAIN_SAMPLE), _MAX_TRAIN_SAMPLE)
        size = min(size, max(len(self.splits.held_out["test"]), _MIN_TRAIN_SAMPLE / 2))
        train_sample = pipeline.metric_sampler.take_sample("train", int(size))
        self._datasets = {"train": train_sample} | self.splits.held_out
        self.primary_metric = "balanced_accuracy" if self.splits.data.is_uneven else "accuracy"
        weights = state.replicas[0].get_inference_weights()
        # The state's BatchNorm statistics are the last batch's, from before the last update.
        names = get_batch_norm_statistics(self.model)
        self._statistics = {name: tf.Variable(weights[name]) for name in names}
        self._statistics_step = -1
        self.weights = weights | self._statistics
        self._classifier = Classifier(self.model, state.runtime, config.evaluate, self.weights)

    def _create_metrics(self, config: Config, network: Network) -> None:
        names, label_format = config.evaluate.metrics, config.model.labels
        self._metric_set = create_metric_set(names, network.user_model, label_format)
        class_count = len(self.splits.data.class_names)
        with user_code.wrap_user_errors(network.error_source):  # Keras's metrics build on this call
            self.metric_names = list(self._metric_set(*[tf.one_hot([0, 1], class_count)] * 2))
        self.additional_names = [
            name for name in self.metric_names if name not in ("loss", "accuracy")
        ]
        self._traced_metric_set = tf.function(
            lambda logits, labels: self._metric_set(logits, tf.one_hot(labels, class_count)),
            autograph=False,
        )

    def compute_additional_metrics(
        self, logits: np.ndarray, labels: np.ndarray
    ) -> dict[str, float]:
        values = self._traced_metric_set(logits, labels)
        return {name: float(values[name]) for name in self.additional_names}

    def read_trainable_weights(self) -> dict[str, np.ndarray]:
        weights = get_named_weights(self.model).items()
        return {name: self.weights[name].numpy() for name, weight in weights if weight.trainable}

    def is_due(self, step: int) -> bool:
        is_multiple = self._interval > 0 and step % self._interval == 0
        return is_multiple and step > self.state.counters.evaluated_step

    def measure_batch_norm(self) -> dict[str, np.ndarray]:
        """Update its statistics in `weights`, from training images, and return them."""
        if self._statistics and self._statistics_step != self.state.counters.step:
            count = max(256, _BATCH_NORM_PIXEL_COUNT // self.splits.data.image_size**2)
            images = self._pipeline.sample_typical_images(count, self.state.uncertainty)
            for name, value in self._classifier.measure_statistics(images).items():
                self._statistics[name].assign(value)
            self._statistics_step = self.state.counters.step
        return {name: variable.numpy() for name, variable in self._statistics.items()}

    def evaluate_splits(self, views: int = 1) -> dict[str, EvaluationResult]:
        """Validation comes first, since it sets the temperature."""
        names = [name for name in ("validation", "train", "test") if name in self._datasets]
        return {name: self.evaluate_split(name, views if name == "test" else 1) for name in names}

    def evaluate_split(self, name: str, views: int = 1) -> EvaluationResult:
        """The validation split sets the temperature. The test split never does."""
        self.measure_batch_norm()
        counters, split = self.state.counters, self._datasets[name]
        temperature = counters.temperature if name != "validation" else None
        labels = split["label"]
        result = evaluate_split(
            self._classifier, split, labels, self._metric_set, temperature, views, self._poll
        )
        counters.temperature = result.temperature
        return result
