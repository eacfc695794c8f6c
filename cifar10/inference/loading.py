"""Loads the model of a finished or interrupted run."""

import json
from typing import NamedTuple

import keras
import numpy as np

from cifar10 import metrics, user_code
from cifar10.config import Config
from cifar10.errors import InputError
from cifar10.inference.classifier import Classifier
from cifar10.models.network import CUSTOM_OBJECTS, build_network
from cifar10.models.spec import ModelSpec, get_model_spec
from cifar10.models.weights import assign_model_weights, get_named_weights
from cifar10.runs import trust
from cifar10.runs.checkpoints import Checkpoint, read_checkpoint
from cifar10.runs.directory import RunDirectory
from cifar10.runtime import hardware
from cifar10.runtime.devices import create_runtime


class TrainedModel(NamedTuple):
    classifier: Classifier
    step: int
    temperature: float

    def predict_probabilities(self, images: np.ndarray, views: int) -> np.ndarray:
        logits = self.classifier.compute_logits(images, views)
        return metrics.compute_probabilities(logits / self.temperature)


def load_trained_model(directory: RunDirectory, config: Config, best: bool = False) -> TrainedModel:
    runtime = create_runtime(microbatch_count=hardware.count_cores())
    model, step, temperature = load_keras_model(directory, best)
    return TrainedModel(Classifier(model, runtime, config.evaluate), step, temperature)


def load_keras_model(directory: RunDirectory, best: bool = False) -> tuple[keras.Model, int, float]:
    """The final model, else the latest checkpoint's, or the `best`; with its step and temperature.

    The run's own code is executed only if standard Keras cannot build the model without it.
    """
    directory.check_has_model(best)
    result, checkpoints = directory.read_result(), directory.checkpoints
    spec = get_model_spec(directory.read_config().model.name)
    if result and not best and directory.model_path.exists():
        try:
            model = keras.saving.load_model(directory.model_path.absolute(), compile=False)
            return model, result["steps"], result.get("temperature", 1)
        except Exception as error:
            if spec.kind != "custom" or not checkpoints.list_paths():
                raise InputError(
                    f"{directory.model_path} cannot be opened ({error}). "
                    "Remove it to use the last checkpoint."
                ) from error
    checkpoint = read_checkpoint(checkpoints.best_path) if best else checkpoints.read_latest()
    assert checkpoint
    model = _deserialize_model(directory, spec) or _rebuild_model(directory, spec, checkpoint)
    assign_checkpoint(model, checkpoint)
    return model, checkpoint.counters.step, checkpoint.counters.temperature


def assign_checkpoint(model: keras.Model, checkpoint: Checkpoint) -> None:
    assign_model_weights(model, checkpoint.get_inference_weights(get_named_weights(model)))


def _deserialize_model(directory: RunDirectory, spec: ModelSpec) -> keras.Model | None:
    """Keras's safe mode builds its built-in layers, and the custom ones in `CUSTOM_OBJECTS`."""
    if not directory.architecture_path.exists():
        return None
    text = directory.architecture_path.read_text(encoding="utf-8")
    # A Lambda layer is serialized with its code. One from a file is better built by that file.
    is_unsafe = spec.is_model_object and '"__lambda__"' in text
    if is_unsafe and not (directory.trust_code or trust.is_trusted(text)):
        raise trust.create_untrusted_error(directory.path, directory.architecture_path)
    try:
        architecture = json.loads(text)
        return keras.saving.deserialize_keras_object(architecture, CUSTOM_OBJECTS, not is_unsafe)
    except Exception as error:
        if spec.is_model_object:
            raise _create_rebuild_error(directory, str(error).strip()[:300]) from error
        return None


def _create_rebuild_error(directory: RunDirectory, cause: str) -> InputError:
    return InputError(
        f"Keras cannot rebuild the model of {directory.path}: {cause}\nGive custom layers and "
        "functions a get_config and @keras.saving.register_keras_serializable(). Or pass the model "
        "to cifar10.train as before, which loads the trained weights into it."
    )


def _rebuild_model(directory: RunDirectory, spec: ModelSpec, checkpoint: Checkpoint) -> keras.Model:
    if spec.is_model_object:
        raise _create_rebuild_error(directory, "a layer has no get_config.")
    if spec.kind == "custom":
        if directory.has_code_changed(spec.builder):  # the run's copy is what it was trained with
            spec = get_model_spec(user_code.get_copy_reference(spec.builder, directory.path))
        directory.check_trust([spec.builder])
    class_count = len(directory.read_metadata().class_names)
    return build_network(spec, directory.read_config(), class_count, checkpoint.statistics).model
