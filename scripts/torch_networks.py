"""Three of the published networks in PyTorch, for torch_peer.py."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class _ResponseNorm(nn.Module):
    """By a product with a banded matrix, as `nn.LocalResponseNorm` is far slower."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        band = torch.ones(channels, channels).triu(-4).tril(4) * 0.001 / 9
        self.band = nn.Buffer(band)

    def forward(self, x: Tensor) -> Tensor:
        scale = torch.rsqrt(1 + F.linear((x * x).movedim(1, -1), self.band)).movedim(-1, 1)
        return x * (scale * torch.sqrt(scale))


def build_tutorial() -> nn.Sequential:
    pool, norm, relu = nn.MaxPool2d(3, 2, ceil_mode=True), _ResponseNorm(64), nn.ReLU(inplace=True)
    first, second = (nn.Conv2d(in_channels, 64, 5, padding="same") for in_channels in (3, 64))
    network = nn.Sequential(first, pool, relu, norm, second, relu, norm, pool, nn.Flatten())
    return network.extend(
        [nn.Linear(6 * 6 * 64, 384), relu, nn.Linear(384, 192), relu, nn.Linear(192, 10)]
    )


class _ConvNorm(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))


class _Block(nn.Module):
    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        self.first, self.second = _ConvNorm(width // stride, width, stride), _ConvNorm(width, width)

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(self.first(x).relu_())
        if y.shape != x.shape:
            x = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, x.shape[1] // 2, x.shape[1] // 2))
        return (x + y).relu_()


def build_resnet20() -> nn.Sequential:
    strides = {16: (1, 1, 1), 32: (2, 1, 1), 64: (2, 1, 1)}
    blocks = [_Block(width, stride) for width in strides for stride in strides[width]]
    head = [nn.AvgPool2d(8), nn.Flatten(), nn.Linear(64, 10)]
    return nn.Sequential(_ConvNorm(3, 16), nn.ReLU(inplace=True), *blocks, *head)


class Airbench(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.whiten = nn.Conv2d(3, 24, 2)
        self.whiten.weight.requires_grad = False
        widths = (24, 64, 64, 256, 256, 256, 256)
        self.convs, self.norms = nn.ModuleList(), nn.ModuleList()
        for in_channels, out_channels in zip(widths, widths[1:], strict=False):
            self.convs.append(
                conv := nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
            )
            self.norms.append(norm := nn.BatchNorm2d(out_channels, 1e-12, 0.4))
            nn.init.dirac_(conv.weight[:in_channels])
            norm.weight.requires_grad = False
        self.head = nn.Parameter(torch.empty(10, 256).uniform_(-(3**0.5), 3**0.5))

    def forward(self, x: Tensor) -> Tensor:
        x = F.gelu(self.whiten(x))
        for index, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            x = F.gelu(norm(conv(x) if index % 2 else F.max_pool2d(conv(x), 2)))
        return F.linear(F.max_pool2d(x, 3).flatten(1), self.head) / 256
