"""All that a resume needs. The data order and every random draw follow from the step."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from cifar10 import user_code
from cifar10.models.network import Network
from cifar10.models.weights import assign_variables, get_named_weights
from cifar10.runs.checkpoints import Checkpoint, TrainingCounters
from cifar10.runs.migration import migrate_arrays
from cifar10.runtime.cluster import Cluster
from cifar10.runtime.devices import Runtime
from cifar10.training.methods import TrainingMethod
from cifar10.training.optimizers import ParameterGroup, create_optimizer
from cifar10.training.prepare import RunPlan
from data_utils.imageset import Statistics


class Replica:
    """One device's copy of every variable. The Keras model's own are left as they are."""

    def __init__(
        self,
        network: Network,
        groups: Sequence[ParameterGroup],
        method_state: Mapping[str, np.ndarray],
        keeps_averages: bool,
    ) -> None:
        self.weights, self.averages = {}, {}
        for name, weight in get_named_weights(network.model).items():
            copy = keras.Variable(weight.numpy(), dtype=weight.dtype, name=name.replace("/", "."))
            self.weights[name], copy.constraint = copy, weight.constraint
            if keeps_averages:
                self.averages[name] = tf.Variable(weight.numpy())
        compiled = network.compiled_optimizer
        self.optimizers = [
            create_optimizer(group.config, {n: self.weights[n] for n in group.names}, compiled)
            for group in groups
        ]
        self.method_state = {name: tf.Variable(value) for name, value in method_state.items()}

    def read_weights(self) -> dict[str, tf.Tensor]:
        return {name: tf.identity(weight.value) for name, weight in self.weights.items()}

    def read_method_state(self) -> dict[str, tf.Tensor]:
        return {name: tf.identity(variable) for name, variable in self.method_state.items()}

    def get_inference_weights(self) -> dict[str, tf.Variable]:
        """Those that are evaluated and exported."""
        return self.averages or {name: weight.value for name, weight in self.weights.items()}

    def get_variables(self) -> dict[str, tf.Variable]:
        """By their keys in a checkpoint."""
        variables = {f"weights/{name}": weight.value for name, weight in self.weights.items()}
        variables |= {f"averages/{name}": average for name, average in self.averages.items()}
        for optimizer in self.optimizers:
            variables |= {f"slots/{name}": slot for name, slot in optimizer.slots.items()}
        return variables | {f"method/{name}": x for name, x in self.method_state.items()}


class TrainState:
    def __init__(
        self,
        plan: RunPlan,
        network: Network,
        groups: Sequence[ParameterGroup],
        method: TrainingMethod,
        runtime: Runtime,
        statistics: Statistics,
    ) -> None:
        train, weights = plan.config.train, get_named_weights(network.model).items()
        with user_code.wrap_user_errors(f"train.method {train.method}"):
            initial = method.create_state({n: w.numpy() for n, w in weights if w.trainable})
            method_state = {name: np.array(value, np.float32) for name, value in initial.items()}
        self.network, self.runtime, self.replicas = network, runtime, []
        keeps_averages = train.average_decay > 0
        for device in runtime.devices:
            with tf.device(device):
                self.replicas.append(Replica(network, groups, method_state, keeps_averages))
        # For each training image, 1 less its top probability when it was last trained on. The
        # loss would do as well, but would favor wrong labels. Empty without hard-example mining.
        self.uncertainty = np.ones(len(plan.splits.train) if train.skip_easiest else 0, np.float32)
        self.statistics, self.counters = statistics, TrainingCounters()

    def capture(self) -> Checkpoint:
        arrays = {name: x.numpy() for name, x in self.replicas[0].get_variables().items()}
        arrays["uncertainty"] = self.uncertainty.copy()
        return Checkpoint(self.counters, self.statistics, arrays)

    def restore(self, checkpoint: Checkpoint) -> None:
        first = self.replicas[0]
        arrays = migrate_arrays(checkpoint.arrays, first.weights, first.get_variables())
        other_sections = ("measured/", "metrics/")
        arrays = {name: x for name, x in arrays.items() if not name.startswith(other_sections)}
        self.uncertainty[:] = arrays.pop("uncertainty")
        for replica in self.replicas:
            assign_variables(replica.get_variables(), arrays)
        self.counters = checkpoint.counters

    def synchronize(self, cluster: Cluster) -> None:
        """Give every worker the chief's state, so that only the chief needs the run directory."""
        if cluster.size > 1:
            counters = cluster.broadcast(self.counters.model_dump)
            arrays = cluster.broadcast(lambda: self.capture().arrays)
            self.restore(Checkpoint(TrainingCounters(**counters), self.statistics, arrays))
