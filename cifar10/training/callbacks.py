"""Keras callbacks. They observe the run and may stop it, but may not change what it computes."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from cifar10 import user_code
from cifar10.config import Config
from cifar10.errors import InputError
from cifar10.fast.patching import override_attribute
from cifar10.inference.full_evaluation import EvaluationResult
from cifar10.models.network import Network
from cifar10.models.weights import get_named_weights
from cifar10.training.evaluator import Evaluator
from cifar10.training.lr_scheduler import LearningRateScheduler
from cifar10.training.metrics_logger import MetricsLogger

_BEST_WEIGHTS = "data.validation_size, which keeps the best weights for --best"
_REPLACEMENTS = {
    keras.callbacks.LearningRateScheduler: "schedule.name",
    keras.callbacks.ReduceLROnPlateau: "schedule.name=plateau",
    keras.callbacks.SwapEMAWeights: "train.average_decay",
    keras.callbacks.BackupAndRestore: "checkpoint.every_seconds; every run can be resumed",
}


def load_callbacks(config: Config, objects: Sequence[Any]) -> list[keras.callbacks.Callback]:
    """Those of `log.callbacks`, then `objects`."""
    callbacks = []
    for reference in config.log.callbacks:
        # The file is executed for each run, so that those of a sweep share no callback.
        value = user_code.load_reference(reference, must_be_callable=False, scope=config.run.dir)
        with user_code.wrap_user_errors(reference):
            callbacks.append(value() if callable(value) else value)
    callbacks = keras.tree.flatten([callbacks, objects])
    for callback in callbacks:
        _check_callback(callback, bool(config.data.validation_size))
    return callbacks


def _check_callback(callback: Any, has_validation: bool) -> None:
    name = type(callback).__name__
    if not isinstance(callback, keras.callbacks.Callback):
        raise InputError(f"A callback must be a keras.callbacks.Callback, not {name}.")
    settings = [text for base, text in _REPLACEMENTS.items() if isinstance(callback, base)]
    if getattr(callback, "restore_best_weights", False):
        settings.append(
            f"train.patience, or this one without restore_best_weights, and {_BEST_WEIGHTS}"
        )
    if settings:
        raise InputError(f"{name} would change the optimizer or the weights. Use {settings[0]}.")
    # A checkpoint callback has a default `monitor` even when it saves every epoch.
    monitor = getattr(callback, "monitor", "") if getattr(callback, "save_best_only", True) else ""
    if str(monitor).startswith(("test_",) if has_validation else ("test_", "val_")):
        raise InputError(
            f"{name} monitors {monitor}, but only a validation split may steer a run. "
            "Set data.validation_size, and monitor val_loss or val_accuracy."
        )
    if getattr(callback, "mode", None) == "auto" and str(monitor).endswith("accuracy"):
        callback.mode = "max"  # Keras infers it from compiled metrics, which there may not be


class _OptimizerView(keras.optimizers.SGD):
    """What trackers read as `model.optimizer`. It never updates a weight."""

    def __init__(self, scheduler: LearningRateScheduler) -> None:
        super().__init__(scheduler.peak_rate, name=scheduler.optimizer_config.name)
        settings = scheduler.optimizer_config.model_dump(exclude={"lr"})
        self._settings = json.dumps(settings | {"learning_rate": scheduler.peak_rate})

    def get_config(self) -> dict[str, Any]:
        return json.loads(self._settings)  # as text, since Keras would track a dict


class CallbackRunner(contextlib.ExitStack):
    """Within the `with` block, the Keras model mirrors the run: its weights and learning rate.

    A callback's public numbers that change, such as `EarlyStopping.wait`, are checkpointed.
    """

    def __init__(
        self,
        callbacks: Sequence[keras.callbacks.Callback],
        network: Network,
        evaluator: Evaluator,
        logger: MetricsLogger,
    ) -> None:
        super().__init__()
        self._callbacks = {f"{i}:{type(x).__name__}": x for i, x in enumerate(callbacks)}
        self._model = network.user_model.model if network.user_model else network.model
        self._variables = get_named_weights(network.model)
        self._evaluator, self._logger, self._scheduler = evaluator, logger, logger.scheduler
        self._counters, self._epoch = evaluator.state.counters, -1
        self._initial_numbers: dict[str, dict] = {}

    def __bool__(self) -> bool:
        return bool(self._callbacks)

    def __enter__(self) -> Self:
        if not self:
            return self
        with contextlib.ExitStack() as stack:
            self._optimizer = _OptimizerView(self._scheduler)
            stack.enter_context(override_attribute(self._model, "optimizer", self._optimizer))
            stack.enter_context(override_attribute(self._model, "stop_training", False))
            self._initial_weights = [variable.numpy() for variable in self._variables.values()]
            stack.callback(self._restore_model)
            self._mirror_state(measure_batch_norm=False)
            steps_per_epoch, total_steps = self._scheduler.length
            params = {"epochs": -(-total_steps // steps_per_epoch), "steps": steps_per_epoch}
            self._call("set_model", self._model)
            self._call("set_params", params | {"verbose": 0})
            self._call("on_train_begin", {})
            for key, callback in self._callbacks.items():
                self._initial_numbers[key] = _get_numbers(callback)
                vars(callback).update(self._counters.callback_state.get(key, {}))
            self.push(stack.pop_all())
        return self

    def begin_batch(self) -> None:
        epoch, batch = divmod(self._counters.step, self._scheduler.length.steps_per_epoch)
        self._begin_epoch(epoch)
        self._call("on_train_batch_begin", batch, {})

    def _begin_epoch(self, epoch: int) -> None:
        if epoch != self._epoch:
            self._epoch = epoch
            self._call("on_epoch_begin", epoch, {})

    def end_batch(self) -> None:
        if self:
            self._mirror_state(measure_batch_norm=False)
            batch = (self._counters.step - 1) % self._scheduler.length.steps_per_epoch
            self._call("on_train_batch_end", batch, self._logger.get_callback_logs())

    def end_epoch(self, validation: EvaluationResult | None) -> None:
        if self:
            self._mirror_state(measure_batch_norm=True)
            metrics = {f"val_{k}": v for k, v in validation.metrics.items()} if validation else {}
            epoch = (self._counters.step - 1) // self._scheduler.length.steps_per_epoch
            self._begin_epoch(epoch)  # the run may have resumed at this epoch's end
            self._call("on_epoch_end", epoch, self._logger.get_callback_logs() | metrics)

    def end_training(self, result: Mapping[str, Any]) -> None:
        if self:
            self._initial_weights = []  # the model keeps the trained ones
            self._mirror_state(measure_batch_norm=True)
            self._call("on_train_end", {k: v for k, v in result.items() if isinstance(v, float)})

    def _restore_model(self) -> None:
        """An interrupted run leaves the user's model as it was, so that the same call resumes."""
        for variable, value in zip(self._variables.values(), self._initial_weights, strict=False):
            variable.assign(value)

    def _mirror_state(self, measure_batch_norm: bool) -> None:
        """Between epochs' ends, BatchNorm has the statistics of the latest batch."""
        source = self._evaluator.state.replicas[0].get_inference_weights()
        if measure_batch_norm:
            self._evaluator.measure_batch_norm()
            source = self._evaluator.weights
        self._mirrored = self._copy_weights(source)
        step = self._counters.step
        self._optimizer.learning_rate = self._scheduler.get_learning_rate(max(0, step - 1))
        self._optimizer.variables[0].assign(step)  # its iteration counter
        self._learning_rate = float(self._optimizer.learning_rate)

    @tf.function(autograph=False)
    def _copy_weights(self, source: Mapping[str, tf.Variable]) -> list[tf.Tensor]:
        values = [tf.identity(source[name]) for name in self._variables]
        for variable, value in zip(self._variables.values(), values, strict=True):
            variable.assign(value)
        return values

    @tf.function(autograph=False)
    def _have_weights_changed(self, expected: list[tf.Tensor]) -> tf.Tensor:
        pairs = zip(self._variables.values(), expected, strict=True)
        return tf.reduce_any([tf.reduce_any(tf.abs(w.value - x) > 0) for w, x in pairs])

    def _call(self, hook: str, *arguments: Any) -> None:
        for key, callback in self._callbacks.items():
            name, was_trainable = type(callback).__name__, len(self._model.trainable_weights)
            with user_code.wrap_user_errors(f"The callback {name}"):
                getattr(callback, hook)(*arguments)
            optimizer = self._model.optimizer
            if (
                optimizer is not self._optimizer
                or float(optimizer.learning_rate) != self._learning_rate
            ):
                raise InputError(
                    f"{name} changed the optimizer. Use schedule.name and optimizer.lr."
                )
            if len(self._model.trainable_weights) != was_trainable:
                raise InputError(
                    f"{name} froze or unfroze layers. Use train.freeze or optimizer.groups."
                )
            if self._have_weights_changed(self._mirrored):
                raise InputError(
                    f"{name} changed the weights. Use run.init_from, train.average_decay, a Keras "
                    "constraint, or a train.method that transforms the gradients."
                )
            if (initial := self._initial_numbers.get(key)) is not None:
                saved = self._counters.callback_state.setdefault(key, {})
                numbers = _get_numbers(callback).items()
                saved |= {k: v for k, v in numbers if k in saved or v != initial.get(k)}
        if self and self._model.stop_training and hook != "on_train_end":
            total_steps = self._scheduler.length.total_steps
            if 0 < self._counters.step < total_steps:
                self._counters.stopped_early, self._counters.callback_stop_length = (
                    True,
                    total_steps,
                )


def _get_numbers(callback: keras.callbacks.Callback) -> dict[str, int | float]:
    """Not `min_delta`, whose sign Keras flips anew in each process."""
    return {
        name: np.asarray(value).item()
        for name, value in vars(callback).items()
        if isinstance(value, int | float | np.number) and not isinstance(value, bool)
        if not name.startswith("_") and name != "min_delta"
    }
