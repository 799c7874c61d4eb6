"""`bnn_hmc` at its defaults on the toy manifold, beside NumPyro's NUTS on the plain Flax network.

Both sample one posterior. The peer's step and mass are set by hand to suit it, which saves the peer
a warm-up. `ess` is the time of warm-up and sampling for 100 effective samples, by the smallest bulk
effective sample size of the log-odds at test and OoD inputs, as the median over seeds.
The peer runs its chains in whichever of its ways is the quickest.
"""

import functools
import time
from collections.abc import Callable

import flax.linen as nn
import jax
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from numpyro.infer import MCMC, NUTS

import uqjax
from experiments.benchmarks.timing import Race
from uqjax import data, methods, nets
from uqjax.methods.convergence import convergence
from uqjax.types import Dataset, Key

SEEDS = 3
SETTINGS: dict = {
    "num_chains": 2,
    "num_warmup": 15,
    "num_samples": 160,
    "step_size": 0.0045,
    "max_tree_depth": 9,
    "adapt_step_size": False,
    "adapt_mass_matrix": False,
}
Sampler = Callable[[Key], np.ndarray]  # To logits `[chains * draws, inputs, 2]`.


def run() -> dict[str, Race]:
    toy = data.toy_manifold()
    x = np.concatenate([toy.test.x[:32], *(cluster[:4] for cluster in toy.ood.values())])
    way = min(("sequential", "vectorized"), key=lambda way: _trial(toy, x, way))
    samplers = {"uqjax": _ours(toy, x), f"NumPyro ({way})": _peer(toy, x, way, SETTINGS)}
    rates: dict[str, list[float]] = {name: [] for name in samplers}
    for seed in range(SEEDS):
        for name, sample in samplers.items():
            logits, taken = _without_compiling(functools.partial(sample, jax.random.key(seed)))
            odds = (logits[..., 1] - logits[..., 0]).reshape(SETTINGS["num_chains"], -1, len(x))
            found = convergence(odds)
            rates[name].append(found["effective_sample_size"] / taken)
            print(
                f"seed {seed}, {name}: {taken:.3g} s, R-hat {found['r_hat']:.2f}, "
                f"effective sample size {found['effective_sample_size']:.0f}",
                flush=True,
            )
    ours, peer = (100 / float(np.median(each)) for each in rates.values())
    return {"ess": Race(peer, ours).shown("ess")}


def _ours(toy: Dataset, x: np.ndarray) -> Sampler:
    method = methods.bnn_hmc(nets.MLP((20, 20)), 2)
    return lambda key: uqjax.predict(method, uqjax.fit(method, key, toy.train), key, x).logits


def _peer(toy: Dataset, x: np.ndarray, way: str, settings: dict) -> Sampler:
    network = nn.Sequential([nn.Dense(20), nn.relu, nn.Dense(20), nn.relu, nn.Dense(2)])
    _, unravel = ravel_pytree(network.init(jax.random.key(0), x))

    def potential(weights: jax.Array) -> jax.Array:
        logits = network.apply(unravel(weights), toy.train.x)
        losses = optax.softmax_cross_entropy(logits, np.eye(2, dtype=np.float32)[toy.train.y])
        return losses.sum() + weights @ weights / 2

    settings = dict(settings)
    counts = {name: settings.pop(name) for name in ("num_warmup", "num_samples", "num_chains")}
    kernel = NUTS(potential_fn=potential, **settings)
    mcmc = MCMC(kernel, chain_method=way, progress_bar=False, **counts)
    starts = jax.jit(jax.vmap(lambda key: ravel_pytree(network.init(key, x))[0]))
    predict = jax.jit(jax.vmap(lambda weights: network.apply(unravel(weights), x)))

    def sample(key: Key) -> np.ndarray:
        start_key, chain_key = jax.random.split(key)
        mcmc.run(chain_key, init_params=starts(jax.random.split(start_key, counts["num_chains"])))
        return np.asarray(predict(mcmc.get_samples()))

    return sample


def _trial(toy: Dataset, x: np.ndarray, way: str) -> float:
    sample = _peer(toy, x, way, {**SETTINGS, "num_warmup": 4, "num_samples": 4})
    return _without_compiling(lambda: sample(jax.random.key(0)))[1]


def _without_compiling(work: Callable[[], np.ndarray]) -> tuple[np.ndarray, float]:
    """The result, and the wall time outside JAX's compiler, which `MCMC.run` may call each time."""
    spans = []

    def note(event: str, start_time: float, end_time: float, **_: object) -> None:
        if "/compile/" in event:
            spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(note)
    start, result, end = time.time(), work(), time.time()
    jax.monitoring.clear_event_listeners()
    taken, reached = 0.0, start
    for begin, finish in [*sorted(spans), (end, end)]:  # Those of nested calls overlap.
        taken, reached = taken + max(begin - reached, 0), max(reached, finish)
    return result, taken
