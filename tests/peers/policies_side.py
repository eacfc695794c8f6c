import sys

import numpy as np
import torch
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.autoaugment import _apply_op

inputs = dict(np.load("inputs.npz"))
images = torch.from_numpy(inputs.pop("images")).permute(0, 3, 1, 2)
outputs = {
    name: torch.stack(
        [
            _apply_op(image, name, float(magnitude), InterpolationMode.NEAREST, None)
            for image, magnitude in zip(images, magnitudes, strict=True)
        ]
    )
    for name, magnitudes in inputs.items()
}
torch.manual_seed(0)
for name in sys.argv[1:]:
    policy = getattr(v2, name)()
    outputs[name] = torch.stack([policy(images[0]) for _ in range(3000)])
np.savez("outputs.npz", **{name: x.permute(0, 2, 3, 1).numpy() for name, x in outputs.items()})
