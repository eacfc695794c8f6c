"""Writes docs/baselines.md from the full runs in docs/results/.

python -m scripts.baselines_page [RUN...] first adds the given runs of `cifar10 reproduce`.
"""

import json
import shutil
import statistics
from pathlib import Path
from typing import Any

import click
import numpy as np

from cifar10.config import load_config
from cifar10.config.schema import PublishedConfig
from cifar10.experiments.reproduce import (
    find_deviation,
    format_published_accuracy,
    is_below_tolerance,
    load_baselines,
)
from cifar10.experiments.seeds import format_mean_and_std
from cifar10.runs.directory import RunDirectory
from cifar10.runs.history import Curve, downsample_history, plot_curves, read_metrics

DOCS = Path(__file__).parents[1] / "docs"

_INTRODUCTION = """\
# Published baselines

<!-- Written by scripts/baselines_page.py. -->

```
cifar10 reproduce                       # list them, with the published figure and the cost
cifar10 reproduce resnet20 --seeds 3    # train or resume each seed, then judge the mean
```

The verdict is "reproduced" if the mean is at most `published.tolerance` under the published
figure: half a point, or one point for `tutorial`, whose source gives only "about 86%". A miss
exits with status 1. A shortened or altered run, or one on other data than the official CIFAR-10,
gets no verdict.

Every recipe has a test of its parameter count and of its rate at the schedule's corners. Each
model family also follows a separate PyTorch version for four steps, across a change of rate
([peer tests](development.md)).

The figures and pictures below are from release 0.2, which kept BatchNorm's moving statistics and
drew the training curve from the batch that it trained on. The updates are the same today, but these
runs have not been repeated.

| Recipe | Source | Published | Measured | Seeds | Verdict |
|---|---|---|---|---|---|"""


def _runs(recipe: str) -> list[Path]:
    return sorted((DOCS / "results" / recipe).glob("seed-*"))


def _results(recipe: str) -> list[dict[str, Any]]:
    return [json.loads((run / "result.json").read_text()) for run in _runs(recipe)]


def _row(recipe: str, published: PublishedConfig) -> str:
    cells = [f"[`{recipe}`](../configs/{recipe}.yaml)", published.source]
    cells.append(format_published_accuracy(published))
    if scores := [result[published.metric] for result in _results(recipe)]:
        outcome = "missed" if is_below_tolerance(published, scores) else "reproduced"
        cells += [
            format_mean_and_std(scores),
            str(len(scores)),
            outcome if published.accuracy else "none",
        ]
    else:
        cells += ["never run in full", "", ""]
    return f"| {' | '.join(cells)} |"


def _section(recipe: str) -> str:
    results = _results(recipe)
    minutes = statistics.mean(result["seconds"] for result in results) / 60
    machines = {
        f"{r['hardware']['cores']} cores of an {r['hardware']['cpu']} in {r['precision']}"
        for r in results
    }
    return (
        f"\n## {recipe}\n\nA run took {minutes:.0f} minutes on {' or '.join(sorted(machines))}, "
        f"shared with other work ([results and curves](results/{recipe})).\n\n"
        f"![Train and test curves of {recipe}](results/{recipe}/curves.png)"
    )


def page() -> str:
    known = load_baselines()
    lines = [_INTRODUCTION, *(_row(recipe, published) for recipe, published in known.items())]
    lines += ["\n## Departures from the sources\n"]
    lines += [f"- `{recipe}`: {p.departures}" for recipe, p in known.items() if p.departures]
    lines += [_section(recipe) for recipe in known if _runs(recipe)]
    return "\n".join(lines) + "\n"


def _add(run: Path) -> None:
    if not (result := RunDirectory(run).read_result()):
        raise click.ClickException(f"{run} has not finished.")
    config, results = RunDirectory(run).read_config(), [result | {"run_dir": run}]
    fitting = (
        name for name in load_baselines() if not find_deviation(load_config(name), config, results)
    )
    if not (recipe := next(fitting, None)):
        raise click.ClickException(f"{run} is not a full run of a baseline on CIFAR-10.")
    target = DOCS / "results" / recipe / f"seed-{result['seed']}"
    target.mkdir(parents=True, exist_ok=True)
    shutil.copy(run / "result.json", target)
    _write_curve(downsample_history(read_metrics(run), 100), target / "metrics.csv")
    curves = {recipe: [read_metrics(seed) for seed in _runs(recipe)]}
    plot_curves(curves).savefig(target.parent / "curves.png", dpi=70)


def _write_curve(curve: Curve, path: Path) -> None:
    table = np.column_stack(list(curve.values()))
    np.savetxt(path, table, "%.6g", ",", header=",".join(curve), comments="")


@click.command(help=__doc__)
@click.argument("runs", nargs=-1, type=click.Path(exists=True, path_type=Path))
def main(runs: tuple[Path, ...]) -> None:
    for run in runs:
        _add(run)
    (DOCS / "baselines.md").write_text(page(), encoding="utf-8")


if __name__ == "__main__":
    main()
