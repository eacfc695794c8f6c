"""The run that `train.method_options.teacher` names."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cifar10.errors import InputError
from cifar10.runs.directory import RunDirectory
from cifar10.terminal import format_train_command


def identify_teacher(path: str, class_names: Sequence[str]) -> str:
    """Check the teacher, and name it by its weights, so that it may move but not change."""
    directory = RunDirectory(Path(path))
    directory.check_has_model()
    if not directory.read_result():
        command = format_train_command(directory.path)
        raise InputError(f"The teacher {path} has not finished training. Run: {command}")
    if (names := directory.read_metadata().class_names) != list(class_names):
        raise InputError(
            f"The teacher {path} has the classes {names[:20]}, but the data has "
            f"{list(class_names)[:20]}. Train a teacher on the same classes, in the same order."
        )
    files = [directory.model_path, *directory.checkpoints.list_paths()]
    with open(next(filter(Path.exists, files)), "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return f"weights {digest[:8]}"


def load_teacher(directory: RunDirectory, precision: str, xla: bool) -> Callable:
    """A function from 0-255 images of any size to logits, on the fast path, without gradients."""
    import tensorflow as tf

    from cifar10.fast import FastModel
    from cifar10.inference.loading import load_keras_model
    from cifar10.models.weights import get_named_weights, substitute_weights

    model = load_keras_model(directory)[0]
    fast_model, size = FastModel(model, precision, xla), model.input_shape[1:3]
    # As tensors, since a compiled step cannot read another device's variables.
    weights = {name: tf.identity(weight.value) for name, weight in get_named_weights(model).items()}

    def compute_logits(images: Any) -> Any:
        images = images if images.shape[1:3] == size else tf.image.resize(images, size)
        with substitute_weights(model, weights):
            return tf.stop_gradient(fast_model(images, training=False))

    return compute_logits
