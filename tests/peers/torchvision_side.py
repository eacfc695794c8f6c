import numpy as np
from PIL import Image
from torchvision import transforms as T
from torchvision.transforms import functional as F

inputs = np.load("inputs.npz")
images = [Image.fromarray(image) for image in inputs["images"]]
transforms = {
    "normalized": T.Compose([T.ToTensor(), T.Normalize((0.5, 0.4, 0.3), (0.2, 0.25, 0.3))]),
    "round_trip": T.Compose([T.ToTensor(), T.ToPILImage()]),
    "smaller": T.Resize(20),
    "larger": T.Resize((48, 40)),
    "centre": T.CenterCrop(24),
    "flipped": T.RandomHorizontalFlip(1),
    "black": T.RandomCrop(40, 4),
    "reflected": T.RandomCrop(40, 4, padding_mode="reflect"),
}
outputs = {name: list(map(transform, images)) for name, transform in transforms.items()}
outputs["resized_crop"] = [
    F.resized_crop(image, *box, [24, 24])
    for image, box in zip(images, inputs["boxes"].tolist(), strict=True)
]
outputs["jitter"] = [
    F.adjust_contrast(F.adjust_brightness(image, brightness), contrast)
    for image, (brightness, contrast) in zip(images, inputs["factors"].tolist(), strict=True)
]
sample_box = T.RandomResizedCrop.get_params
outputs["boxes"] = [sample_box(images[0], (0.08, 1), (3 / 4, 4 / 3)) for _ in range(20_000)]
np.savez("outputs.npz", **{name: list(map(np.asarray, items)) for name, items in outputs.items()})
