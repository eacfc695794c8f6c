"""CIFAR-10 and sets like it, in NumPy and Pillow: formats, batches, transforms and pictures."""

from data_utils.dataset import Dataset
from data_utils.errors import DataError
from data_utils.formats import save
from data_utils.holdout import hold_out
from data_utils.imageset import CIFAR10_CLASSES, ImageSet, pixel_statistics
from data_utils.loader import Loader, OneHot
from data_utils.reading import load, load_CIFAR10
from data_utils.text import Lookup, Tokenizer, Vocab

__all__ = [
    "CIFAR10_CLASSES",
    "DataError",
    "Dataset",
    "ImageSet",
    "Loader",
    "Lookup",
    "OneHot",
    "Tokenizer",
    "Vocab",
    "hold_out",
    "load",
    "load_CIFAR10",
    "pixel_statistics",
    "save",
]
