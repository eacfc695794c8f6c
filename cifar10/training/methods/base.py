"""The standard training method, and the base class of all others."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import tensorflow as tf

    from cifar10.training.methods.context import BatchContext, StepContext

type Gradients = dict[str, tf.Tensor]  # by the names of the trainable weights


class TrainingMethod:
    """Override any of these. `train.method_options` are the constructor's keyword arguments.

    All but `create_state` are traced into a graph once, and not called at each step. So keep what
    changes in `state` instead of in attributes, and draw random numbers from `seed`.
    """

    def create_state(self, weights: Mapping[str, Any]) -> Mapping[str, Any]:
        """The initial value of each float32 array to keep between steps, and in checkpoints."""
        return {}

    def compute_loss(self, batch: BatchContext) -> tf.Tensor:
        """The mean loss of one microbatch, less the model's regularization losses."""
        return batch.loss(batch.model(batch.images))

    def compute_gradients(self, batch: BatchContext) -> tuple[tf.Tensor, Gradients]:
        """The loss and the gradients of one microbatch. The step averages them over the batch."""
        return batch.differentiate(
            lambda: self.compute_loss(batch) + batch.regularization_loss, batch.weights
        )

    def transform_gradients(self, gradients: Gradients, context: StepContext) -> Gradients:
        """Applied once to the whole batch's gradients, before `optimizer.clip_norm`."""
        return gradients
