"""Images/s of typical custom models, against plain Keras at its faster precision.

python -m scripts.benchmark_models [MODEL:SIZE[:CLASSES] ...], with models from sample_models.py.
"""

import json
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np

import cifar10
from cifar10.runtime import hardware
from scripts.timing import measure_fit_throughput, read_step_seconds, time_command

_CASES = (
    *("plain:32:100", "plain:128", "subclassed:32", "separable:64", "transformer:32"),
    *("mobilenet:64", "efficientnet:32", "resnet50:32"),
)
_BATCH_SIZE = 128
_MODELS = Path(__file__).with_name("sample_models.py")


def _measure_predict_throughput(predict: Callable, images: np.ndarray) -> float:
    """Return the images/s of the second call, which excludes tracing."""
    return len(images) / timeit.repeat(lambda: predict(images), number=1, repeat=2)[1]


def _benchmark_cifar10(name: str, images: np.ndarray, class_count: int) -> tuple[float, float]:
    """Measure the full training loop, including logging, with the same optimizer as Keras."""
    settings = {
        "model.name": f"{_MODELS}:{name}",
        "optimizer.name": "adamw",
        "train.batch_size": _BATCH_SIZE,
        "train.group_size": _BATCH_SIZE // 2,
        "train.steps": 8,
        "log.test_batch_size": _BATCH_SIZE // 15,  # the ratio in a full-length run
        "train.resolutions": [],
    }
    pair = images, np.arange(len(images)) % class_count
    with tempfile.TemporaryDirectory() as run:
        cifar10.train("quick", settings | {"run.dir": run}, data=(pair, (pair[0] // 2, pair[1])))
        train_rate = _BATCH_SIZE / np.median(read_step_seconds(run))
        return train_rate, _measure_predict_throughput(cifar10.load(run).predict, images)


def _benchmark_keras(name: str, images: np.ndarray, class_count: int) -> tuple[float, float]:
    hardware.load_tensorflow()
    import keras

    from scripts import sample_models

    images, rates = images.astype(np.float32), []
    for policy in ("float32", "mixed_bfloat16")[: 1 + hardware.cpu_has_bfloat16()]:
        keras.config.set_dtype_policy(policy)
        model = getattr(sample_models, name)(images.shape[1:], class_count)
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        predict_rate = _measure_predict_throughput(
            lambda x, m=model: m.predict(x, _BATCH_SIZE, verbose=0), images
        )
        rates.append((measure_fit_throughput(model, images[:_BATCH_SIZE]), predict_rate))
    return tuple(np.max(rates, axis=0))


@click.command(help=__doc__)
@click.argument("cases", nargs=-1)
@click.option("--trainer", type=click.Choice(["cifar10", "keras"]), hidden=True)
def main(cases: tuple[str, ...], trainer: str | None) -> None:
    if trainer:  # a separate process, because each configures TensorFlow's threads differently
        name, size, class_count = (*cases[0].split(":"), "10")[:3]
        shape = (4 * _BATCH_SIZE, int(size), int(size), 3)
        images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        benchmark = _benchmark_cifar10 if trainer == "cifar10" else _benchmark_keras
        click.echo(json.dumps(benchmark(name, images, int(class_count))))
        return
    for case in cases or _CASES:
        command = (sys.executable, "-m", "scripts.benchmark_models", case)
        outputs = (
            time_command(*command, f"--trainer={name}").output for name in ("cifar10", "keras")
        )
        rates = zip(*(json.loads(output.splitlines()[-1]) for output in outputs), strict=True)
        fit, predict = (f"{a:,.0f} against {b:,.0f} ({a / b:.2f}×)" for a, b in rates)
        click.echo(f"{case}: training {fit}; predict {predict}")


if __name__ == "__main__":
    main()
