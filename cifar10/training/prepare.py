"""From a config to a `RunPlan`. Only a run with custom code needs TensorFlow for this."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cifar10.config import Config
from cifar10.config.identity import get_training_settings
from cifar10.config.transforms import build_augmentation
from cifar10.models.spec import ModelSpec, get_model_spec
from cifar10.runs import provenance
from cifar10.runs.directory import RunDirectory
from cifar10.runs.metadata import Conventions, RunMetadata
from cifar10.runtime import hardware
from cifar10.runtime.cluster import Cluster
from cifar10.training import auto_config
from cifar10.training.splits import Splits, create_splits
from cifar10.training.teacher import identify_teacher
from data_utils import Loader, OneHot


class RunPlan(NamedTuple):
    config: Config  # after auto-configuration
    model_spec: ModelSpec
    splits: Splits
    loader: Loader
    metadata: RunMetadata
    inherited_ids: np.ndarray
    directory: RunDirectory  # only the chief uses it


def prepare_run(
    config: Config, directory: RunDirectory, cluster: Cluster, model_object: Any = None
) -> RunPlan:
    """Only the chief reads `directory`, and nothing is written."""
    spec = get_model_spec(config.model.name, model_object)
    conventions = Conventions(**cluster.broadcast(lambda: dict(directory.read_conventions())))
    inherited_ids = cluster.broadcast(lambda: _read_inherited_ids(config, directory))
    if any("Lambda" in item for item in config.data.transforms):
        hardware.load_tensorflow()  # or the user's file might, without our settings
    data = directory.load_data(config)
    config, decisions = auto_config.apply_decisions(config, auto_config.keep_image_size(spec, data))
    data = directory.load_data(config) if decisions else data
    splits = create_splits(data, config.data.validation_size, inherited_ids, conventions.split_by)
    if conventions.auto_configure:
        config, more_decisions = auto_config.auto_configure(config, spec, splits)
        decisions += more_decisions
    loader, settings = create_loader(config, splits), get_training_settings(config)
    if path := config.train.teacher:
        settings["train.method_options"]["teacher"] = identify_teacher(path, data.class_names)
    metadata = RunMetadata(
        conventions=conventions,
        settings=settings,
        auto_config=[dict(zip(("key", "value", "reason"), d, strict=True)) for d in decisions],
        total_steps=config.train.compute_length(loader.steps_per_epoch).total_steps,
        fingerprint=splits.data.fingerprint,
        data_source=data.source,
        class_names=list(data.class_names),
        max_pixel_value=data.white,
    )
    return RunPlan(config, spec, splits, loader, metadata, inherited_ids, directory)


def create_loader(config: Config, splits: Splits) -> Loader:
    """Its batches are the candidates, which hard-example mining narrows to `train.batch_size`."""
    train, count = config.train, len(splits.train)
    dataset = splits.train.map(OneHot(len(splits.data.class_names)), "label")
    dataset = dataset.map(build_augmentation(config.data.transforms))
    size = min(round(train.batch_size / (1 - train.skip_easiest)), count)
    # The last candidates may still fill a batch, and a small dataset cannot spare that step.
    keeps_last = count % size >= max(train.batch_size, count / 20)
    drop_last = train.drop_last and not keeps_last
    loader = Loader(dataset, size, seed=config.run.seed, drop_last=drop_last)
    loader.batch(0, at_most=2)  # a transform that cannot work fails before any file is written
    return loader


def list_parent_runs(config: Config) -> list[RunDirectory]:
    """The runs whose training this one builds on."""
    paths = (config.run.init_from, config.train.teacher)
    return [RunDirectory(Path(path)) for path in paths if path]


def _read_inherited_ids(config: Config, directory: RunDirectory) -> np.ndarray:
    if (parents := list_parent_runs(config)) and directory.has_started():
        return provenance.read_training_ids(directory).inherited
    for parent in parents:
        parent.check_has_model()
    ids = (provenance.read_training_ids(parent).all for parent in parents)
    return np.concatenate([provenance.NO_IDS, *ids])
