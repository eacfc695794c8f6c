"""What is printed before the first step: the model, the auto-configuration and any warnings."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import keras
import tensorflow as tf

from cifar10.config.identity import format_value
from cifar10.fast import list_layers
from cifar10.models.network import Network
from cifar10.runtime import hardware
from cifar10.runtime.devices import Runtime
from cifar10.terminal import format_table, print_message
from cifar10.training.lr_scheduler import LearningRateScheduler
from cifar10.training.prepare import RunPlan
from cifar10.training.train_state import TrainState

_MAX_LAYER_ROWS = 8
_FEW_IMAGES = 10_000


def print_run_summary(
    plan: RunPlan, state: TrainState, scheduler: LearningRateScheduler, previous_total: int
) -> None:
    """`previous_total` is the `total_steps` that a resumed run had so far."""
    config, total_steps = plan.config, plan.metadata.total_steps
    network, runtime, step = state.network, state.runtime, state.counters.step
    count = sum(weight.value.shape.num_elements() for weight in network.model.trainable_weights)
    cores = f"{hardware.count_cores()} CPU core(s)"
    devices = f"{runtime.replica_count} device(s)" if runtime.xla else cores
    name = Path(config.model.name).name
    print_message(f"Model: {name}, {count:,} parameters, in {runtime.precision} on {devices}")
    if step == 0:
        print_message(_format_layers(network.model))
        method = "" if config.train.method == "standard" else f", {Path(config.train.method).name}"
        print_message(
            f"Training: {total_steps:,} steps of {config.train.batch_size} images{method}, "
            f"{config.optimizer.name} with a learning rate of {scheduler.peak_rate:.3g}"
        )
    if decisions := plan.metadata.auto_config:
        print_message("Auto-configuration (set a key yourself to override it):")
    for decision in decisions:
        value = textwrap.shorten(format_value(decision["value"]), 40, placeholder="...")
        print_message(f"  {decision['key']}={value}: {decision['reason']}")
    for note in _list_notes(plan, network, runtime):
        print_message(note)
    if step:
        print_message(f"Resuming from step {step:,} of {total_steps:,}.")
    if step and previous_total < total_steps:
        print_message(
            f"The run grows from {previous_total:,} to {total_steps:,} steps. Its schedule is "
            "stretched to the new length, so the learning rate continues from "
            f"{scheduler.get_learning_rate(step):.4g}. Every duration given in % is stretched too."
        )


def _format_layers(model: keras.Model) -> str:
    leaves = (x for x in list_layers(model) if x.weights and len(list_layers(x)) == 1)
    rows = [[x.name[:30], type(x).__name__[:24], f"{x.count_params():,}"] for x in leaves]
    if (hidden_count := len(rows) - _MAX_LAYER_ROWS) > 1:
        rows[_MAX_LAYER_ROWS - 2 : -2] = [[f"({hidden_count} more)", "see summary.txt", ""]]
    return textwrap.indent(format_table(rows), "  ")


def _list_notes(plan: RunPlan, network: Network, runtime: Runtime) -> Iterator[str]:
    config, is_demo = plan.config, plan.splits.data.format == "demo"
    if len(plan.splits.train) <= _FEW_IMAGES and not (is_demo or plan.metadata.pretrained):
        yield "With so few images, pretrained weights do far better: try the finetune recipe."
    if not tf.config.list_physical_devices("GPU") and (hint := hardware.diagnose_unused_gpu()):
        yield hint
    if not runtime.xla and runtime.precision not in ("float32", runtime.best_precision):
        yield f"This CPU has to emulate {runtime.precision}: train.precision=auto is much faster."
    can_resize = network.accepts_any_size or network.low_resolution
    if config.train.resolutions and config.is_user_set("train.resolutions") and not can_resize:
        yield "This model takes one image size, so train.resolutions is not applied."
    paths = [weight.path for weight in network.model.trainable_weights]
    groups = config.optimizer.groups if config.is_user_set("optimizer.groups") else []
    if unused := [g.match for g in groups if not any(re.search(g.match, path) for path in paths)]:
        yield f"These optimizer.groups match none of this model's variables: {', '.join(unused)}"
