"""Knowledge distillation (Hinton et al. 2015), with the teacher seeing the augmented images."""

from collections.abc import Callable
from typing import Annotated

import pydantic
import tensorflow as tf

from cifar10.training.methods.base import TrainingMethod
from cifar10.training.methods.context import BatchContext


class Distillation(TrainingMethod):
    @pydantic.validate_call
    def __init__(
        self,
        teacher: Callable,  # a run directory in the config; here, a function from images to logits
        temperature: pydantic.PositiveFloat = 4.0,
        alpha: Annotated[
            float, pydantic.Field(ge=0, le=1)
        ] = 0.5,  # the weight of the teacher's term
    ) -> None:
        self.teacher, self.temperature, self.alpha = teacher, temperature, alpha

    def compute_loss(self, batch: BatchContext) -> tf.Tensor:
        logits = batch.model(batch.images)
        student = tf.nn.log_softmax(logits / self.temperature)
        teacher = tf.nn.log_softmax(self.teacher(batch.images) / self.temperature)
        divergence = tf.reduce_mean(tf.reduce_sum(tf.exp(teacher) * (teacher - student), axis=1))
        # The square keeps the size of the gradient the same at any temperature.
        return (1 - self.alpha) * batch.loss(logits) + self.alpha * self.temperature**2 * divergence
