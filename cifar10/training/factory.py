"""Builds a `Trainer` and its components from a `RunPlan`, and runs it."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from cifar10.errors import TrainingFailed
from cifar10.inference.loading import load_keras_model
from cifar10.models.freezing import freeze_layers, get_weight_depths
from cifar10.models.hub import read_pretrained_file
from cifar10.models.initial_weights import load_initial_weights
from cifar10.models.network import Network, build_network
from cifar10.models.user_model import find_trained_weights
from cifar10.models.weights import get_named_weights
from cifar10.runs import provenance
from cifar10.runs.checkpoints import Checkpoint
from cifar10.runs.directory import RunDirectory
from cifar10.runs.metrics_writer import write_overview
from cifar10.runtime.cluster import Cluster
from cifar10.runtime.devices import get_runtime
from cifar10.terminal import print_message
from cifar10.training import results
from cifar10.training.callbacks import CallbackRunner, load_callbacks
from cifar10.training.checkpointer import Checkpointer
from cifar10.training.early_stopping import PlateauMonitor
from cifar10.training.evaluator import Evaluator
from cifar10.training.executors import create_executor
from cifar10.training.input_pipeline import InputPipeline
from cifar10.training.lr_scheduler import LearningRateScheduler
from cifar10.training.methods import create_method
from cifar10.training.metrics_logger import MetricsLogger
from cifar10.training.optimizers import create_parameter_groups
from cifar10.training.prepare import RunPlan, list_parent_runs
from cifar10.training.sampling import HardExampleSampler
from cifar10.training.signals import SignalHandler
from cifar10.training.step_runner import StepRunner
from cifar10.training.summary import print_run_summary
from cifar10.training.train_state import TrainState
from cifar10.training.train_step import TrainStep
from cifar10.training.trainer import Chief, Trainer
from data_utils.imageset import Statistics

_SAMPLE_PIXEL_COUNT = 5000 * 32 * 32


class Launch(NamedTuple):
    """What one process brings to a run."""

    cluster: Cluster
    checkpoint: Checkpoint | None  # to resume from; only the chief has it
    statistics: Statistics
    training_ids: np.ndarray
    callbacks: Sequence[Any] | None
    start_time: float


def train_plan(plan: RunPlan, launch: Launch) -> dict[str, Any]:
    try:
        with contextlib.ExitStack() as stack:
            return _create_trainer(plan, launch, stack).run()
    except tf.errors.ResourceExhaustedError as error:
        hint = "Lower train.group_size, which sets how many images run at once."
        raise TrainingFailed(f"Out of memory. {hint}") from error
    except tf.errors.OpError as error:
        cause = "Another worker may have died" if launch.cluster.size > 1 else "TensorFlow failed"
        hint = "The same command resumes from the last checkpoint."
        raise TrainingFailed(f"{cause}: {error.message.strip()[-600:]}\n{hint}") from error


def _create_trainer(plan: RunPlan, launch: Launch, stack: contextlib.ExitStack) -> Trainer:
    config, cluster, runtime = plan.config, launch.cluster, get_runtime(plan.config.train)
    with cluster.share_errors():
        network = _build_network(plan, launch.statistics)
        pretrained = cluster.broadcast(lambda: _initialize_weights(plan, launch, network))
        method = create_method(config.train, runtime, plan.directory.trust_code)
        callbacks = load_callbacks(config, launch.callbacks or []) if cluster.is_chief else []
    depths = get_weight_depths(network.model)  # of all layers, including those about to be frozen
    stack.enter_context(freeze_layers(network.model, config.train.freeze))
    groups = create_parameter_groups(config, get_named_weights(network.model), depths)
    state = TrainState(plan, network, groups, method, runtime, launch.statistics)
    with cluster.share_errors():
        if launch.checkpoint:
            state.restore(launch.checkpoint)
        state.synchronize(cluster)

    gpu_parameter_count = network.model.count_params() if "GPU" in runtime.devices[0] else 0
    pipeline = InputPipeline(plan, runtime, network.accepts_any_size, gpu_parameter_count)
    stack.callback(pipeline.close)
    plateau = PlateauMonitor(config, state.counters, pipeline.length.total_steps)
    scheduler = LearningRateScheduler(
        config, groups, pipeline.length, pipeline.batch_size, plateau, network.compiled_optimizer
    )
    executor = create_executor(TrainStep(plan, network, method, runtime), state.replicas, runtime)
    stack.callback(executor.close)
    signals, chief = stack.enter_context(SignalHandler(cluster)), None
    with cluster.share_errors():
        if cluster.is_chief:
            directory, step = plan.directory, state.counters.step
            evaluator = Evaluator(state, pipeline, signals.poll)
            metadata = plan.metadata.model_copy(update={"pretrained": pretrained})
            previous_total = directory.read_metadata().total_steps if step else 0
            print_run_summary(plan._replace(metadata=metadata), state, scheduler, previous_total)
            directory.start(config, metadata, step, results.serialize_architecture(network.model))
            ids = provenance.TrainingIds(launch.training_ids, plan.inherited_ids)
            provenance.write_training_ids(directory, ids)
            write_overview(directory.path, config, plan.loader.batch(0, at_most=64)["image"])
            arrays = launch.checkpoint.arrays if launch.checkpoint else {}
            logger = MetricsLogger(
                config.log, directory.path, evaluator, scheduler, arrays, launch.start_time
            )
            stack.callback(logger.close)
            checkpointer = Checkpointer(directory, evaluator, logger)
            runner = CallbackRunner(callbacks, network, evaluator, logger)
            chief = Chief(logger, evaluator, plateau, checkpointer, stack.enter_context(runner))
    step_runner = StepRunner(executor, state, scheduler)
    sampler = HardExampleSampler(state, pipeline, cluster, signals.poll)
    return Trainer(config, state, pipeline, sampler, step_runner, cluster, signals, chief)


def _build_network(plan: RunPlan, statistics: Statistics) -> Network:
    train, class_count = plan.splits.train, len(plan.metadata.class_names)
    # Evenly spaced, since a dataset may be sorted by class.
    stride = -(-len(train) * plan.config.data.image_size**2 // _SAMPLE_PIXEL_COUNT)
    sample = train.take(np.arange(0, len(train), stride))["image"]
    return build_network(plan.model_spec, plan.config, class_count, statistics, sample)


def _initialize_weights(plan: RunPlan, launch: Launch, network: Network) -> dict[str, str] | None:
    """Load any initial weights. Returns the label of the pretrained ones that the run builds on."""
    config, source, model = plan.config, plan.model_spec.pretrained, network.model
    if launch.checkpoint:
        return plan.directory.read_metadata().pretrained
    if path := config.run.init_from:
        parent = load_keras_model(RunDirectory(Path(path), plan.directory.trust_code))[0]
        arrays = {name: weight.numpy() for name, weight in get_named_weights(parent).items()}
        has_new_head = load_initial_weights(model, arrays, f"run.init_from: {path}")
        note = ", except for the last layer, which has other classes" * has_new_head
        print_message(f"Starting from the weights of {path}{note}, with a new optimizer state.")
    elif source and network.backbone:
        file = read_pretrained_file(source, config.model.weights)
        converted = network.backbone.convert_weights(file.arrays, model)
        load_initial_weights(model, converted, str(file.path))
        return file.label
    elif network.user_model and find_trained_weights(network.user_model.model):
        return {"source": "the model's own"}
    labels = (parent.read_metadata().pretrained for parent in list_parent_runs(config))
    return next(filter(None, labels), None)
