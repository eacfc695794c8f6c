"""Hard-example mining: measures the uncertainty of images just before they may be selected."""

from collections.abc import Callable

import numpy as np

from cifar10.config.schema import EvaluateConfig
from cifar10.inference.classifier import Classifier
from cifar10.runtime.cluster import Cluster
from cifar10.training.input_pipeline import InputPipeline
from cifar10.training.methods.context import compute_uncertainty
from cifar10.training.train_state import TrainState


class HardExampleSampler:
    """Under `train.rescore_every`, even images that were never trained on can be skipped."""

    def __init__(
        self, state: TrainState, pipeline: InputPipeline, cluster: Cluster, poll: Callable[[], None]
    ) -> None:
        self._state, self._pipeline, self._cluster, self._poll = state, pipeline, cluster, poll
        self._runtime, self._classifier = state.runtime, None
        train, network = pipeline.config.train, state.network
        if train.rescore_every and train.skip_easiest:
            cheapest = network.low_resolution.get(min(network.low_resolution, default=0), network)
            is_float32 = self._runtime.precision == "float32"
            settings = EvaluateConfig(precision="float32" if is_float32 else "auto")
            weights = {name: weight.value for name, weight in state.replicas[0].weights.items()}
            self._classifier = Classifier(
                network.model, self._runtime, settings, weights, cheapest.model
            )

    def rescore_if_due(self, step: int) -> None:
        """At the start of each window but the first, when the network is untrained."""
        pipeline, runtime = self._pipeline, self._runtime
        if not (self._classifier and step and pipeline.ends_window(step)):
            return
        rows = np.concatenate([pipeline.get_candidates(s) for s in pipeline.get_window(step)])
        is_local = np.isin(np.arange(len(rows)) % runtime.replica_count, runtime.local_replicas)
        uncertainty, split = np.zeros(len(rows), np.float32), pipeline.splits.train
        if is_local.any():
            local_split = split.take(rows[is_local])
            logits = self._classifier.compute_split_logits(local_split, poll=self._poll)
            uncertainty[is_local] = compute_uncertainty(logits)
        self._state.uncertainty[rows] = self._cluster.all_reduce(uncertainty)
