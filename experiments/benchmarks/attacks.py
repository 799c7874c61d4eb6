"""APGD beside pyautoattack's, with the same weights, images and number of gradient steps."""

from collections.abc import Callable

import jax
import numpy as np
import pyautoattack
import torch
from jax.tree_util import Partial

from experiments.benchmarks import attacks_networks as networks
from experiments.benchmarks import device, workloads
from experiments.benchmarks.timing import Race, race, seconds
from experiments.benchmarks.workloads import CLASSES, EOT, EPS, Layers
from uqjax import attacks
from uqjax.types import Array, LogitsFn, Split

SIZE = 2048 if device.ON_GPU else 256


def run(
    width: int = 1024, size: int = SIZE, steps: int = 100, eot_steps: int = 20
) -> dict[str, Race]:
    """The times on an MLP, and with EOT on a VIB-shaped network."""
    print(device.describe())
    device.use_tf32(False)
    rng = np.random.default_rng(0)
    pool = rng.random((4 * size, 28, 28, 1), np.float32)
    layers = workloads.random_layers(rng, (784, width, width, CLASSES))
    ours, peer = Partial(workloads.mlp, layers), networks.torch_mlp(layers)
    data = workloads.surest(ours, pool, size)
    pair = contestants(ours, peer, data, steps, 1)
    ratios = {"apgd": race("apgd", *pair, flops=_flops(layers, size * steps))}

    weights = workloads.random_bottleneck(rng, width)
    ours = Partial(workloads.bottleneck, *weights)
    data = workloads.surest(ours, pool, size)
    pair = contestants(ours, quickest_bottleneck(*weights, data.x), data, eot_steps, EOT)
    flops = _flops(weights[0], size * eot_steps)
    return ratios | {"apgd_eot": race("apgd_eot", *pair, repeats=2, flops=flops)}


def _flops(layers: Layers, gradients: int) -> int:
    return 4 * gradients * sum(kernel.size for kernel, _ in layers)


def contestants(
    ours: LogitsFn, peer: torch.nn.Module, data: Split, steps: int, eot: int
) -> tuple[Callable[[], object], Callable[[], object]]:
    """The peer's attack and ours, after checking that the two networks agree."""
    key, (x, y) = jax.random.key(0), data
    logits, expected = ours(key, jax.device_put(x)), peer(networks.tensor(x)).cpu().numpy()
    np.testing.assert_allclose(expected, logits, atol=0.2 if eot > 1 else device.TOLERANCE)
    np.testing.assert_array_equal(expected.argmax(-1), y)

    theirs = pyautoattack.AutoAttack(peer, eps=EPS, seed=0, device=device.DEVICE).apgd
    theirs.n_iter, theirs.eot_iter = steps, eot
    attack = attacks.apgd(EPS, steps=steps, eot=eot, batch_size=len(y))
    return (
        lambda: theirs.perturb(networks.tensor(x), networks.tensor(y)).cpu(),
        lambda: attack(key, ours, x, y),
    )


def quickest_bottleneck(encoder: Layers, decoder: jax.Array, x: Array) -> torch.nn.Module:
    """The two ways to draw have one distribution, and the peer gets the one that suits it."""
    peers = [networks.TorchBottleneck(encoder, decoder, narrow) for narrow in (False, True)]
    return min(peers, key=lambda peer: min(_pass_time(peer, x) for _ in range(5)))


def _pass_time(network: torch.nn.Module, x: Array) -> float:
    images = networks.tensor(x).requires_grad_()
    return seconds(lambda: torch.autograd.grad(network(images)[:, 0].sum(), images)[0].cpu())
