"""Measures the error and the cost of the per-step accuracy curves, on an idle CPU.

The error is the RMS difference from full evaluations at evenly spaced steps after the first tenth
of the run. The cost is an upper bound: the metrics' forward pass is timed by itself, although in
training it overlaps with the optimizer's update.
"""

import collections
import contextlib
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np

import cifar10
from cifar10.config import parse_override
from cifar10.runtime import hardware

_PROBE_INTERVAL = 5  # steps


class _Instrumentation:
    """Adds the reference evaluations to a run, and times its parts."""

    def __init__(self, point_count: int, image_count: int) -> None:
        self._point_count, self._image_count = point_count, image_count
        self.seconds: dict[str, list[float]] = collections.defaultdict(list)
        self.references: dict[int, dict[str, float]] = {}

    def time_call(self, name: str, function: Callable, *arguments: Any) -> Any:
        start = time.perf_counter()
        result = function(*arguments)
        self.seconds[name].append(time.perf_counter() - start)
        return result

    def attach(self, trainer: Any) -> None:
        executor, (logger, evaluator, *_) = trainer.step_runner._executor, trainer.chief
        total_steps = trainer.pipeline.length.total_steps
        steps = np.linspace(total_steps / 10, total_steps, self._point_count, endpoint=False)
        reference_steps = set(np.ceil(steps).astype(int).tolist())
        submit, log_step, log_evaluations = executor.submit, logger.log_step, logger.log_evaluations
        evaluate_split, sampler = evaluator.evaluate_split, trainer.pipeline.metric_sampler

        def submit_and_probe(batch: Any, *arguments: Any) -> Any:
            if batch.step % _PROBE_INTERVAL == 1:
                inputs = trainer.state.replicas[0].read_weights(), batch.metric_batches
                self.time_call("probe", executor._compute_metrics, *inputs)
                self.time_call("sampling", sampler.load_batches, batch.step)
            return submit(batch, *arguments)

        def evaluate_references() -> dict[str, float]:
            evaluator.measure_batch_norm()
            samples = {x: sampler.take_sample(x, self._image_count) for x in ("train", "test")}
            classify = evaluator._classifier.compute_split_logits
            return {n: np.mean(classify(x).argmax(1) == x["label"]) for n, x in samples.items()}

        def log_and_evaluate(result: Any) -> None:
            self.time_call("logging", log_step, result)
            if (step := trainer.state.counters.step) in reference_steps:
                self.references[step] = self.time_call("references", evaluate_references)

        executor.submit, logger.log_step = submit_and_probe, log_and_evaluate
        logger.log_evaluations = lambda *x: self.time_call("histograms", log_evaluations, *x)
        evaluator.evaluate_split = lambda name, *x: self.time_call(name, evaluate_split, name, *x)


@click.command(help=__doc__)
@click.argument("recipe")
@click.argument("overrides", nargs=-1)
@click.option("--points", default=20, show_default=True, help="Number of reference evaluations.")
@click.option("--images", default=10_000, show_default=True, help="Of each split, in a reference.")
@click.option("--run", type=click.Path(path_type=Path), help="A new directory to keep the run in.")
def main(
    recipe: str, overrides: tuple[str, ...], points: int, images: int, run: Path | None
) -> None:
    start = time.perf_counter()
    hardware.load_tensorflow()
    from cifar10.fast.patching import override_attribute
    from cifar10.training.trainer import Trainer

    instrumentation, run_trainer = _Instrumentation(points, images), Trainer.run

    def attach_and_run(trainer: Trainer) -> dict[str, Any]:
        instrumentation.attach(trainer)
        return run_trainer(trainer)

    with contextlib.ExitStack() as stack:
        stack.enter_context(override_attribute(Trainer, "run", attach_and_run))
        run = run or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        result = cifar10.train(recipe, dict(map(parse_override, overrides)) | {"run.dir": run})
        history = cifar10.load(run).history
        (run / "references.json").write_text(json.dumps(instrumentation.references))
    seconds, references = instrumentation.seconds, instrumentation.references
    added = sum(sum(seconds[name]) for name in ("probe", "sampling", "references"))
    total = time.perf_counter() - start - added
    step_seconds = np.median(seconds["probe"]) + np.median(seconds["sampling"])
    cost = step_seconds * result["steps"]
    cost += sum(sum(seconds[name]) for name in ("logging", "train", "histograms"))
    click.echo(f"{recipe}: {result['steps']:,} steps in {total:.0f} s; cost {cost / total:.1%}")
    rows = np.array(list(references)) - 1
    for split in ("train", "test"):
        expected = np.array([values[split] for values in references.values()])
        for column in (f"{split}_accuracy", f"{split}_batch_accuracy"):
            errors = 100 * (history[column][rows] - expected)
            rms = np.sqrt(np.mean(errors**2))
            click.echo(f"{column}: {rms:.2f} points RMS, bias {errors.mean():+.2f}")


if __name__ == "__main__":
    main()
