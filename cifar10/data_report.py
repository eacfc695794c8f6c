"""Statistics and sample images of a dataset, for `cifar10 data`."""

from typing import TYPE_CHECKING, Any

import numpy as np

import data_utils
from cifar10.terminal import format_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def collect_dataset_info(path: str | None, labels: str) -> dict[str, Any]:
    data = data_utils.load(path, labels=labels)
    statistics = data_utils.pixel_statistics(data.train)
    counts = {
        name: np.bincount(split["label"], minlength=len(data.class_names)).tolist()
        for name, split in data.splits().items()
    }
    return {
        "path": data.source,
        "format": data.format,
        "official": data.is_official,
        "fingerprint": data.fingerprint,
        "class_names": list(data.class_names),
        "counts": counts,
        "mean": statistics.mean.round(3).tolist(),
        "std": statistics.std.round(3).tolist(),
        "test_images_in_train": data.test_images_in_train(),
    }


def format_dataset_info(info: dict[str, Any]) -> str:
    counts, indices = info["counts"], info["test_images_in_train"]
    overlap = f"{len(indices):,}" + (f", starting at test rows {indices[:10]}" if indices else "")
    if "test" not in counts:
        overlap = "there is no labeled test set; training will hold out about 10%"
    header = [
        ["Path", info["path"]],
        ["Format", info["format"]],
        ["Official CIFAR-10", "yes" if info["official"] else "no"],
        ["Fingerprint", info["fingerprint"]],
        ["Train mean (RGB)", ", ".join(map(str, info["mean"]))],
        ["Train std (RGB)", ", ".join(map(str, info["std"]))],
        ["In both train and test", overlap],
    ]
    rows = zip(info["class_names"], *counts.values(), strict=True)
    totals = ["all", *map(sum, counts.values())]
    return f"{format_table(header)}\n\n{format_table([['class', *counts], *rows, totals])}"


def plot_samples(path: str | None, recipe: str, count: int, grayscale: bool) -> Figure:
    from cifar10.config.transforms import build_augmentation
    from cifar10.figures import truncate_text
    from cifar10.runs.directory import open_config
    from data_utils.plots import grid

    config = open_config(recipe)
    data = data_utils.load(path or config.data.path, config.data.image_size, config.data.labels)
    original = data.train.map(data_utils.OneHot(len(data.class_names)), "label")
    augmented = original.map(build_augmentation(config.data.transforms))
    before, after = (next(d.batches(count, seed=config.run.seed)) for d in (original, augmented))
    panels = {data.summary()["source"]: before["image"], f"after {recipe}": after["image"]}
    shown = {str(t): x @ [0.299, 0.587, 0.114] if grayscale else x for t, x in panels.items()}
    return grid(shown, [truncate_text(data.class_names[i]) for i in before["label"].argmax(axis=1)])
