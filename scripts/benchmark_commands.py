"""Times each command and API call as a separate process, on a small and a large image directory."""

import dataclasses
import os
import sys
import tempfile
from pathlib import Path

import click
import numpy as np

import data_utils
from scripts.timing import time_command

_COMMANDS = {
    "data info, the first time": "data info images",
    "data info": "data info images",
    "data show": "data show images",
    "data convert": "data convert images --format npz --output images.npz",
    "train, 20 steps": "train demo data.path=images train.steps=20 run.dir=run",
    "evaluate": "evaluate run",
    "predict": "predict run images --csv",
    "export": "export run --format savedmodel --output exported",
    "compare": "compare run run",
}
_CALLS = {
    "cifar10.train, 20 steps": "cifar10.train('demo', {'train.steps': 20}, data=(x, y))",
    "Run.evaluate": "cifar10.load('run').evaluate(test['image'], test['label'])",
    "Run.predict": "cifar10.load('run').predict(x)",
}
_SETUP_CODE = (
    "import cifar10, data_utils; train, test = data_utils.load('images').splits().values(); "
    "x, y = train['image'], train['label']"
)


def _measure_column(data: data_utils.ImageSet, count: int) -> list[str]:
    splits = zip(data.splits().values(), (count, count // 5), strict=True)
    train, test = (split.take(np.arange(n)) for split, n in splits)
    with tempfile.TemporaryDirectory() as temporary_dir:
        os.environ["CIFAR10_CACHE"] = str(Path(temporary_dir, "cache"))
        subset = dataclasses.replace(data, train=train, test=test)
        data_utils.save(subset, Path(temporary_dir, "images"), "folders")
        runs = [("-m", "cifar10", *arguments.split()) for arguments in _COMMANDS.values()]
        runs += [("-c", f"{_SETUP_CODE}; {call}") for call in _CALLS.values()]
        processes = [
            time_command(sys.executable, *arguments, directory=temporary_dir) for arguments in runs
        ]
    return [f"{process.seconds:.1f} s, {process.peak_megabytes:,.0f} MiB" for process in processes]


@click.command(help=__doc__)
@click.argument("counts", nargs=-1, type=click.IntRange(50, 50_000))
def main(counts: tuple[int, ...]) -> None:
    data, counts = data_utils.load(), counts or (100, 50_000)
    columns = [[f"{n + n // 5:,} PNG files", *_measure_column(data, n)] for n in counts]
    for row in zip(["", *_COMMANDS, *_CALLS], *columns, strict=True):
        click.echo(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
