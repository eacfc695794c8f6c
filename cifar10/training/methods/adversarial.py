"""L-infinity adversarial training: FGSM (Goodfellow et al. 2015) or PGD (Madry et al. 2018)."""

from typing import Annotated, Literal

import pydantic
import tensorflow as tf

from cifar10.training.methods.base import Gradients, TrainingMethod
from cifar10.training.methods.context import BatchContext

type PixelFraction = Annotated[float, pydantic.Field(gt=0, lt=1)]  # 8/255 is 0.031


class Adversarial(TrainingMethod):
    @pydantic.validate_call
    def __init__(
        self,
        attack: Literal["pgd", "fgsm"] = "pgd",
        epsilon: PixelFraction = 8 / 255,
        steps: pydantic.PositiveInt | None = None,  # unset: 7 for PGD, 1 for FGSM
        step_size: PixelFraction | None = None,  # unset: epsilon / 4 for PGD, epsilon for FGSM
        random_start: bool | None = None,  # unset: only for PGD
    ) -> None:
        is_pgd = attack == "pgd"
        self.radius, self.steps = 255 * epsilon, steps or (7 if is_pgd else 1)
        self.step_size = 255 * (step_size or (epsilon / 4 if is_pgd else epsilon))
        self.random_start = is_pgd if random_start is None else random_start

    def compute_gradients(self, batch: BatchContext) -> tuple[tf.Tensor, Gradients]:
        return super().compute_gradients(batch.replace(images=self.attack_images(batch)))

    def attack_images(self, batch: BatchContext) -> tf.Tensor:
        images = batch.images
        # A color augmentation may have left the 0-255 range already.
        low = tf.maximum(images - self.radius, tf.minimum(images, 0))
        high = tf.minimum(images + self.radius, tf.maximum(images, 255))
        if self.random_start:
            noise = tf.random.stateless_uniform(images.shape, batch.seed, -1, 1)
            images = tf.clip_by_value(images + self.radius * noise, low, high)

        def ascend(x: tf.Tensor) -> list[tf.Tensor]:
            _, gradient = batch.differentiate(lambda: batch.loss(batch.model(x)), x)
            return [tf.clip_by_value(x + self.step_size * tf.sign(gradient), low, high)]

        return tf.while_loop(lambda _: True, ascend, [images], maximum_iterations=self.steps)[0]
