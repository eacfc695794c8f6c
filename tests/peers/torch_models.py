"""The baselines in PyTorch, with the published constants written out. Weights are keyed by path."""

import sys

import numpy as np
import torch
from torch.nn import functional as F

inputs = {k: torch.tensor(v, dtype=torch.float32) for k, v in np.load("inputs.npz").items()}
W = {k: v.requires_grad_(k != "whiten/kernel") for k, v in inputs.items() if "/" in k}


def conv(x, name, stride=1, padding=None):
    kernel = W[f"{name}/kernel"].permute(3, 2, 0, 1)
    padding = kernel.shape[2] // 2 if padding is None else padding
    return F.conv2d(x, kernel, W.get(f"{name}/bias"), stride, padding)


def dense(x, name):
    return F.linear(x, W[f"{name}/kernel"].T, W.get(f"{name}/bias"))


def norm(x, name, eps=1e-5):
    return F.batch_norm(x, None, None, W.get(f"{name}/gamma"), W[f"{name}/beta"], True, eps=eps)


def normalize(x, mean, std, max_pixel_value=1):
    return (x / max_pixel_value - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[
        :, None, None
    ]


def list_blocks(stages, count):
    for stage in range(1, stages + 1):
        for block in range(1, count + 1):
            yield f"stage{stage}_block{block}", 2 if block == 1 < stage else 1


def tutorial(x):
    def pool(x):
        return F.max_pool2d(x, 3, 2, ceil_mode=True)

    def lrn(x):
        return F.local_response_norm(x, 9, 0.001, 0.75, 1)

    std = x.std((1, 2, 3), correction=0, keepdim=True).clamp(min=1728**-0.5)
    x = (x - x.mean((1, 2, 3), keepdim=True)) / std
    x = pool(lrn(conv(lrn(pool(conv(x, "conv1").relu())), "conv2").relu()))
    x = dense(dense(x.permute(0, 2, 3, 1).flatten(1), "local3").relu(), "local4").relu()
    return dense(x, "logits")


def residual(x, stages, count, shortcut):
    x = norm(conv(x, "stem_conv"), "stem_norm").relu()
    for name, stride in list_blocks(stages, count):
        y = norm(conv(x, f"{name}_conv1", stride), f"{name}_norm1").relu()
        y = norm(conv(y, f"{name}_conv2"), f"{name}_norm2")
        x = (y + (shortcut(x, name) if stride == 2 else x)).relu()
    return dense(x.mean((2, 3)), "logits")


def resnet20(x):
    def shortcut(x, _):
        return F.pad(x[:, :, ::2, ::2], [0, 0, 0, 0, x.shape[1] // 2, x.shape[1] // 2])

    return residual(x - inputs["mean_image"].permute(2, 0, 1), 3, 3, shortcut)


def resnet18(x):
    x = normalize(x, (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010), 255)
    return residual(x, 4, 2, lambda x, n: norm(conv(x, f"{n}_shortcut", 2), f"{n}_shortcut_norm"))


def wide(x):
    x = conv(normalize(x, (125.3, 123.0, 113.9), (63.0, 62.1, 66.7)), "stem_conv")
    for name, stride in list_blocks(3, 2):
        active = norm(x, f"{name}_norm1").relu()
        y = conv(
            norm(conv(active, f"{name}_conv1", stride), f"{name}_norm2").relu(), f"{name}_conv2"
        )
        x = y + (x if x.shape == y.shape else conv(active, f"{name}_shortcut", stride))
    return dense(norm(x, "last_norm").relu().mean((2, 3)), "logits")


def resnet9(x):
    def unit(x, name):
        return norm(conv(x, f"{name}_conv"), f"{name}_norm").relu()

    x = unit(normalize(x, (125.31, 122.95, 113.87), (62.99, 62.09, 66.70)), "stem")
    x = F.max_pool2d(unit(x, "stage1"), 2)
    x = x + unit(unit(x, "stage1_branch1"), "stage1_branch2")
    x = F.max_pool2d(unit(F.max_pool2d(unit(x, "stage2"), 2), "stage3"), 2)
    x = x + unit(unit(x, "stage3_branch1"), "stage3_branch2")
    return dense(F.max_pool2d(x, 4).flatten(1), "logits") / 8


def airbench(x):
    x = normalize(x, (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616), 255)
    x = F.gelu(conv(x, "whiten", padding=0))
    for name in ("group1", "group2", "group3"):
        x = F.gelu(norm(F.max_pool2d(conv(x, f"{name}_1_conv"), 2), f"{name}_1_shift", 1e-12))
        x = F.gelu(norm(conv(x, f"{name}_2_conv"), f"{name}_2_shift", 1e-12))
    return dense(F.max_pool2d(x, 3).flatten(1), "scaled_head") / 256


def select_weights(*parts):
    return [weight for name, weight in W.items() if any(part in name for part in parts)]


def muon(kernel, velocity, learning_rate):
    velocity.mul_(0.6).add_(kernel.grad)
    x = (kernel.grad + 0.6 * velocity).flatten(0, 2).T
    x = x / (x.norm() + 1e-7)
    for _ in range(3):
        a = x @ x.T
        x = 3.4445 * x + (-4.7750 * a + 2.0315 * a @ a) @ x
    kernel.mul_(kernel.shape[3] ** 0.5 / kernel.norm()).sub_(
        learning_rate * x.T.reshape(kernel.shape)
    )


def create_airbench_sgd():
    learning_rates = {"whiten/bias": 0.053, "beta": 0.053, "head": 0.67}
    groups = [
        {"params": select_weights(n), "lr": r, "weight_decay": 0.004 / r}
        for n, r in learning_rates.items()
    ]
    return torch.optim.SGD(groups, momentum=0.85, nesterov=True)


recipe, parameters, SGD = sys.argv[1], list(W.values()), torch.optim.SGD
network, make_optimizer = {
    "tutorial": (tutorial, lambda: SGD(parameters, 0.01)),
    "resnet20": (resnet20, lambda: SGD(parameters, 0.01, 0.9, weight_decay=1e-4)),
    "resnet18": (resnet18, lambda: SGD(parameters, 0.01, 0.9, weight_decay=5e-4)),
    "wrn28-10": (wide, lambda: SGD(parameters, 0.01, 0.9, weight_decay=5e-4, nesterov=True)),
    "resnet9": (resnet9, lambda: torch.optim.AdamW(parameters, 1e-4, weight_decay=5e-4)),
    "airbench94": (airbench, create_airbench_sgd),
}[recipe]
optimizer, losses = make_optimizer(), []
if recipe == "airbench94":
    factors = [lambda t: max(0, 1 - t / 2), lambda t: 1 - t / 4, lambda t: 1 - t / 4]
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factors)
else:
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2])
velocities = [torch.zeros_like(kernel) for kernel in select_weights("_conv/")]
for step, (x, y) in enumerate(zip(inputs["x"], inputs["y"], strict=True)):
    logits = network(x.permute(0, 3, 1, 2))
    objective = F.cross_entropy(logits, y)
    if recipe == "tutorial":
        objective += sum(
            0.002 * w.square().sum() for w in select_weights("local3/kernel", "local4/kernel")
        )
    if recipe == "airbench94":  # as if summed over a batch of 2000
        objective = 2000 * F.cross_entropy(logits, y, label_smoothing=0.2)
    decayed = optimizer.param_groups if isinstance(optimizer, torch.optim.SGD) else []
    fixed = {id(w) for name, w in W.items() if "moving" in name}
    terms = ((g["weight_decay"], w) for g in decayed for w in g["params"] if id(w) not in fixed)
    penalty = sum(decay / 2 * w.square().sum() for decay, w in terms)
    losses.append((objective + penalty).item() / (2000 if recipe == "airbench94" else 1))
    for weight in parameters:
        weight.grad = None
    objective.backward()
    optimizer.step()
    schedule.step()
    if recipe == "airbench94":
        with torch.no_grad():
            for kernel, velocity in zip(select_weights("_conv/"), velocities, strict=True):
                muon(kernel, velocity, 0.24 * (1 - step / 4))
np.savez("outputs.npz", losses=losses, **{name: w.detach().numpy() for name, w in W.items()})
