"""Training 20 small MLPs by plain SGD, as on the toy manifold (Penrod et al. 2022, Appendix B.2).

`loop` is beside PyTorch training one member after another, and `batched` beside PyTorch training
all of them at once with `baddbmm`. On a GPU, `graphed` is the latter as a CUDA graph. Each member
always has its own order of batches.
"""

import itertools
from collections.abc import Callable, Iterator

import jax
import torch

import uqjax
from experiments.benchmarks import device, workloads
from experiments.benchmarks.device import DEVICE, ON_GPU
from experiments.benchmarks.timing import Race, seconds
from experiments.benchmarks.workloads import MEMBERS, SGD, WIDTHS
from uqjax import data
from uqjax.types import Split

BATCH, RATE = SGD.batch_size, SGD.learning_rate
LOOP_MEMBERS = 1 if ON_GPU else 2  # The members are independent and equal, so a few time them all.


def run() -> dict[str, Race]:
    print(device.describe())
    train, method = data.toy_manifold().train, workloads.ensemble()

    def ours() -> object:
        return uqjax.fit(method, jax.random.key(0), train)

    cold = seconds(ours)
    warm = min(seconds(ours) for _ in range(3))
    weights = sum(a * b for a, b in itertools.pairwise(WIDTHS))
    flops = 6 * weights * MEMBERS * len(train.y) * SGD.epochs
    peers = peer_times(train, SGD.epochs)
    return {case: Race(peer, warm, cold, flops).shown(case) for case, peer in peers}


def peer_times(train: Split, epochs: int, loop: bool = True) -> Iterator[tuple[str, float]]:
    """The seconds of each of PyTorch's ways to train the ensemble."""
    device.use_tf32(True)
    x, y = torch.tensor(train.x, device=DEVICE), torch.tensor(train.y, device=DEVICE).long()
    if loop:
        yield "loop", _fastest(lambda epochs: _loop(x, y, epochs), epochs) * MEMBERS / LOOP_MEMBERS
    yield "batched", _fastest(_batched(x, y, graph=False), epochs)
    if ON_GPU:
        yield "graphed", _fastest(_batched(x, y, graph=True), epochs)


def _fastest(train: Callable[[int], object], epochs: int) -> float:
    """The time of a full run, with the number of threads that suits a short one best."""

    def trial(threads: int) -> float:
        torch.set_num_threads(threads)
        return min(seconds(lambda: train(5)) for _ in range(3))

    torch.set_num_threads(min((1, 2), key=trial))
    return seconds(lambda: train(epochs))


def _loop(x: torch.Tensor, y: torch.Tensor, epochs: int) -> list[torch.Tensor]:
    weights = []
    for _ in range(LOOP_MEMBERS):
        linear = [torch.nn.Linear(*shape, device=DEVICE) for shape in itertools.pairwise(WIDTHS)]
        network = torch.nn.Sequential(
            linear[0], torch.nn.ReLU(), linear[1], torch.nn.ReLU(), linear[2]
        )
        optimizer = torch.optim.SGD(network.parameters(), RATE)
        for _ in range(epochs):
            order = torch.randperm(len(y), device=DEVICE)
            for inputs, labels in zip(x[order].split(BATCH), y[order].split(BATCH), strict=True):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(network(inputs), labels).backward()
                optimizer.step()
        weights += [weight.detach().cpu() for weight in network.parameters()]
    return weights


def _batched(x: torch.Tensor, y: torch.Tensor, graph: bool) -> Callable[[int], object]:
    """Training for a number of epochs. With `graph`, each epoch is one CUDA graph."""
    shapes = list(itertools.pairwise(WIDTHS))
    kernels = [torch.randn(MEMBERS, a, b, device=DEVICE) / a**0.5 for a, b in shapes]
    biases = [torch.zeros(MEMBERS, 1, b, device=DEVICE) for _, b in shapes]
    weights = [weight.requires_grad_() for weight in kernels + biases]
    optimizer = torch.optim.SGD(weights, RATE, foreach=True)

    def shuffled() -> torch.Tensor:
        if ON_GPU:
            return torch.rand(MEMBERS, len(y), device=DEVICE).argsort(1)
        return torch.stack([torch.randperm(len(y)) for _ in range(MEMBERS)])

    def epoch(order: torch.Tensor) -> None:
        for h, labels in zip(x[order].split(BATCH, 1), y[order].split(BATCH, 1), strict=True):
            for depth, (kernel, bias) in enumerate(zip(kernels, biases, strict=True)):
                h = torch.baddbmm(bias, h.relu() if depth else h, kernel)
            loss = torch.nn.functional.cross_entropy(h.flatten(0, 1), labels.flatten()) * MEMBERS
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    run_epoch = device.graphed(epoch, shuffled()) if graph else epoch

    def train(epochs: int) -> list[torch.Tensor]:
        for _ in range(epochs):
            run_epoch(shuffled())
        return [weight.detach().cpu() for weight in weights]

    return train
