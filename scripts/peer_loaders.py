"""Other frameworks' images/s, for benchmark_data.py. It runs in each framework's interpreter.

python peer_loaders.py torchvision|mindspore|tf.data

It reads images.npy, or the same images as batch files in bin/, from the working directory.
"""

import json
import sys
import timeit
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np


def measure_throughput(function: Callable[[], object], count: int) -> float:
    return count / min(timeit.repeat(function, number=1, repeat=3))


def measure_epoch_throughput(batches: Callable[[], Iterable], count: int) -> float:
    return measure_throughput(lambda: sum(1 for _ in batches()), count)


def map_images(transform: Callable, images: Iterable) -> list:
    return list(map(transform, images))


def benchmark_torchvision(images: np.ndarray) -> dict[str, float]:
    import torch
    from PIL import Image
    from torchvision.transforms import v2
    from torchvision.transforms.functional import to_tensor

    tensors = torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()
    augment = v2.Compose([v2.RandomCrop(32, 4), v2.RandomHorizontalFlip()])

    class ImageDataset(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return len(tensors)

        def __getitem__(self, index: int) -> Any:
            return augment(tensors[index]), 0

    loader = torch.utils.data.DataLoader(
        ImageDataset(),
        128,
        True,
        num_workers=2,
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    rates = {"loader": measure_epoch_throughput(lambda: loader, len(images))}
    batch = tensors[:128]
    floats, labels = batch / 255, torch.arange(128) % 10
    pil_images = list(map(Image.fromarray, images[:128]))
    # Random transforms sample once per call, so apply them per image, to the faster input type.
    for name, transform in {
        "RandomCrop": v2.RandomCrop(32, 4),
        "RandomResizedCrop": v2.RandomResizedCrop(32),
        "RandomHorizontalFlip": v2.RandomHorizontalFlip(),
        "ColorJitter": v2.ColorJitter(0.4, 0.4),
        "RandomRotation": v2.RandomRotation(15),
        "RandAugment": v2.RandAugment(),
        "TrivialAugmentWide": v2.TrivialAugmentWide(),
    }.items():
        rates[name] = max(
            measure_throughput(partial(map_images, transform, x), 128) for x in (batch, pil_images)
        )
    batch_transforms = {
        "Cutout": lambda: list(map(v2.RandomErasing(1), batch)),
        "ToPILImage": lambda: list(map(v2.ToPILImage(), batch)),
        "ToTensor": lambda: list(map(to_tensor, images[:128])),
        "Normalize": lambda: v2.Normalize([0.5] * 3, [0.25] * 3)(floats),
        "Resize": lambda: v2.Resize(24)(batch),
        "CenterCrop": lambda: v2.CenterCrop(24)(batch),
        "Mixup": lambda: v2.MixUp(num_classes=10)(floats, labels),
        "CutMix": lambda: v2.CutMix(num_classes=10)(batch, labels),
    }
    return rates | {
        name: measure_throughput(function, 128) for name, function in batch_transforms.items()
    }


def benchmark_mindspore(images: np.ndarray) -> dict[str, float]:
    from mindspore import dataset

    augment = [dataset.vision.RandomCrop(32, 4), dataset.vision.RandomHorizontalFlip()]
    source = dataset.Cifar10Dataset("bin", "train", shuffle=True)  # its reader in C++
    batches = source.map(augment, "image", num_parallel_workers=2).batch(128)
    iterator = batches.create_tuple_iterator(output_numpy=True)
    return {"loader": measure_epoch_throughput(lambda: iterator, len(images))}


def benchmark_tf_data(images: np.ndarray) -> dict[str, float]:
    import tensorflow as tf

    def augment(image: tf.Tensor) -> tf.Tensor:
        padded = tf.pad(image, [[4, 4], [4, 4], [0, 0]])
        return tf.image.random_flip_left_right(tf.image.random_crop(padded, (32, 32, 3)))

    shuffled = tf.data.Dataset.from_tensor_slices(images).shuffle(len(images))
    batches = shuffled.map(augment, tf.data.AUTOTUNE).batch(128).prefetch(tf.data.AUTOTUNE)
    return {"loader": measure_epoch_throughput(lambda: batches, len(images))}


if __name__ == "__main__":
    measure = {
        "torchvision": benchmark_torchvision,
        "mindspore": benchmark_mindspore,
        "tf.data": benchmark_tf_data,
    }[sys.argv[1]]
    print(json.dumps(measure(np.load("images.npy"))))
