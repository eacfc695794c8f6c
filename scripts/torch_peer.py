"""The speed baseline: optimized PyTorch implementations of the same workloads.

It needs the `peer` extra. Each command prints one line of JSON.
"""

import json
import math
import statistics
import time
from collections.abc import Callable

import click
import torch
from torch import Tensor, nn
from torch.nn import functional as F

import data_utils
from cifar10.runtime import hardware
from scripts import torch_networks

_NETWORKS = {
    "tutorial": (torch_networks.build_tutorial, 24),
    "resnet20": (torch_networks.build_resnet20, 32),
    "airbench94": (torch_networks.Airbench, 32),
}
_PRECISION = torch.bfloat16 if hardware.cpu_has_bfloat16() else torch.float32
_COMPILE_OPTION = click.option("--compile", "use_compile", is_flag=True, help="Use torch.compile.")


def _optimize_model(model: nn.Module, use_compile: bool) -> Callable[[Tensor], Tensor]:
    layout = torch.channels_last
    model.to(memory_format=layout)
    if use_compile:
        model.compile()

    @torch.autocast("cpu", enabled=torch.bfloat16 == _PRECISION)
    def forward(images: Tensor) -> Tensor:
        return model(images.to(memory_format=layout)).float()

    return forward


def _convert_split(split: data_utils.Dataset, mean: tuple, std: tuple) -> tuple[Tensor, Tensor]:
    images = (torch.tensor(split["image"]) / 255 - torch.tensor(mean)) / torch.tensor(std)
    return images.movedim(3, 1), torch.tensor(split["label"]).long()


def _flip_images(images: Tensor, mask: Tensor) -> Tensor:
    images[mask] = images[mask].flip(3)
    return images


def _compute_accuracy(logits: Tensor, labels: Tensor) -> float:
    return int((logits.argmax(1) == labels).sum()) / len(labels)


@click.group(help=__doc__)
def main() -> None:
    hardware.keep_freed_memory()
    torch.manual_seed(0)


