"""The CNN of Penrod et al. beside channels-last PyTorch, on random images of MNIST's size.

Both sides start from NumPy arrays. On a GPU, the `_graphed` cases train the peer by CUDA graphs,
and the `_tf32` cases let it attack and predict at a lower precision than uqjax does.
"""

from collections.abc import Callable, Sequence

import jax
import numpy as np
import torch
from torch import nn

import uqjax
from experiments.benchmarks import device
from experiments.benchmarks.device import DEVICE, ON_GPU
from experiments.benchmarks.timing import Race, race
from experiments.benchmarks.workloads import CLASSES, FEATURES, ONE_EPOCH, random_images
from uqjax import attacks, methods, nets
from uqjax.types import Split, Variables

BATCH, MEMBERS = ONE_EPOCH.batch_size, 3
EPS, STEPS, STEP_SIZE = 0.1, 5, 0.03
# On a CPU small batches are the peer's quickest. On a GPU it gets uqjax's.
ATTACK_BATCH, PREDICT_BATCH = (256, 2048) if ON_GPU else (BATCH, BATCH)


def run(
    features: Sequence[int] = FEATURES, batches: int = 384 if ON_GPU else 12
) -> dict[str, Race]:
    """The times of training, an ensemble, PGD and prediction."""
    print(device.describe())
    size = batches * BATCH
    data = random_images(size)
    third, sixth = (Split(data.x[: size // n], data.y[: size // n]) for n in (MEMBERS, 6))

    blocks = enumerate(zip((1, *features), features, strict=False))
    forward = size * sum(18 * (28 >> i) ** 2 * a * b for i, (a, b) in blocks)
    passes = {"train": 3, "ensemble": 3, "attack": 2 * STEPS / 6, "predict": 1}

    def races(cases: dict[str, tuple[Callable, Callable]], suffix: str) -> dict[str, Race]:
        return {
            case + suffix: race(case + suffix, *pair, flops=passes[case] * forward)
            for case, pair in cases.items()
        }

    key, cnn = jax.random.key(0), nets.CNN(features)
    single = methods.deterministic(cnn, CLASSES, ONE_EPOCH)
    ensemble = methods.deep_ensemble(cnn, CLASSES, ONE_EPOCH, size=MEMBERS)

    def training(suffix: str, train: Callable[[Split], object]) -> dict[str, Race]:
        cases = {
            "train": (lambda: train(data), lambda: uqjax.fit(single, key, data)),
            "ensemble": (
                lambda: [train(third) for _ in range(MEMBERS)],
                lambda: uqjax.fit(ensemble, key, third),
            ),
        }
        return races(cases, suffix)

    device.use_tf32(True)
    ratios = training("", trainer(features, graph=False))
    if ON_GPU:
        ratios |= training("_graphed", trainer(features, graph=True))

    model = uqjax.fit(single, key, data)
    peer = _with_weights(_network(features), model)
    pgd = attacks.pgd(EPS, steps=STEPS, step_size=STEP_SIZE)
    uses = {
        "attack": (lambda: _pgd(peer, sixth), lambda: pgd(key, single.logits_fn(model), *sixth)),
        "predict": (
            lambda: _predict(peer, data.x),
            lambda: uqjax.predict(single, model, key, data.x),
        ),
    }
    for suffix in ("_tf32", "") if ON_GPU else ("",):
        device.use_tf32(bool(suffix))
        ratios |= races(uses, suffix)
    logits = uqjax.predict(single, model, key, data.x).logits[0]
    tolerance = device.TOLERANCE * np.abs(logits).max()
    np.testing.assert_allclose(logits, _predict(peer, data.x), atol=tolerance)
    return ratios


def _network(features: Sequence[int]) -> nn.Sequential:
    blocks = [
        nn.Sequential(
            nn.Conv2d(channels, filters, 3, padding=1, bias=False),
            nn.BatchNorm2d(filters),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(2),
        )
        for channels, filters in zip((1, *features), features, strict=False)
    ]
    head = nn.Linear(features[-1] * (28 >> len(features)) ** 2, CLASSES)
    return nn.Sequential(*blocks, nn.Flatten(), head).to(DEVICE, memory_format=torch.channels_last)


def _with_weights(network: nn.Sequential, model: Variables) -> nn.Sequential:
    """The peer, frozen, with our trained weights."""
    *blocks, _, head = network.eval().requires_grad_(False)
    params, stats = model["params"]["backbone"], model["batch_stats"]["backbone"]
    dense = model["params"]["head"]
    by_channel = dense["kernel"].reshape(-1, blocks[-1][0].out_channels, CLASSES).T
    pairs = [(head.weight, by_channel.reshape(CLASSES, -1)), (head.bias, dense["bias"])]
    for i, (conv, norm, *_) in enumerate(blocks):
        pairs += [
            (conv.weight, params[f"conv{i}"]["kernel"].transpose(3, 2, 0, 1)),
            (norm.weight, params[f"norm{i}"]["scale"]),
            (norm.bias, params[f"norm{i}"]["bias"]),
            (norm.running_mean, stats[f"norm{i}"]["mean"]),
            (norm.running_var, stats[f"norm{i}"]["var"]),
        ]
    for tensor, values in pairs:
        tensor.copy_(torch.tensor(values))
    return network


def _images(x: np.ndarray | jax.Array) -> torch.Tensor:
    return torch.as_tensor(x, device=DEVICE).permute(0, 3, 1, 2)


def _tensors(data: Split) -> tuple[torch.Tensor, torch.Tensor]:
    return _images(data.x), torch.as_tensor(data.y, device=DEVICE)


def trainer(features: Sequence[int], graph: bool) -> Callable[[Split], object]:
    """One epoch on the data that it is given. With `graph`, each step is one CUDA graph."""
    network = _network(features)
    optimizer = torch.optim.Adam(network.parameters(), fused=True, capturable=graph)

    def step(x: torch.Tensor, y: torch.Tensor) -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(x), y).backward()
        optimizer.step()

    x, y = _tensors(random_images(BATCH))
    run_step = device.graphed(step, x, y) if graph else step

    def train(data: Split) -> list[torch.Tensor]:
        x, y = _tensors(data)
        for rows in torch.randperm(len(y), device=DEVICE).split(BATCH):
            run_step(x[rows], y[rows])
        return [weight.detach().cpu() for weight in network.parameters()]

    return train


def _pgd(network: nn.Module, data: Split) -> np.ndarray:
    found = []
    batches = (tensor.split(ATTACK_BATCH) for tensor in _tensors(data))
    for clean, labels in zip(*batches, strict=True):
        low, high = (clean - EPS).clamp(min=0), (clean + EPS).clamp(max=1)
        x = (clean + torch.empty_like(clean).uniform_(-EPS, EPS)).clamp(low, high)
        for _ in range(STEPS):
            loss = nn.functional.cross_entropy(network(x.requires_grad_()), labels)
            (gradient,) = torch.autograd.grad(loss, x)
            x = (x.detach() + STEP_SIZE * gradient.sign()).clamp(low, high)
        found.append(x)
    return torch.cat(found).cpu().numpy()


def _predict(network: nn.Module, x: np.ndarray | jax.Array) -> np.ndarray:
    with torch.inference_mode():
        logits = [network(batch) for batch in _images(x).split(PREDICT_BATCH)]
        return torch.cat(logits).cpu().numpy()
