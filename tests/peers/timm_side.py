import sys

import numpy as np
import timm
import torch
from torch.nn import functional as F

name = sys.argv[1]
size_options = {"img_size": 98} if name.startswith("vit") else {}
model = timm.create_model(name, pretrained=True, num_classes=0, **size_options).eval()
mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
pixels = torch.from_numpy(np.load("inputs.npz")["images"]).permute(0, 3, 1, 2) / 255
with torch.no_grad():
    upscaled = F.interpolate((pixels - mean) / std, 98, mode="bicubic", antialias=True)
    np.savez("outputs.npz", features=model(upscaled).numpy())
