"""Measures the parallel fraction of a run, and derives its time on more cores."""

import collections
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import click

import cifar10
from cifar10.config import load_config
from cifar10.runtime import hardware


def _measure_seconds(recipe: str) -> tuple[float, float, float]:
    """Return the seconds of the whole run, of its microbatches, and of its updates."""
    started = time.perf_counter()
    hardware.load_tensorflow()
    from cifar10.fast.patching import override_attribute
    from cifar10.training import factory
    from cifar10.training.executors.cpu import CPUExecutor

    seconds_by_key: dict[Any, list[float]] = collections.defaultdict(list)
    update_seconds: list[float] = []

    class TimedExecutor(CPUExecutor):
        def submit(self, batch: Any, inputs: Any, key: Any) -> Callable:
            before = time.perf_counter()
            result = super().submit(batch, inputs, key)
            seconds_by_key[key].append(time.perf_counter() - before - update_seconds[-1])
            return result

        def _get_update_trace(self, *arguments: Any) -> Callable:
            update = super()._get_update_trace(*arguments)

            def time_update(*inputs: Any) -> Any:
                before, result = time.perf_counter(), update(*inputs)
                update_seconds.append(time.perf_counter() - before)
                return result

            return time_update

    with (
        tempfile.TemporaryDirectory() as run,
        override_attribute(factory, "create_executor", TimedExecutor),
    ):
        cifar10.train(recipe, {"run.dir": run})
    # Medians leave out the tracing of each shape, which one core does.
    microbatches = sum(len(steps) * statistics.median(steps) for steps in seconds_by_key.values())
    return time.perf_counter() - started, microbatches, sum(update_seconds)


@click.command(help=__doc__)
@click.argument("recipe")
def main(recipe: str) -> None:
    total, microbatches, updates = _measure_seconds(recipe)
    count, cores = load_config(recipe).train.microbatch_count, hardware.count_cores()
    click.echo(
        f"{total:.0f} s, {cores} cores: microbatches {microbatches:.0f} s, updates {updates:.0f} s"
    )
    for core_count in (4, 8, 16):
        lower, upper = (
            total - microbatches + microbatches * cores / n
            for n in (core_count, min(core_count, count))
        )
        click.echo(f"{core_count} cores: {lower:.0f} s with shared ops, else {upper:.0f} s")


if __name__ == "__main__":
    main()
