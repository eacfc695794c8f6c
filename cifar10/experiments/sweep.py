"""Grid search over the values of some settings, with several seeds."""

import itertools
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cifar10.config import Config, identity, yaml_text
from cifar10.config.loading import PATH_KEYS, parse_override
from cifar10.errors import DivergenceError, InputError, TrainingFailed
from cifar10.experiments.seeds import create_seed_configs, format_result_column, train_in_series
from cifar10.runtime import hardware
from cifar10.terminal import format_command, format_table, print_message

MAX_RUNS = 1000

Results = list[dict[str, Any]]


def run_sweep(source: str, overrides: Sequence[str], seed_count: int) -> str:
    """Train or resume every unfinished run, and return the summary table."""
    axes = dict(map(_parse_axis, overrides))
    if (count := math.prod(map(len, axes.values())) * seed_count) > MAX_RUNS:
        raise InputError(f"The sweep has {count:,} runs; the limit is {MAX_RUNS:,}. Remove values.")
    swept = [key for key, values in axes.items() if len(values) > 1 and key != "run.seed"]
    # Settings that may change on resume are not in the directory name, so append them.
    untagged = [key for key in swept if not identity.affects_directory_name(key)]
    plan: dict[tuple[str, ...], dict[Path, Config]] = {}
    for values in itertools.product(*axes.values()):  # validate all before training any
        assignment = dict(zip(axes, values, strict=True))
        setting = tuple(identity.format_value(assignment[key]) for key in swept)
        configs = plan.setdefault(setting, {})
        tags = [identity.format_tag(key, assignment[key]) for key in untagged]
        for config in create_seed_configs(source, list(assignment.items()), seed_count):
            name = identity.join_directory_name([config.run_dir.name, *tags])
            run_dir = config.run_dir.with_name(name)
            configs[run_dir] = config.replace_settings("run", dir=str(run_dir))
    if "train.devices" in swept:  # TensorFlow configures devices once, so request the maximum
        hardware.load_tensorflow()
        from cifar10.runtime.devices import get_runtime

        train_configs = (config.train for configs in plan.values() for config in configs.values())
        get_runtime(max(train_configs, key=lambda train: train.devices or 0))

    results = {setting: _train_all(list(configs.values())) for setting, configs in plan.items()}
    if not any(results.values()):
        raise TrainingFailed("Every run of the sweep diverged. Try lower values of optimizer.lr.")
    parent = next(run_dir.parent for configs in plan.values() for run_dir in configs)
    command = format_command("tensorboard", "--logdir", parent)
    planned = {setting: len(configs) for setting, configs in plan.items()}
    return f"\n{_format_summary(swept, results, planned)}\nCurves and the HParams tab: {command}"


def _parse_axis(override: str) -> tuple[str, list[Any]]:
    key, _, text = (part.strip() for part in override.partition("="))
    if key in PATH_KEYS or not text:
        return key, [parse_override(f"{key}={item}")[1] for item in text.split(",")]
    return key, yaml_text.parse(f"[{text}]", key)


def _train_all(configs: list[Config]) -> Results:
    results = []
    for config in configs:
        try:
            results.append(train_in_series(config))
        except DivergenceError as error:
            print_message(f"{config.run.dir} failed. {error}")
    return results


def _format_summary(
    swept: list[str], results: dict[tuple[str, ...], Results], planned: dict[tuple[str, ...], int]
) -> str:
    finished = [result for runs in results.values() for result in runs]
    keys = ["validation_accuracy", "test_accuracy"]
    if any(result["data"].get("uneven") for result in finished):
        keys = ["validation_balanced_accuracy", "balanced_accuracy"]
    columns = [key for key in keys if any(key in result for result in finished)]
    rows = [[*swept, "runs", *columns]]
    for setting, runs in results.items():
        cells = (format_result_column(runs, key) for key in columns)
        origin = " (pretrained)" * any("pretrained" in result for result in runs)
        diverged = planned[setting] - len(runs)
        run_count = f"{len(runs)}" + f" ({diverged} diverged)" * (diverged > 0) + origin
        rows.append([*setting, run_count, *cells])
    complete = {s: runs for s, runs in results.items() if len(runs) == planned[s]}
    if not swept or not complete:
        return format_table(rows)
    validation_sets = {(r["data"]["fingerprint"], r.get("validation_images")) for r in finished}
    if len(validation_sets) > 1 or any(keys[0] not in result for result in finished):
        return (
            f"{format_table(rows)}\nNo winner is selected: model selection must not use the "
            "test set. Use the same data and data.validation_size for all runs."
        )
    best = max(complete, key=lambda s: statistics.mean(r[keys[0]] for r in complete[s]))
    winner = " ".join(f"{key}={value}" for key, value in zip(swept, best, strict=True))
    return f"{format_table(rows)}\nWinner, by {keys[0].replace('_', ' ')}: {winner}"
