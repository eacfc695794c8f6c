"""The data loading benchmarks of docs/performance.md: python -m scripts.benchmark_data

Set TORCH_PYTHON and MINDSPORE_PYTHON to interpreters that have those frameworks.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

import data_utils
from data_utils import transforms as T
from scripts.peer_loaders import measure_epoch_throughput, measure_throughput


def _benchmark_peers(data: data_utils.ImageSet, temporary_dir: Path) -> dict[str, dict[str, float]]:
    np.save(temporary_dir / "images.npy", data.train["image"])
    data_utils.save(data, temporary_dir / "bin", "cifar-binary")
    script = Path(__file__).with_name("peer_loaders.py")
    interpreters = {
        "torchvision": os.environ.get("TORCH_PYTHON"),
        "mindspore": os.environ.get("MINDSPORE_PYTHON"),
        "tf.data": sys.executable,
    }
    return {
        name: json.loads(subprocess.check_output([python, script, name], cwd=temporary_dir))
        for name, python in interpreters.items()
        if python
    }


def _benchmark_data_utils(images: np.ndarray) -> dict[str, float]:
    augment = T.Compose([T.RandomCrop(32, 4), T.RandomHorizontalFlip()])
    data = data_utils.Dataset(image=images, label=np.zeros(len(images), int)).map(augment)
    rates = {"loader": measure_epoch_throughput(lambda: data.batches(128), len(images))}
    batch, labels = images[:128], np.eye(10, dtype=np.float32)[np.arange(128) % 10]
    for transform in [
        *(T.RandomCrop(32, 4), T.RandomResizedCrop(32), T.RandomHorizontalFlip(), T.Cutout(8)),
        *(T.ColorJitter(0.4, 0.4), T.ToPILImage(), T.ToTensor(), T.Resize(24), T.CenterCrop(24)),
        *(T.Normalize((0.5, 0.5, 0.5), (0.25, 0.25, 0.25)), T.Mixup(), T.CutMix()),
        *(T.RandomRotation(15), T.RandAugment(), T.TrivialAugmentWide()),
    ]:
        source = T.ToTensor()(batch) if isinstance(transform, T.Normalize) else batch
        rates[type(transform).__name__] = measure_throughput(
            functools.partial(transform, source, labels), 128
        )
    return rates


def main() -> None:
    seconds = timeit.repeat(data_utils.load, number=1, repeat=3)
    data = data_utils.load()
    print(f"load {data.format}: {seconds[0]:.2f} s at first, {min(seconds):.2f} s at best")
    with tempfile.TemporaryDirectory() as temporary_dir:
        images = data.train["image"]
        peers = _benchmark_peers(data, Path(temporary_dir))
        for name, throughput in _benchmark_data_utils(images).items():
            peer_rates = {peer: rates[name] for peer, rates in peers.items() if name in rates}
            ratios = (
                f"{peer} {speed:,.0f} ({throughput / speed:.1f}×)"
                for peer, speed in peer_rates.items()
            )
            print(f"{name}: {throughput:,.0f} images/s", *ratios, sep="; ")
        os.environ["CIFAR10_CACHE"] = temporary_dir
        data_utils.save(data, image_dir := Path(temporary_dir, "folders"), "folders")
        first, second = timeit.repeat(lambda: data_utils.load(image_dir), number=1, repeat=2)
        print(f"load 60,000 PNG files: {first:.1f} s at first, {second:.2f} s the second time")


if __name__ == "__main__":
    main()