@main.command()
@click.argument("network", type=click.Choice(list(_NETWORKS)))
@_COMPILE_OPTION
def steps(network: str, use_compile: bool) -> None:
    """Time bare SGD steps on one batch of 128, for five seconds."""
    build, image_size = _NETWORKS[network]
    forward = _optimize_model(model := build(), use_compile)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    images, labels = torch.randn(128, 3, image_size, image_size), torch.randint(10, [128])

    def time_step() -> float:
        started = time.perf_counter()
        F.cross_entropy(forward(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
        return time.perf_counter() - started

    warm_seconds = min(time_step() for _ in range(3))
    seconds = statistics.median(time_step() for _ in range(math.ceil(5 / warm_seconds)))
    click.echo(json.dumps({"images_per_second": 128 / seconds}))


@torch.no_grad()
def _apply_muon(kernel: Tensor, velocity: Tensor, learning_rate: float) -> None:
    update = kernel.grad + 0.6 * torch.add(kernel.grad, velocity, alpha=0.6, out=velocity)
    x = F.normalize(update.reshape(len(update), -1), dim=(0, 1)).to(_PRECISION)
    for _ in range(3):
        gram = x @ x.T
        x = torch.addmm(x, gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    kernel.div_(kernel.norm() / math.sqrt(len(kernel))).sub_(
        x.reshape(kernel.shape), alpha=learning_rate
    )


@main.command()
@_COMPILE_OPTION
@click.option("--epochs", default=8, help="The published recipe uses 8.")
def airbench94(use_compile: bool, epochs: int) -> None:
    """Train as in configs/airbench94.yaml, but without ghost BatchNorm."""
    (images, labels), (test_images, test_labels) = (
        _convert_split(split, (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616))
        for split in data_utils.load().splits().values()
    )
    model, total_steps = torch_networks.Airbench(), 25 * epochs
    patches = images[:5000].unfold(2, 2, 1).unfold(3, 2, 1).movedim(1, 3).reshape(-1, 12)
    eigenvalues, eigenvectors = torch.linalg.eigh(patches.T @ patches / len(patches))
    whitening = (eigenvectors * torch.rsqrt(eigenvalues + 5e-4)).T.reshape(-1, 3, 2, 2)
    model.whiten.weight.copy_(torch.cat([whitening, -whitening]))
    forward = _optimize_model(model, use_compile)

    norm_biases = [norm.bias for norm in model.norms]
    groups = [(0.053, [model.whiten.bias]), (0.053, norm_biases), (0.67, [model.head])]
    settings = [{"params": params, "lr": lr, "weight_decay": 0.004 / lr} for lr, params in groups]
    sgd = torch.optim.SGD(settings, momentum=0.85, nesterov=True)
    ends = (total_steps * 3 // 8, total_steps, total_steps)
    scheduler = torch.optim.lr_scheduler.LambdaLR(sgd, [lambda t, n=n: 1 - t / n for n in ends])
    velocities = {conv.weight: torch.zeros_like(conv.weight) for conv in model.convs}
    padded, flips = F.pad(images, (2, 2, 2, 2), "reflect"), torch.rand(len(images)) < 0.5
    crops = padded.unfold(2, 32, 1).unfold(3, 32, 1).movedim(1, 3)
    batches = torch.cat([torch.randperm(len(images)) for _ in range(epochs)]).view(total_steps, -1)
    for step, rows in enumerate(batches):
        model.whiten.bias.requires_grad = step < ends[0]
        flips[rows] ^= True
        batch = _flip_images(crops[rows, *torch.randint(5, (2, len(rows)))], flips[rows])
        (len(rows) * F.cross_entropy(forward(batch), labels[rows], label_smoothing=0.2)).backward()
        for kernel, velocity in velocities.items():
            _apply_muon(kernel, velocity, 0.24 * (1 - step / total_steps))
        sgd.step()
        scheduler.step()
        model.zero_grad()

    @torch.no_grad()
    def compute_logits(view: Tensor) -> Tensor:
        return torch.cat(list(map(forward, view.split(250))))

    model.eval()
    padded_test = F.pad(test_images, (1, 1, 1, 1), "reflect")
    base_logits = compute_logits(test_images)
    tta_logits = 2 * (base_logits + compute_logits(test_images.flip(3)))
    for shifted in (padded_test[:, :, :-2, :-2], padded_test[:, :, 2:, 2:]):
        tta_logits += compute_logits(shifted) + compute_logits(shifted.flip(3))
    outputs = {"test_accuracy": base_logits, "tta_accuracy": tta_logits}
    click.echo(json.dumps({name: _compute_accuracy(x, test_labels) for name, x in outputs.items()}))


@main.command()
@click.option("--images", "count", default=50_000, help="Train on the first N images.")
@click.option("--epochs", default=1)
def finetune(count: int, epochs: int) -> None:
    """Fine-tune DINOv2 small at 98 pixels with a standard timm recipe."""
    import timm.optim

    name, batch_size = "vit_small_patch14_dinov2.lvd142m", 64
    model = timm.create_model(name, pretrained=True, img_size=98, num_classes=10)
    model.head.weight.data.zero_()
    (images, labels), (test_images, test_labels) = (
        _convert_split(split, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
        for split in data_utils.load().splits().values()
    )
    optimized = _optimize_model(model, use_compile=False)

    def forward(batch: Tensor) -> Tensor:
        return optimized(F.interpolate(batch, (98, 98), mode="bicubic"))

    total_steps = epochs * count // batch_size
    adamw = timm.optim.create_optimizer_v2(model, "adamw", 1e-4, 0.05, layer_decay=0.8)
    for group in adamw.param_groups:
        group["lr"] *= group.get("lr_scale", 1)
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        adamw, lambda t: min(10 * (t + 1), (total_steps - t) / 0.9) / total_steps
    )
    order = torch.cat([torch.randperm(count) for _ in range(epochs)])
    for rows in order[: total_steps * batch_size].view(total_steps, -1):
        batch = _flip_images(images[rows], torch.rand(batch_size) < 0.5)
        F.cross_entropy(forward(batch), labels[rows], label_smoothing=0.1).backward()
        adamw.step()
        scheduler.step()
        adamw.zero_grad()
    model.eval()
    with torch.no_grad():
        outputs = torch.cat(list(map(forward, test_images.split(100))))
    click.echo(json.dumps({"test_accuracy": _compute_accuracy(outputs, test_labels)}))


if __name__ == "__main__":
    main()
