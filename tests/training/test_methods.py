"""Each training method, compared with an eager implementation on the stock Keras model."""

import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    ROOT,
    assert_same_run,
    build_input_pipeline,
    build_network_from_config,
    force_executor,
    interrupt_at_step,
    read_checkpoint_arrays,
    run_cli,
    write_npz,
)

import cifar10
from cifar10.config import load_config
from cifar10.models.weights import get_named_weights
from cifar10.runs.history import read_metrics
from data_utils import load, pixel_statistics

STEPS, LEARNING_RATE = 3, 0.1
OVERRIDES = {
    **{"train.steps": STEPS, "train.group_size": 6, "model.options.dropout": 0},
    **{"optimizer.lr": LEARNING_RATE, "optimizer.momentum": 0, "schedule.name": "constant"},
    "log.evaluate_every": 0,
}
CUSTOM_METHOD = """
import tensorflow as tf

import cifar10

class Smoothed(cifar10.TrainingMethod):
    def __init__(self, decay):
        self.decay = decay

    def create_state(self, weights):
        return {name: 0 * value for name, value in weights.items()} | {"loss_sum": 0}

    def compute_loss(self, batch):
        loss = (1 + batch.step / batch.total_steps) * batch.loss(batch.model(batch.images))
        batch.state["loss_sum"] += loss
        return loss

    def transform_gradients(self, gradients, context):
        for name, gradient in gradients.items():
            context.state[name] = self.decay * context.state[name] + gradient
        return {name: context.state[name] for name in gradients}

class Incomplete(cifar10.TrainingMethod):
    def transform_gradients(self, gradients, context):
        return {}

class Broken(cifar10.TrainingMethod):
    def compute_loss(self, batch):
        return 1 / 0

class Unrelated:
    pass
"""
cross_entropy = keras.losses.CategoricalCrossentropy(from_logits=True)


def compute_gradients(model, images, targets, compute_loss=cross_entropy):
    with tf.GradientTape() as tape:
        loss = compute_loss(targets, model(images, training=True))
    return loss, tape.gradient(loss, model.trainable_weights)


def train_reference(config, compute_microbatch, transform=lambda gradients: gradients):
    """Return the trainable weights and the losses of plain SGD on the run's batches."""
    pipeline = build_input_pipeline(config, load(config.data.path))
    model = build_network_from_config(config, 3, pixel_statistics(pipeline.splits.train)).model
    losses = []
    for step in range(STEPS):
        (microbatches,) = pipeline.get_batch(step, np.zeros(0)).shards
        results = [compute_microbatch(model, microbatch, step) for microbatch in microbatches]
        losses.append(np.mean([loss for loss, _ in results]))
        gradients = [np.mean(parts, 0) for parts in zip(*(x for _, x in results), strict=True)]
        for weight, gradient in zip(model.trainable_weights, transform(gradients), strict=True):
            weight.assign_sub(LEARNING_RATE * gradient)
    return {n: w.numpy() for n, w in get_named_weights(model).items() if w.trainable}, losses


@pytest.fixture(params=["cpu", "xla"])
def assert_matches_reference(request, minimal_config):
    def check(overrides, *reference, tolerance=2e-5):
        overrides = OVERRIDES | overrides | {"run.dir": "run"}
        with force_executor(request.param):
            cifar10.train(minimal_config, overrides)
        weights, losses = train_reference(
            load_config(minimal_config, overrides.items()), *reference
        )
        np.testing.assert_allclose(read_metrics(Path("run"))["objective"], losses, rtol=1e-4)
        actual = read_checkpoint_arrays("run")
        for name, expected in weights.items():
            np.testing.assert_allclose(actual[f"weights/{name}"], expected, atol=tolerance)
        return losses

    check.uses_xla = request.param == "xla"
    return check


def test_sam_matches_reference(assert_matches_reference):
    def compute_microbatch(model, data, step):
        loss, gradients = compute_gradients(model, data.images, data.targets)
        norm = np.sqrt(sum(np.sum(np.square(gradient)) for gradient in gradients))
        original = model.get_weights()
        for weight, gradient in zip(model.trainable_weights, gradients, strict=True):
            weight.assign_add(0.5 * gradient / norm)
        _, gradients = compute_gradients(model, data.images, data.targets)
        model.set_weights(original)
        return loss, gradients

    overrides = {"train.method": "sam", "train.method_options.rho": 0.5}
    assert_matches_reference(overrides, compute_microbatch)


def test_distillation_matches_reference(assert_matches_reference, finished_run):
    teacher = keras.saving.load_model(finished_run / "model.keras")

    def compute_microbatch(model, data, step):
        def compute_loss(targets, logits):
            soft = [keras.ops.softmax(x / 3) for x in (teacher(data.images), logits)]
            return 0.3 * cross_entropy(targets, logits) + 0.7 * 9 * keras.losses.KLDivergence()(
                *soft
            )

        return compute_gradients(model, data.images, data.targets, compute_loss)

    options = {"teacher": finished_run, "temperature": 3, "alpha": 0.7}
    overrides = {"train.method": "distillation", "train.method_options": options}
    assert_matches_reference(overrides, compute_microbatch)


