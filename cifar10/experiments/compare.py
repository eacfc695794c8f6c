"""Comparison of runs. Runs that differ only in `run.seed` are aggregated into one group."""

import json
import os
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from cifar10.config.identity import diff_settings
from cifar10.experiments.seeds import format_result_column
from cifar10.runs.directory import RunDirectory
from cifar10.runs.history import downsample_history, plot_curves, read_metrics
from cifar10.terminal import format_wrapped_table

_ACCURACIES = ("validation_accuracy", "test_accuracy", "balanced_accuracy", "tta_accuracy")


def _group_by_settings(runs: Sequence[Path]) -> list[tuple[dict[str, Any], list[Path]]]:
    groups: dict[str, tuple[dict[str, Any], list[Path]]] = {}
    for run in dict.fromkeys(runs):
        metadata = RunDirectory(run).read_metadata()
        settings = metadata.settings | {"data": metadata.fingerprint}
        del settings["run.seed"]
        groups.setdefault(json.dumps(settings, sort_keys=True), (settings, []))[1].append(run)
    return list(groups.values())


def format_comparison(runs: Sequence[Path]) -> str:
    """Format a column per group of seeds, with rows for differing settings and for results."""
    settings, groups = zip(*_group_by_settings(runs), strict=True)
    results = [[r for run in g if (r := RunDirectory(run).read_result())] for g in groups]
    rows = [["run", *map(_format_label, groups)]]
    origins = [RunDirectory(group[0]).read_metadata().pretrained for group in groups]
    if any(origins):
        rows.append(["pretrained", *(o["source"] if o else "no" for o in origins)])
    rows += [[key, *values] for key, values in diff_settings(*settings).items()]
    finished = (f"{len(r)} of {len(g)}" for r, g in zip(results, groups, strict=True))
    rows.append(["finished", *finished])
    for key in _ACCURACIES:
        if any(key in result for group in results for result in group):
            rows.append([key, *(format_result_column(group, key) for group in results)])
    for key in ("steps", "seconds"):
        means = (f"{statistics.mean(r[key] for r in g):,.0f}" if g else "-" for g in results)
        rows.append([key, *means])
    return format_wrapped_table(rows)


def _format_label(runs: Sequence[Path]) -> str:
    shortest = min(map(os.fspath, runs), key=len)
    return shortest if len(runs) == 1 else f"{shortest} and {len(runs) - 1} more seed(s)"


def plot_comparison(runs: Sequence[Path]) -> Figure:
    groups = (group for _, group in _group_by_settings(runs))
    return plot_curves(
        {_format_label(g): [downsample_history(read_metrics(r)) for r in g] for g in groups}
    )
