"""CRPS against scoringrules, and the UCI ensembles against PyTorch that is batched by hand.

`uci` trains 5 members on each of concrete's 20 splits: 3,000 Adam steps of 64 rows under beta-NLL,
each network with its own order of batches. Both sides must reach the same test RMSE.
"""

import math
from collections.abc import Sequence

import jax
import numpy as np
import scoringrules
import torch

import uqjax
from experiments.benchmarks.timing import Race, race, seconds
from uqjax import data, methods, nets
from uqjax.metrics import regression
from uqjax.training import folds
from uqjax.training.placement import member
from uqjax.types import Array, Dataset, Units

MEMBERS, WIDTH, BATCH, EPOCHS, STEPS, RATE, DECAY = 5, 50, 64, 30, 100, 1e-2, 1e-3


def run() -> dict[str, Race]:
    """Each case's times, after checking that the values agree."""
    return {"crps": _crps(), "uci": _uci()}


def _crps() -> Race:
    rng = np.random.default_rng(0)
    mean, scale = rng.normal(size=(30, 50_000)), rng.uniform(0.5, 2, (30, 50_000))
    y, by_row = rng.normal(size=50_000), [np.ascontiguousarray(a.T) for a in (mean, scale)]

    def peer() -> float:
        return scoringrules.crps_mixnorm(y, *by_row, backend="numpy").mean()

    np.testing.assert_allclose(regression.crps(mean, scale, y), peer())
    return race("crps", peer, lambda: regression.crps(mean, scale, y), repeats=2)


def _uci() -> Race:
    splits, key = data.uci("concrete").folds, jax.random.key(0)
    recipe = uqjax.Recipe(
        "adam",
        RATE,
        weight_decay=DECAY,
        schedule="cosine",
        epochs=EPOCHS,
        batch_size=BATCH,
        epoch_steps=STEPS,
    )
    likelihood = uqjax.Gaussian.of(splits[0].train.y)
    plain = methods.deep_ensemble(nets.MLP((WIDTH,)), likelihood, recipe, size=MEMBERS)
    method, keys, found = folds.across_folds(lambda: plain, [{}]), jax.random.split(key, 20), {}

    def ours() -> None:
        start = folds.starts(method, splits)
        found["ours"] = uqjax.fit(method, keys, splits[0].train, start=start, many=True)

    def trial(threads: int) -> float:
        torch.set_num_threads(threads)
        return min(seconds(lambda: _batched(splits, 1)) for _ in range(2))

    cold, warm = seconds(ours), seconds(ours)
    torch.set_num_threads(min((1, 2), key=trial))
    peer = seconds(lambda: found.update(peer=_batched(splits, EPOCHS)))
    errors = []
    for index, split in enumerate(splits):
        units = Units.of(split.train.y)
        own = method.with_host(units=units), member(found["ours"], index)
        means = (
            uqjax.predict(*own, key, split.test.x).mean,
            found["peer"][index] * units.scale + units.shift,
        )
        errors.append([regression.rmse(mean, split.test.y) for mean in means])
    rmse = np.mean(errors, axis=0)
    print(f"Test RMSE: peer {rmse[1]:.2f}, uqjax {rmse[0]:.2f}")
    np.testing.assert_allclose(rmse[0], rmse[1], rtol=0.05)
    examples = len(splits) * MEMBERS * EPOCHS * STEPS * BATCH
    flops = 6 * WIDTH * (splits[0].train.x.shape[1] + 2) * examples
    return Race(peer, warm, cold, flops).shown("uci")


def _batched(splits: Sequence[Dataset], epochs: int) -> np.ndarray:
    """The test means `[splits, members, N]` in standard units."""

    def stacked(arrays: list[Array]) -> torch.Tensor:
        return torch.from_numpy(np.stack(arrays)).repeat_interleave(MEMBERS, 0)

    x = stacked([split.train.x for split in splits])
    y = stacked([Units.of(split.train.y).standard(split.train.y) for split in splits])
    (count, size, inputs), steps = x.shape, epochs * STEPS
    shapes = (inputs, WIDTH), (WIDTH, 2)
    kernels = [(torch.randn(count, a, b) / a**0.5).requires_grad_() for a, b in shapes]
    biases = [torch.zeros(count, 1, b, requires_grad=True) for _, b in shapes]
    optimizer = torch.optim.Adam(kernels + biases, RATE, weight_decay=DECAY, fused=True)

    def network(h: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        h = torch.baddbmm(biases[0], h, kernels[0]).relu_()
        mean, raw = torch.baddbmm(biases[1], h, kernels[1]).unbind(-1)
        return mean, torch.nn.functional.softplus(raw) + 1e-3

    own, warmup, each = torch.arange(count)[:, None], steps // 20, size // BATCH
    for step in range(steps):
        if step % each == 0:
            order = torch.rand(count, size).argsort(1)
            batches = zip(x[own, order].split(BATCH, 1), y[own, order].split(BATCH, 1), strict=True)
        cosine = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        share = 0.1 + 0.9 * step / warmup if step < warmup else cosine
        optimizer.param_groups[0]["lr"] = RATE * share
        batch, targets = next(batches)
        mean, scale = network(batch)
        losses = scale.detach() * (((targets - mean) / scale) ** 2 / 2 + scale.log())
        optimizer.zero_grad()
        (losses.sum() / BATCH).backward()
        optimizer.step()
    means, _ = network(stacked([split.test.x for split in splits]))
    return means.detach().double().numpy().reshape(len(splits), MEMBERS, -1)
