"""Demo data: ten shapes, turned, moved and coloured at random, over clutter and noise."""

import numpy as np

from data_utils.dataset import Dataset
from data_utils.images import conform
from data_utils.imageset import ImageSet

# Each shape is positive inside. Plain arithmetic only, so that every machine gets the same bytes.
_SHAPES = {
    "disc": lambda x, y: 0.9 - _radius(x, y),
    "ring": lambda x, y: 0.2 - abs(_radius(x, y) - 0.8),
    "square": lambda x, y: 0.8 - np.maximum(abs(x), abs(y)),
    "frame": lambda x, y: 0.2 - abs(np.maximum(abs(x), abs(y)) - 0.7),
    "triangle": lambda x, y: np.minimum(0.6 - y, (1 + y) / 2 - abs(x) * 0.85),
    "cross": lambda x, y: np.minimum(0.25 - np.minimum(abs(x), abs(y)), 1 - _radius(x, y)),
    "bar": lambda x, y: np.minimum(0.3 - abs(y), 1 - abs(x)),
    "rails": lambda x, y: np.minimum(0.2 - abs(abs(y) - 0.5), 1 - abs(x)),
    "dots": lambda x, y: 0.35 - _radius(abs(x) - 0.55, abs(y) - 0.55),
    "crescent": lambda x, y: np.minimum(1 - _radius(x, y), _radius(x, y - 0.5) - 0.85),
}


def demo_data(size: int = 32) -> ImageSet:
    """3,000 training and 500 test images, the same every time."""
    rng = np.random.RandomState(0)
    train, test = _draw(3000, size, rng), _draw(500, size, rng)
    return ImageSet(train, test, tuple(_SHAPES), format="demo", source="demo data")


def _radius(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.sqrt(x * x + y * y)


def _draw(count: int, size: int, rng: np.random.RandomState) -> Dataset:
    def uniform(low: float, high: float, *shape: int) -> np.ndarray:
        return (low + (high - low) * rng.random_sample((count, *shape))).astype(np.float32)

    labels = rng.permutation(count) % len(_SHAPES)
    down, across = np.mgrid[:32, :32].astype(np.float32) - 15.5
    down, across = down - uniform(-4, 4, 1, 1), across - uniform(-4, 4, 1, 1)
    cosine, sine, extent = uniform(0.1, 1, 1, 1), uniform(-0.6, 0.6, 1, 1), uniform(7, 12, 1, 1)
    scale = extent * _radius(cosine, sine)
    x, y = (cosine * across + sine * down) / scale, (cosine * down - sine * across) / scale
    inside = np.empty_like(x)
    for label, shape in enumerate(_SHAPES.values()):
        inside[labels == label] = shape(x[labels == label], y[labels == label])

    ink = uniform(25, 80, 1, 1, 3) * np.sign(uniform(-1, 1, 1, 1, 3))
    pixels = (inside * extent + 0.5).clip(0, 1)[..., None] * ink
    clutter = uniform(90, 165, 1, 1, 3) + uniform(-25, 25, 4, 4, 3)
    pixels += clutter.repeat(8, axis=1).repeat(8, axis=2)
    pixels += np.frombuffer(rng.bytes(pixels.size), np.int8).reshape(pixels.shape) // 4
    return Dataset(image=conform(pixels.clip(0, 255).astype(np.uint8), size), label=labels)
