"""Published baselines: listing them, and checking full runs against their accuracy."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cifar10.config import Config, list_recipes, load_config, parse_override
from cifar10.config.fields import find_nearest
from cifar10.config.identity import find_differing_keys, get_training_settings
from cifar10.config.loading import RECIPES
from cifar10.config.schema import PublishedConfig
from cifar10.errors import InputError
from cifar10.experiments.seeds import create_seed_configs, format_mean_and_std, train_in_series
from cifar10.runs.directory import RunDirectory
from cifar10.terminal import format_table


def load_baselines() -> dict[str, PublishedConfig]:
    configs = {name: load_config(RECIPES / f"{name}.yaml") for name in list_recipes()}
    return {name: config.published for name, config in configs.items() if config.published}


def format_published_accuracy(published: PublishedConfig) -> str:
    if published.accuracy is None:
        return "none"
    return f"{published.accuracy:.2%}" + " (six views)" * (published.metric == "tta_accuracy")


def list_baselines() -> str:
    baselines = load_baselines().items()
    rows = [[name, format_published_accuracy(p), p.cost, p.source] for name, p in baselines]
    return format_table([["recipe", "published", "cost of a run", "source"], *rows])


def run_baseline(recipe: str, overrides: Sequence[str], seed_count: int) -> tuple[str, bool]:
    """Train or resume each seed. Return the report, and whether accuracy is too low."""
    if not (published := (baselines := load_baselines()).get(recipe)):
        raise InputError(
            f"{recipe} is not a published baseline. "
            f"Did you mean {find_nearest(recipe, baselines)}? `cifar10 reproduce` lists them."
        )
    source = str(RECIPES / f"{recipe}.yaml")
    configs = create_seed_configs(source, list(map(parse_override, overrides)), seed_count)
    results = [train_in_series(config) for config in configs]
    metric = published.metric if all(published.metric in r for r in results) else "test_accuracy"
    accuracies = [result[metric] for result in results]
    report = (
        f"\n{recipe} ({published.source})\nPublished: {format_published_accuracy(published)}\n"
        f"Ours:      {format_mean_and_std(accuracies)} over {seed_count} seed(s)\n"
    )
    if reason := find_deviation(load_config(source), configs[0], results):
        return f"{report}No verdict: {reason}.", False
    text, failed = format_verdict(published, accuracies)
    return report + text, failed


def find_deviation(recipe: Config, config: Config, results: list[dict[str, Any]]) -> str | None:
    """Return why runs of `config` are not comparable with `recipe`, or None if they are."""
    changed = find_differing_keys(get_training_settings(recipe), get_training_settings(config))
    if altered := [key for key in changed if key not in ("run.seed", "train.precision")]:
        return f"the recipe was altered ({', '.join(altered)})"
    if any(result.get("tta_views", 1) != recipe.evaluate.views for result in results):
        return "the recipe was altered (evaluate.views)"
    if config.evaluate.sure_margin != recipe.evaluate.sure_margin:
        return "the recipe was altered (evaluate.sure_margin)"
    if not all(result["data"]["official"] for result in results):
        return "the data is not the official CIFAR-10"
    if any(RunDirectory(Path(result["run_dir"])).read_metadata().extended_at for result in results):
        return "a run started with a shorter schedule"
    return None


def is_below_tolerance(published: PublishedConfig, scores: Sequence[float]) -> bool:
    return statistics.mean(scores) < (published.accuracy or 0) - published.tolerance - 1e-9


def format_verdict(published: PublishedConfig, scores: Sequence[float]) -> tuple[str, bool]:
    if published.accuracy is None:
        return "No verdict: the source reports no accuracy.", False
    failed = is_below_tolerance(published, scores)
    outcome = "MISSED: the mean is under" if failed else "reproduced: the mean is at least"
    return f"Verdict:   {outcome} {published.accuracy - published.tolerance:.2%}.", failed
