"""One call of `train`. Bad input is rejected here, before TensorFlow's slow import."""

import contextlib
import errno
import json
import time
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cifar10.config import Config
from cifar10.errors import InputError, TrainingFailed
from cifar10.runs.directory import RunDirectory
from cifar10.runtime import hardware
from cifar10.runtime.cluster import Cluster, connect_cluster
from cifar10.terminal import format_command, print_message
from cifar10.training.prepare import RunPlan, prepare_run
from data_utils import pixel_statistics
from data_utils.holdout import content_ids

# TensorBoard sorts its charts by name, unless the URL pins some above the rest.
_PINNED_CARDS = json.dumps(
    [{"plugin": "scalars", "tag": tag} for tag in ("loss", "accuracy")], separators=(",", ":")
)
TENSORBOARD_QUERY = f"?pinnedCards={urllib.parse.quote(_PINNED_CARDS)}"


def run_training(
    config: Config,
    on_start: Callable[[list[str]], None] | None = None,
    model_object: Any = None,
    callbacks: Sequence[Any] | None = None,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Train or resume `config` to its end. `on_start` gets TensorBoard's flags."""
    start_time = time.monotonic()
    hardware.tune_heap()
    cluster, directory = connect_cluster(config), RunDirectory(config.run_dir, trust_code)
    with contextlib.ExitStack() as stack:
        with cluster.share_errors():
            plan = prepare_run(config, directory, cluster, model_object)
            result = cluster.broadcast(lambda: _claim_directory(plan, stack))
            _check_workers_agree(plan, cluster)
            may_resume = cluster.is_chief and not result
            checkpoint = directory.read_resume_checkpoint() if may_resume else None
        # TensorBoard downsamples a curve to 1,000 points unless it is told to keep more.
        samples = f"scalars={max(1000, plan.metadata.total_steps)}"
        flags = ["--logdir", str(directory.path), "--samples_per_plugin", samples]
        if result:
            print_message(f"{directory.path} has already finished.")
        elif cluster.is_chief:
            _print_plan(plan, flags)
        if on_start:
            on_start(flags)
        if not result:
            with ThreadPoolExecutor(1) as pool:  # busy while TensorFlow is imported
                ids, train = pool.submit(content_ids, plan.splits.train), plan.splits.train
                statistics = pool.submit(
                    lambda: checkpoint.statistics if checkpoint else pixel_statistics(train)
                )
                hardware.load_tensorflow()
            from cifar10.training.factory import Launch, train_plan

            launch = Launch(
                cluster, checkpoint, statistics.result(), ids.result(), callbacks, start_time
            )
            with _explain_write_errors(directory):
                result = train_plan(plan, launch)
    return result | {"run_dir": str(directory.path)}


def _claim_directory(plan: RunPlan, stack: contextlib.ExitStack) -> dict[str, Any] | None:
    """Returns the result if the run has finished. Otherwise `stack` holds the directory's lock."""
    if result := plan.directory.read_finished_result(plan.metadata):
        return result
    stack.enter_context(plan.directory.lock())
    return plan.directory.read_finished_result(plan.metadata)  # another process may have finished


def _check_workers_agree(plan: RunPlan, cluster: Cluster) -> None:
    identity = ascii((plan.metadata.settings, plan.metadata.fingerprint))
    if cluster.broadcast(lambda: identity) != identity:
        raise InputError("The workers have different settings or data. Give all the same command.")


@contextlib.contextmanager
def _explain_write_errors(directory: RunDirectory) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Fix that"
        raise TrainingFailed(
            f"Cannot write to {directory.path}: {error.strerror or error}. Earlier checkpoints "
            f"are untouched. {hint}, then run the same command to resume."
        ) from error


def _print_plan(plan: RunPlan, tensorboard_flags: list[str]) -> None:
    data, train, held_out, excluded_count = plan.splits
    sizes = ", ".join(f"{len(x):,} {name}" for name, x in ({"train": train} | held_out).items())
    print_message(f"Data: {data.source} ({sizes} images, {len(data.class_names)} classes)")
    if data.test_is_held_out:
        print_message("It has no labeled test set, so about a tenth is held out as one.")
    if excluded_count:
        print_message(f"Excluded {excluded_count:,} test images that are training images too.")
    print_message(f"Run directory: {plan.directory.path}")
    print_message(f"Curves: {format_command('tensorboard', *tensorboard_flags)}")
    print_message(f"  then open http://localhost:6006/{TENSORBOARD_QUERY}")
