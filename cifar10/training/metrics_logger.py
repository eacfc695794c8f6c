"""Reports each step and each evaluation: to the run's files, and to the terminal."""

import math
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from cifar10.config.schema import LogConfig
from cifar10.inference.full_evaluation import EvaluationResult
from cifar10.intervals import MIN_IMAGES_WITHOUT_INTERVAL, Z_95, format_accuracy
from cifar10.metrics import SPLIT_METRICS
from cifar10.runs.checkpoints import StepRecord
from cifar10.runs.metrics_writer import MetricsWriter
from cifar10.terminal import ProgressBar, print_message
from cifar10.training.evaluator import Evaluator
from cifar10.training.executors import StepResult
from cifar10.training.lr_scheduler import LearningRateScheduler
from cifar10.training.metric_estimator import Estimate, MetricEstimator

_LOG_PREFIXES = {"train": "", "validation": "val_", "test": "test_"}  # as Keras names its logs


class MetricsLogger:
    def __init__(
        self,
        config: LogConfig,
        run_dir: Path,
        evaluator: Evaluator,
        scheduler: LearningRateScheduler,
        checkpoint_arrays: Mapping[str, np.ndarray],
        start_time: float,
    ) -> None:
        self._config, self._run_dir, self.scheduler = config, run_dir, scheduler
        self._evaluator, self._counters, self._estimators = evaluator, evaluator.state.counters, {}
        for name, split in ({"train": evaluator.splits.train} | evaluator.splits.held_out).items():
            prefix, items = f"metrics/{name}/", checkpoint_arrays.items()
            arrays = {key.removeprefix(prefix): x for key, x in items if key.startswith(prefix)}
            self._estimators[name] = MetricEstimator(len(split), arrays)
        self._writer = MetricsWriter(run_dir, list(self._estimators), self._counters)
        self.progress_bar = ProgressBar(self._counters.step, scheduler.length.total_steps)
        self._run_start_time = start_time - self._counters.seconds
        self._step_start_time = time.monotonic()
        self._is_profiling = False

    def get_seconds(self) -> float:
        """The time spent on the run so far, over all the processes that worked on it."""
        return time.monotonic() - self._run_start_time

    def reset_step_timer(self) -> None:
        self._step_start_time = time.monotonic()

    def log_step(self, result: StepResult) -> None:
        step, (steps_per_epoch, total_steps) = self._counters.step, self.scheduler.length
        speed = len(result.uncertainty) / max(time.monotonic() - self._step_start_time, 1e-6)
        self.reset_step_timer()
        estimates = {split: self._estimate_metrics(split, result) for split in self._estimators}
        record = self._create_record(result, estimates)
        record.scalars["train"]["images_per_second"] = speed
        self._writer.add_step(record)
        train, test = estimates["train"], estimates["test"]
        accuracies = (
            format_accuracy(x.metrics["accuracy"], x.image_count, 0) for x in (train, test)
        )
        self.progress_bar.advance(
            step, "train {}, test {}, {:,.0f} images/s".format(*accuracies, speed)
        )
        if step % steps_per_epoch == 0 or step == total_steps:
            epochs = f"{record.row['epoch']:.0f}/{-(-total_steps // steps_per_epoch)}"
            print_message(
                f"epoch {epochs}: train {_format_estimate(train)}; test {_format_estimate(test)}"
            )

    def _estimate_metrics(self, split: str, result: StepResult) -> Estimate:
        step, estimator, batch = self._counters.step, self._estimators[split], result.metrics[split]
        estimate = estimator.update(step, len(batch.labels), batch.loss, batch.accuracy)
        if self._evaluator.additional_names:
            compute_metrics = self._evaluator.compute_additional_metrics
            estimate.metrics.update(
                estimator.pool_metrics(step, batch.logits, batch.labels, compute_metrics)
            )
        return estimate

    def _create_record(self, result: StepResult, estimates: Mapping[str, Estimate]) -> StepRecord:
        step, scheduler = self._counters.step, self.scheduler
        epoch = (step - 1) // scheduler.length.steps_per_epoch + 1
        row = {"step": step, "epoch": epoch, "lr": scheduler.get_learning_rate(step - 1)}
        scalars, details = {}, dict[str, float]()
        for split, (metrics, errors, _) in estimates.items():
            batch = result.metrics[split]
            raw = {"batch_loss": float(batch.loss), "batch_accuracy": float(batch.accuracy)}
            scalars[split] = metrics | raw
            row |= {f"{split}_{name}": value for name, value in metrics.items()}
            columns = raw | {f"{name}_stderr": error for name, error in errors.items()}
            columns |= {f"full_{name}": math.nan for name in (*metrics, *SPLIT_METRICS)}
            details |= {f"{split}_{name}": value for name, value in columns.items()}
        row |= {"objective": float(result.objective), "gradient_norm": float(result.gradient_norm)}
        scalars["train"] |= {"objective": row["objective"], "lr": row["lr"]}
        scalars["train"]["optimizer/gradient_norm"] = row["gradient_norm"]
        rates = scheduler.get_labeled_rates(step - 1).items()
        scalars["train"] |= {f"lr/{label}": rate for label, rate in rates}
        return StepRecord(row=row | details, scalars=scalars)

    def get_callback_logs(self) -> dict[str, float]:
        """The latest step's metrics, under the names that Keras's callbacks expect."""
        row = self._counters.pending_record.row if self._counters.pending_record else {}
        keys = {"objective": "objective", "learning_rate": "lr", "gradient_norm": "gradient_norm"}
        for name in self._evaluator.metric_names:
            keys |= {prefix + name: f"{split}_{name}" for split, prefix in _LOG_PREFIXES.items()}
        return {key: row[column] for key, column in keys.items() if column in row}

    def log_evaluations(self, evaluations: Mapping[str, EvaluationResult], is_final: bool) -> None:
        """The final one replaces a held-out split's last estimate, so the curve ends at it."""
        for split, result in evaluations.items():
            values = {f"full_{name}": value for name, value in result.metrics.items()}
            if is_final and split != "train":
                values |= {name: result.metrics[name] for name in self._evaluator.metric_names}
                self._writer.amend_row(
                    {f"{split}_{name}_stderr": 0 for name in ("loss", "accuracy")}
                )
            self._writer.amend_step(split, values)
        self._writer.write_pending()
        self._writer.add_histograms(self._evaluator.read_trainable_weights())
        metric = self._evaluator.primary_metric
        parts = (
            f"{split} {format_accuracy(result.metrics[metric], len(result.predictions))}"
            for split, result in evaluations.items()
        )
        label = metric.replace("_", " ")
        print_message(f"step {self._counters.step}, full evaluation: {label} {', '.join(parts)}")

    def flush(self) -> None:
        """Sync the files, and note in the counters what a checkpoint must remember of them."""
        self._counters.seconds = self.get_seconds()
        self._counters.event_file_sizes = self._writer.sync()

    def get_checkpoint_arrays(self) -> dict[str, np.ndarray]:
        estimators = self._estimators.items()
        return {f"metrics/{split}/{n}": x for split, e in estimators for n, x in e.arrays.items()}

    def profiler_is_due(self, step: int) -> bool:
        """Whether the profiler starts or stops once `step` updates are complete."""
        first, last = self._config.profile_steps or (0, 0)
        return (first <= step + 1 <= last) != self._is_profiling

    def update_profiler(self, step: int) -> None:
        if self.profiler_is_due(step):
            self._toggle_profiler()

    def _toggle_profiler(self) -> None:
        if self._is_profiling:
            tf.profiler.experimental.stop()
        else:
            tf.profiler.experimental.start(str(self._run_dir / "train"))
        self._is_profiling = not self._is_profiling

    def close(self) -> None:
        if self._is_profiling:
            self._toggle_profiler()
        self.progress_bar.close()
        self._writer.close()


def _format_estimate(estimate: Estimate) -> str:
    metrics, errors, count = estimate
    has_margin = count < MIN_IMAGES_WITHOUT_INTERVAL and errors["loss"] > 0
    margin = f" ± {Z_95 * errors['loss']:.2f}" if has_margin else ""
    accuracy = format_accuracy(metrics["accuracy"], count, decimals=1)
    return f"loss {metrics['loss']:.3f}{margin}, accuracy {accuracy}"
