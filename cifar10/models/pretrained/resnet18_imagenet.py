"""ResNet-18 (He et al. 2015), with timm's ImageNet weights (Wightman et al. 2021, recipe A1)."""

from keras import KerasTensor, layers

from cifar10.models.builtin.blocks import relu
from cifar10.models.pretrained import Backbone


def build_features(pixels: KerasTensor, backbone: Backbone, size: int | None = None) -> KerasTensor:
    """`size` is the image size that the network sees; unset, the data's, from 96 to 224."""

    def add_conv_norm(
        x: KerasTensor, conv: str, norm: str, width: int, kernel_size: int, stride: int
    ) -> KerasTensor:
        if stride > 1 and kernel_size > 1:  # PyTorch pads evenly, where "same" would not
            x = layers.ZeroPadding2D(kernel_size // 2)(x)
        padding, name = "same" if stride == 1 else "valid", conv.replace(".", "-")
        layer = layers.Conv2D(width, kernel_size, stride, padding, use_bias=False, name=name)
        x = backbone(layer, lambda w: [w[f"{conv}.weight"].transpose(2, 3, 1, 0)], x)
        layer = layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=f"{name}_norm")
        suffixes = ("weight", "bias", "running_mean", "running_var")
        return backbone(layer, lambda w: [w[f"{norm}.{suffix}"] for suffix in suffixes], x)

    full_size = size or min(max(pixels.shape[1], 96), 224)
    x = backbone.preprocess(pixels, round(backbone.scale * full_size))
    x = relu(add_conv_norm(x, "conv1", "bn1", 64, 7, 2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for stage, width in enumerate([64, 128, 256, 512], 1):
        for name, stride in {f"layer{stage}.0": min(stage, 2), f"layer{stage}.1": 1}.items():
            y = relu(add_conv_norm(x, f"{name}.conv1", f"{name}.bn1", width, 3, stride))
            y = add_conv_norm(y, f"{name}.conv2", f"{name}.bn2", width, 3, 1)
            if stride > 1:
                shortcut = f"{name}.downsample"
                x = add_conv_norm(x, f"{shortcut}.0", f"{shortcut}.1", width, 1, stride)
            x = relu(layers.Add()([x, y]))
    return layers.GlobalAveragePooling2D()(x)
