"""Image transforms. Each takes an image or a batch, and draws separately for each image."""

from data_utils.transforms.base import Compose, Context, Lambda, Transform
from data_utils.transforms.colour import ColorJitter, RandomBrightness, RandomContrast
from data_utils.transforms.geometry import (
    AlternatingFlip,
    CenterCrop,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
)
from data_utils.transforms.mixing import CutMix, Cutout, Mixup
from data_utils.transforms.policies import RandAugment, RandomRotation, TrivialAugmentWide
from data_utils.transforms.values import (
    HWC2CHW,
    Normalize,
    PerImageStandardization,
    Rescale,
    ToPILImage,
    ToTensor,
)

__all__ = [
    "HWC2CHW",
    "AlternatingFlip",
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "Context",
    "CutMix",
    "Cutout",
    "Lambda",
    "Mixup",
    "Normalize",
    "PerImageStandardization",
    "RandAugment",
    "RandomBrightness",
    "RandomContrast",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "Rescale",
    "Resize",
    "ToPILImage",
    "ToTensor",
    "Transform",
    "TrivialAugmentWide",
]
