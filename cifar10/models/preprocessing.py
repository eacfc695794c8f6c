"""A model's first layers: they map raw pixels to the size and scale used in training."""

import math

import numpy as np
from keras import KerasTensor, layers, ops

from cifar10.config.schema import DataConfig, ModelConfig
from cifar10.config.transforms import build_normalization, list_size_changes
from cifar10.errors import InputError
from data_utils import transforms
from data_utils.imageset import Statistics


def fit_to_training_size(x: KerasTensor, data: DataConfig) -> KerasTensor:
    """Replace each training crop with a center crop, and each resize with a Resizing layer."""
    for is_resize, (height, width) in list_size_changes(data.transforms, data.image_size):
        if is_resize:
            x = layers.Resizing(height, width, antialias=height < x.shape[1])(x)
        elif height <= x.shape[1] and width <= x.shape[2]:
            x = crop_center(x, height, width)
        else:
            raise InputError("data.transforms: a crop is larger than the image. Use Resize first.")
    return x


def crop_center(x: KerasTensor, height: int, width: int) -> KerasTensor:
    excess = (x.shape[1] - height, x.shape[2] - width)
    return layers.Cropping2D([(n // 2, n - n // 2) for n in excess])(x) if any(excess) else x


def normalize(
    x: KerasTensor, data: DataConfig, model: ModelConfig, statistics: Statistics
) -> KerasTensor:
    if normalizers := build_normalization(data.transforms):
        for transform in normalizers:
            x = _apply_as_layer(x, transform)
        return x
    if model.pixel_range:
        low, high = map(np.array, model.pixel_range)
        return layers.Rescaling(((high - low) / 255).tolist(), low.tolist())(x)
    if model.normalize == "channel":
        return _standardize(x, statistics.mean, np.maximum(statistics.std, 1))
    if model.normalize == "pixel":
        if x.shape[1:] != statistics.mean_image.shape:
            raise InputError("model.normalize=pixel needs transforms that keep the image's size.")
        mean = statistics.mean_image.tolist()
        variance = np.ones_like(mean).tolist()
        return layers.Normalization(axis=(1, 2, 3), mean=mean, variance=variance)(x)
    return x


def _apply_as_layer(x: KerasTensor, transform: transforms.Transform) -> KerasTensor:
    match transform:
        case transforms.Rescale(scale, shift):
            return layers.Rescaling(scale, shift)(x)
        case transforms.Normalize(mean, std):
            return _standardize(x, np.array(mean), np.array(std))
        case transforms.ToTensor():
            return layers.Rescaling(1 / 255)(x)
    centered = x - ops.mean(x, axis=(1, 2, 3), keepdims=True)
    variance = ops.mean(ops.square(centered), axis=(1, 2, 3), keepdims=True)
    return centered * ops.rsqrt(ops.maximum(variance, 1 / math.prod(x.shape[1:])))


def _standardize(x: KerasTensor, mean: np.ndarray, std: np.ndarray) -> KerasTensor:
    if not {mean.size, std.size} <= {1, 3}:
        raise InputError("data.transforms: Normalize needs one or three values for mean and std.")
    return layers.Rescaling((1 / std).tolist(), (-mean / std).tolist())(x)
