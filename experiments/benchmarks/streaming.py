"""A language model's accuracy, NLL and ECE against torchmetrics, and the limits of a long stream.

Both sides start from float32 logits on the device, and torchmetrics does not check its input.
`update` keeps no histogram, and `update_ranked` those of every score.
"""

import functools
import importlib
import importlib.util
import logging
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch

from experiments.benchmarks import device
from experiments.benchmarks.timing import Race, race
from uqjax import metrics
from uqjax.metrics import streaming

SHAPE = (8, 512, 32_000)


def torchmetrics(name: str) -> ModuleType:
    """A module of `torchmetrics.functional`, without those that need a working torchvision."""
    for package in ("torchmetrics", "torchmetrics.functional"):
        if package not in sys.modules and (spec := importlib.util.find_spec(package)):
            sys.modules[package] = importlib.util.module_from_spec(spec)
            vars(sys.modules[package]).update(_logger=logging.getLogger(package))
    return importlib.import_module(f"torchmetrics.functional.{name}")


def run() -> dict[str, Race]:
    """Each case's times, after checking that the values agree."""
    print(device.describe())
    rng, classes = np.random.default_rng(0), SHAPE[-1]
    logits, labels = rng.standard_normal(SHAPE, np.float32), rng.integers(classes, size=SHAPE[:2])
    logits[(*np.indices(labels.shape), labels)] = rng.normal(8, 4, labels.shape)
    x, y = (
        torch.as_tensor(array, device=device.DEVICE).flatten(0, 1) for array in (logits, labels)
    )
    peer, batch = torchmetrics("classification"), jax.device_put((logits, labels))

    def theirs() -> list[float]:
        accuracy = peer.multiclass_accuracy(x, y, classes, "micro", validate_args=False)
        ece = peer.multiclass_calibration_error(x, y, classes, validate_args=False)
        # PyTorch's own loss is quicker than the perplexity of torchmetrics.
        return [float(accuracy), float(torch.nn.functional.cross_entropy(x, y)), float(ece)]

    update, ratios = jax.jit(streaming.update), {}
    for case, empty in (
        ("update", streaming.init(num_classes=classes, scores=())),
        ("update_ranked", streaming.init(num_classes=classes)),
    ):
        ours = functools.partial(update, empty, *batch)
        ratios[case] = race(case, theirs, ours, bytes_read=logits.nbytes)
        found = streaming.compute(update(empty, *batch))
        np.testing.assert_allclose([found[k] for k in ("accuracy", "nll", "ece")], theirs(), 1e-4)
    _temporaries()
    _long_stream()
    return ratios


def _temporaries() -> None:
    shapes = jax.ShapeDtypeStruct((4096, 50_257), jnp.bfloat16), np.zeros(4096, np.int32)
    losses: dict[str, Callable[..., object]] = {
        "optax": lambda x, y: optax.softmax_cross_entropy_with_integer_labels(x, y).mean(),
        "uqjax": metrics.nll,
    }
    for name, loss in losses.items():
        memory: Any = jax.jit(loss).lower(*shapes).compile().memory_analysis()
        print(f"NLL of bfloat16 [4096, 50257], {name}: {memory.temp_size_in_bytes / 1e6:.2f} MB")


def _long_stream(steps: int = 1000, size: int = 100_000) -> None:
    """The float32 state beside the host's float64 one. Ten distinct batches take turns."""
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (10, size, 3)).astype(np.float32)
    labels = (0.7 * logits + rng.gumbel(size=logits.shape)).argmax(-1)
    update, state = jax.jit(streaming.update), streaming.init(num_classes=3, scores=())
    for step in range(steps):
        state = update(state, logits[step % 10], labels[step % 10])
    found, exact = streaming.compute(state), metrics.evaluate(logits, labels)
    errors = ", ".join(f"{k} {abs(found[k] - exact[k]):.1e}" for k in ("accuracy", "nll", "ece"))
    print(f"Errors after {steps * size:,} examples: {errors}")