@pytest.mark.parametrize(("attack", "steps", "step_size"), [("fgsm", 1, 8), ("pgd", 7, 2)])
def test_adversarial_training_matches_reference(assert_matches_reference, attack, steps, step_size):
    @tf.function(jit_compile=assert_matches_reference.uses_xla)  # XLA draws other numbers
    def draw_noise(shape, seed):
        return tf.random.stateless_uniform(shape, seed, -8, 8)

    def compute_microbatch(model, data, step):
        clean = x = data.images.astype(np.float32)
        low, high = np.clip(clean - 8, 0, 255), np.clip(clean + 8, 0, 255)
        if attack == "pgd":
            x = np.clip(x + draw_noise(x.shape, data.seeds[0] - 1), low, high)
        for _ in range(steps):
            with tf.GradientTape() as tape:
                tape.watch(x := tf.constant(x))
                loss = cross_entropy(data.targets, model(x, training=True))
            x = np.clip(x + step_size * np.sign(tape.gradient(loss, x)), low, high)
        loss, gradients = compute_gradients(model, x, data.targets)
        assert loss > compute_gradients(model, clean, data.targets)[0]
        return loss, gradients

    overrides = {"train.method": "adversarial", "train.method_options.attack": attack}
    # The sign of a gradient near 0 depends on rounding.
    assert_matches_reference(overrides, compute_microbatch, tolerance=2e-4)


def test_custom_method_with_state_and_clipping_matches_reference(assert_matches_reference):
    Path("method.py").write_text(CUSTOM_METHOD)
    velocities = {}

    def compute_microbatch(model, data, step):
        loss, gradients = compute_gradients(model, data.images, data.targets)
        return (1 + step / STEPS) * loss, [(1 + step / STEPS) * x for x in gradients]

    def transform(gradients):
        velocities.update({i: 0.5 * velocities.get(i, 0) + x for i, x in enumerate(gradients)})
        clipped, norm = tf.clip_by_global_norm(list(velocities.values()), 0.1)
        assert norm > 0.1
        return clipped

    overrides = {"train.method": "method.py:Smoothed", "train.method_options.decay": 0.5}
    overrides |= {"optimizer.clip_norm": 0.1}
    losses = assert_matches_reference(overrides, compute_microbatch, transform)
    assert read_checkpoint_arrays("run")["method/loss_sum"] == pytest.approx(sum(losses), 1e-4)


@pytest.mark.parametrize(
    ("executor", "method", "options"),
    [
        ("cpu", "method.py:Smoothed", {"decay": 0.5}),
        ("xla", "method.py:Smoothed", {"decay": 0.5}),
        ("cpu", "copied.py:Adversarial", {"steps": 2}),
    ],
)
def test_method_resumes_exactly(minimal_config, executor, method, options):
    Path("method.py").write_text(CUSTOM_METHOD)
    shutil.copy(ROOT / "cifar10/training/methods/adversarial.py", "copied.py")
    overrides = {"train.method": method, "train.method_options": options, "train.steps": 5}
    with force_executor(executor):
        cifar10.train(minimal_config, overrides | {"run.dir": "uninterrupted"})
        with interrupt_at_step(2):
            cifar10.train(minimal_config, overrides | {"run.dir": "run"})
        cifar10.train("run")
    assert_same_run("run", "uninterrupted")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train.method=sam", "train.method_options.roh=1"], "roh: Unexpected"),
        (["train.method=adversarial", "train.method_options.epsilon=8"], "epsilon: .*less than 1"),
        (["train.method=distillation"], "teacher: Missing"),
        (["train.method=distillation", "train.method_options.teacher=nowhere"], "not a run dir"),
        (["train.method_options.rho=1"], "do not suit standard"),
        (["train.method=method.py:Unrelated"], "must subclass cifar10.TrainingMethod"),
        (["train.method=method.py:Incomplete"], "transform_gradients must keep the names"),
        (["train.method=method.py:Broken"], r"line \d+: ZeroDivisionError"),
    ],
)
def test_invalid_method_is_rejected(minimal_config, arguments, message):
    Path("method.py").write_text(CUSTOM_METHOD)
    assert re.search(message, run_cli("train", minimal_config, *arguments, status=2).stderr)


def test_teacher_must_be_finished_unchanged_and_of_the_same_classes(
    tiny_config, finished_run, stopped_run_template
):
    teacher = shutil.copytree(finished_run, "teacher")
    arguments = ["train", tiny_config, "train.method=distillation", "train.steps=1"]

    def read_error(teacher, *more):
        return run_cli(
            *arguments, f"train.method_options.teacher={teacher}", *more, status=2
        ).stderr

    assert "has not finished" in read_error(stopped_run_template)
    write_npz("other.npz", class_names=["blue", "green", "red"])
    assert "same classes" in read_error(teacher, "data.path=other.npz")
    assert "teacher or run.init_from was trained on" in read_error(
        teacher, "data.validation_size=9"
    )
    # The first step is at 24 pixels, which the teacher does not take.
    run_cli(*arguments, f"train.method_options.teacher={teacher}", "run.dir=student")
    run_cli("train", teacher, "train.steps=31")
    assert "train.method_options.teacher: was" in read_error(teacher, "run.dir=student")


def test_regularization_follows_the_weights_that_are_trained(minimal_config):
    Path("regularized.py").write_text(
        "import keras, cifar10\n"
        "def build():\n"
        "    dense = keras.layers.Dense(3, kernel_regularizer=keras.regularizers.L2(1))\n"
        "    return keras.Sequential([keras.layers.GlobalAveragePooling2D(), dense])\n"
        "class ExtraPass(cifar10.TrainingMethod):\n"
        "    def compute_loss(self, batch):\n"
        "        loss = super().compute_loss(batch)\n"
        "        zeros = {name: 0 * weight for name, weight in batch.weights.items()}\n"
        "        batch.replace(weights=zeros).model(batch.images, training=False)\n"
        "        return loss\n"
    )
    overrides = {"model.name": "regularized.py:build", "train.steps": 2}
    for directory, method in {"standard": "standard", "run": "regularized.py:ExtraPass"}.items():
        cifar10.train(minimal_config, overrides | {"train.method": method, "run.dir": directory})
    assert_same_run("run", "standard")
