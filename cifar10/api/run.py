"""A run, for use from Python."""

import functools
import os
from pathlib import Path
from typing import Any

import numpy as np

from cifar10.api.training import parse_array_pairs
from cifar10.inference.evaluate import evaluate_run
from cifar10.inference.predict import predict_probabilities
from cifar10.runs.directory import RunDirectory
from cifar10.runs.history import read_metrics, render_curves
from cifar10.runtime import hardware
from data_utils import ImageSet
from data_utils.arrays import as_images, from_arrays, pixel_range


class Run:
    """A finished run, or one at its latest checkpoint. In Jupyter it shows as its curves."""

    def __init__(self, path: str | os.PathLike, trust_code: bool = False) -> None:
        self.path = Path(os.path.expanduser(path))
        self._directory = RunDirectory(self.path, trust_code)
        self.class_names = self._directory.read_metadata().class_names
        self.config = self._directory.read_config()

    def __repr__(self) -> str:
        return f"cifar10.load({str(self.path)!r})"

    def _repr_png_(self) -> bytes:
        return render_curves(self.path)

    @property
    def result(self) -> dict[str, Any] | None:
        """The content of result.json, once the run has finished."""
        return self._directory.read_result()

    @property
    def history(self) -> dict[str, np.ndarray]:
        """The columns of metrics.csv."""
        return read_metrics(self.path)

    @property
    def model(self) -> Any:
        """The Keras model from raw pixels to logits."""
        return self._trained.classifier.model

    @functools.cached_property
    def _trained(self) -> Any:
        hardware.load_tensorflow()
        from cifar10.inference.loading import load_trained_model

        return load_trained_model(self._directory, self.config)

    def evaluate(
        self, data: Any = None, y: Any = None, *, views: int | None = None
    ) -> dict[str, Any]:
        """What `evaluate --json` prints: on the run's test set, on a path, or on (x, y)."""
        overrides, images = [], None
        if isinstance(data, str | os.PathLike):
            overrides = [f"data.path={os.fspath(data)}"]
        elif isinstance(data, ImageSet):
            pairs = [(split["image"], split["label"]) for split in data.splits().values()]
            images = from_arrays(pairs, self.config.data.image_size, names=data.class_names)
        elif data is not None:
            x, y = parse_array_pairs(data if y is None else (data, y))[-1]
            names = self.class_names if y.dtype.kind in "UO" else None
            size, scale = self.config.data.image_size, self._get_pixel_range(x)
            images = from_arrays([(x, y)], size, scale, names, sparse=True)
        return evaluate_run(
            self._directory, overrides, views, data=images, trained=lambda: self._trained
        )

    def predict(self, images: Any, *, views: int = 1) -> np.ndarray:
        """Probabilities, [images, classes], for an array, or for paths of files and directories."""
        if isinstance(images, str | os.PathLike):
            images = [images]
        size = self.config.data.image_size
        if len(images) and isinstance(images[0], str | os.PathLike):
            predictions = predict_probabilities(
                map(os.fspath, images), self._directory, lambda: self._trained, views
            )
            return np.array([probabilities for _, probabilities in predictions])
        if isinstance(images, list | tuple) and len({np.shape(image) for image in images}) > 1:
            return np.concatenate([self.predict([image], views=views) for image in images])
        array = np.asarray(images)
        is_color = array.ndim == 3 and array.shape[2] <= 4
        if is_color or list(array.shape) in (self.config.model.input_shape, [size, size]):
            array = array[None]  # a single image
        pixels = as_images(array, size, self._get_pixel_range(array))
        return self._trained.predict_probabilities(pixels, views)

    def _get_pixel_range(self, x: np.ndarray) -> Any:
        """Floats are taken to be on the scale that the training arrays were on."""
        stored = self.config.model.pixel_range
        return stored if stored and stored != [0, 255] and x.dtype.kind == "f" else pixel_range([x])
