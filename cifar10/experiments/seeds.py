"""Multi-seed experiments: one run per seed, trained or resumed sequentially."""

import gc
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cifar10.config import Config
from cifar10.config.loading import Override
from cifar10.errors import InputError
from cifar10.intervals import format_interval
from cifar10.runs.directory import open_config
from cifar10.runtime.rendezvous import read_topology
from cifar10.training.launch import run_training


def create_seed_configs(source: str, overrides: Sequence[Override], count: int) -> list[Config]:
    """Each run directory is named as `train` would name it. `run.dir` replaces the parent runs/."""
    if len(read_topology().addresses) > 1:
        raise InputError("Only `cifar10 train` runs on several workers. Unset TF_CONFIG.")
    base = open_config(source, overrides)
    without_dir = [*overrides, ("run.dir", None)]
    has_run_dir = base.run.dir != open_config(source, without_dir).run.dir
    parent = base.run_dir if has_run_dir else Path("runs")
    seeds = range(base.run.seed, base.run.seed + count)
    configs = (open_config(source, [*without_dir, ("run.seed", seed)]) for seed in seeds)
    return [c.replace_settings("run", dir=str(parent / c.run_dir.name)) for c in configs]


def train_in_series(config: Config) -> dict[str, Any]:
    gc.collect()  # the previous run's graphs are held by reference cycles
    return run_training(config)


def format_mean_and_std(values: Sequence[float]) -> str:
    std = f" ± {100 * statistics.stdev(values):.2f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.2%}{std}" if values else "-"


def format_result_column(results: Sequence[dict[str, Any]], key: str) -> str:
    """The mean and std of an accuracy in result.json, with its interval if the split is small."""
    if not (values := [result[key] for result in results if key in result]):
        return "-"
    count_key = "validation_images" if key.startswith("validation") else "test_images"
    count = min(result[count_key] for result in results if key in result)
    return format_mean_and_std(values) + format_interval(statistics.mean(values), count)
