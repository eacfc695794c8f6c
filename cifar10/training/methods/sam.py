"""Sharpness-aware minimization (Foret et al. 2021), with one perturbation for each microbatch."""

import pydantic
import tensorflow as tf

from cifar10.training.methods.base import Gradients, TrainingMethod
from cifar10.training.methods.context import BatchContext


class SAM(TrainingMethod):
    @pydantic.validate_call
    def __init__(self, rho: pydantic.PositiveFloat = 0.05) -> None:
        """`rho` is the L2 norm of the perturbation of the weights."""
        self.rho = rho

    def compute_gradients(self, batch: BatchContext) -> tuple[tf.Tensor, Gradients]:
        loss, gradients = super().compute_gradients(batch)
        scale = self.rho / (tf.linalg.global_norm(list(gradients.values())) + 1e-12)
        perturbed = {name: x + scale * gradients[name] for name, x in batch.weights.items()}
        _, gradients = super().compute_gradients(batch.replace(weights=perturbed))
        return loss, gradients
