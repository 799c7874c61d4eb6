"""The reductions of metrics: functions of weights `[N]` and columns `[N]`, in NumPy or JAX.

A whole weight counts as that many copies of its example, so one reduction gives the value (ones),
a mask (0 or 1) and, in NumPy, the `[B]` values of resamples (counts `[B, N]`). Columns hold no NaN,
whatever their weight. Tied scores give the expectation over their orders.
"""

import math
from collections.abc import Callable, Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from uqjax.types import Array

_BLOCK_ROWS = 128


def namespace(*arrays: object) -> ModuleType:
    """The array library that can compute with all of these."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def mean(weights: Array, values: Array) -> Array:
    return (weights @ values if weights.ndim > 1 else (weights * values).sum()) / weights.sum(-1)


def rms(weights: Array, errors: Array) -> Array:
    return mean(weights, errors**2) ** 0.5


def ece(weights: Array, bins: Array, gaps: Array, num_bins: int = 0) -> Array:
    """`gaps` is each example's correctness minus its confidence. `num_bins` saves a sort."""
    sums = binned(bins, weights * gaps, num_bins) if num_bins else _sum_by(bins, weights * gaps)
    return namespace(sums).abs(sums).sum(-1) / weights.sum(-1)


def auroc(weights: Sequence[Array], inside: Array, outside: Array) -> Array:
    """It takes the weights of both sets, as do `aupr` and `fpr_at_tpr`."""
    xp, order = namespace(*weights, inside, outside), inside.argsort()
    below = _led_by(0, weights[0][..., order].cumsum(-1))
    low, high = (below[..., xp.searchsorted(inside[order], outside, s)] for s in ("left", "right"))
    return ((low + high) * weights[1]).sum(-1) / (2 * below[..., -1] * weights[1].sum(-1))


def aupr(weights: Sequence[Array], inside: Array, outside: Array) -> Array:
    xp = namespace(*weights, inside, outside)
    scores = xp.concatenate([inside, outside])
    return average_precision(
        xp.concatenate(weights, -1), scores, xp.arange(len(scores)) >= len(inside)
    )


def fpr_at_tpr(weights: Sequence[Array], inside: Array, outside: Array, tpr: float = 0.95) -> Array:
    order = outside.argsort()[::-1]
    hits = weights[1][order].cumsum()
    threshold = outside[order][(hits >= tpr * hits[-1] * (1 - _slack(hits))).argmax()]
    return mean(weights[0], inside >= threshold)


def aurc(weights: Array, scores: Array, errors: Array) -> Array:
    return aurc_of_runs(*runs(weights, scores, errors))


def aurc_of_runs(sizes: Array, wrong: Array) -> Array:
    """The risks within a run of tied scores add up to a difference of harmonic numbers."""
    through = sizes.cumsum(-1)
    excess = wrong.cumsum(-1) - ratio(wrong, sizes) * through
    return (wrong + excess * _harmonic_steps(sizes, through)).sum(-1) / through[..., -1]


def augrc(weights: Array, scores: Array, errors: Array) -> Array:
    sizes, wrong = runs(weights, scores, errors)
    return (sizes * (wrong.cumsum(-1) - wrong / 2)).sum(-1) / weights.sum(-1) ** 2


def error_at_rejection(weights: Array, scores: Array, errors: Array, rate: float) -> Array:
    left = kept(weights.sum(), rate)
    return accepted_errors(weights, scores, errors, left) / left


def coverage_at_risk(weights: Array, scores: Array, errors: Array, risk: float) -> Array:
    kept, wrong = (sums.cumsum() for sums in runs(weights, scores, errors))
    return (kept * (wrong <= risk * kept * (1 + _slack(kept)))).max() / kept[-1]


def excess_aurc(weights: Array, scores: Array, errors: Array) -> Array:
    return (aurc(weights, scores, errors) - aurc(weights, errors, errors)).clip(0)


def average_precision(weights: Array, scores: Array, positive: Array) -> Array:
    flagged, hits = runs(weights, -scores, positive)
    return ratio(hits * hits.cumsum(-1), flagged.cumsum(-1)).sum(-1) / hits.sum(-1)


def after_rejection(counts: np.ndarray, scores: np.ndarray, rate: float) -> np.ndarray:
    """The counts that are left once the share `rate` with the largest scores is rejected."""
    sizes, total = _sum_by(scores, counts), counts.sum(-1, keepdims=True)
    shares = np.clip((kept(total, rate) - sizes.cumsum(-1) + sizes) / np.maximum(sizes, 1), 0, 1)
    return counts * shares[..., np.unique(scores, return_inverse=True)[1]]


def accepted_errors(weights: Array, scores: Array, errors: Array, kept: Array) -> Array:
    """The sum of the errors within each weight `kept` of the lowest scores."""
    xp = namespace(weights, scores, errors)
    return xp.interp(kept, *(_led_by(0, sums.cumsum()) for sums in runs(weights, scores, errors)))


def kept(total: Array, rate: float) -> Array:
    """How many of `total` examples are left, at least 1, once the share `rate` is rejected."""
    return (total - namespace(total).floor(rate * total * (1 + _slack(total)))).clip(1)


def runs(weights: Array, scores: Array, errors: Array) -> tuple[Array, Array]:
    """The weight, and the weighted errors, of each distinct score in ascending order."""
    return _sum_by(scores, weights), _sum_by(scores, weights * errors)


def in_units(weights: Array) -> Array:
    """Weights for what counts examples one by one: the least, if it is below 1, becomes 1."""
    xp = namespace(weights)
    least = xp.maximum(xp.where(weights > 0, weights, 1).min(), 1e-6 * weights.max())
    return weights / xp.minimum(least, 1)


def ratio(sums: Array, weights: Array) -> Array:
    """`sums / weights`, where a sum of no weight is 0."""
    return sums / namespace(weights).where(weights > 0, weights, 1)


def bin_of(values: Array, edges: Array) -> Array:
    """How many of the ascending edges lie below each value. Devices compare a few at once."""
    if namespace(values) is np or len(edges) > _BLOCK_ROWS:
        return namespace(values).searchsorted(edges, values)
    return (values[..., None] > edges.reshape((1,) * values.ndim + (-1,))).sum(-1)


def binned(bins: Array, values: Array, size: int) -> Array:
    """The sum of the values in each of `size` bins."""
    if namespace(bins, values) is np:
        return np.bincount(bins, values, size)
    # A running sum in float32 soon rounds 0.999 to 1, so each block of rows has bins of its own.
    block = max(_BLOCK_ROWS, size)
    blocks = jnp.arange(bins.size).reshape(bins.shape) // block
    sums = jnp.zeros((bins.size // block + 1, size), values.dtype).at[blocks, bins].add(values)
    return sums.sum(0)


def _led_by(first: int, values: Array) -> Array:
    """`first` before the last axis. XLA takes seconds to fold the constants of `jnp.insert`."""
    xp = namespace(values)
    return xp.concatenate([xp.full((*values.shape[:-1], 1), first, values.dtype), values], -1)


def _slack(sums: Array) -> float:
    """A share by which rounding may have moved a product that should be whole."""
    return max(1e-12, 2 * float(np.finfo(sums.dtype).eps))


def _sum_by(keys: Array, values: Array) -> Array:
    """The sums for each distinct key, in ascending order. In JAX, zeros pad them to `[N]`."""
    xp, order = namespace(keys, values), keys.argsort()
    starts = _led_by(True, keys[order][1:] != keys[order][:-1])
    if values.ndim > 1:  # Resamples share one sparse product.
        from scipy import sparse

        ends = np.r_[np.flatnonzero(starts), len(keys)]
        return (sparse.csr_array((np.ones(len(keys)), order, ends)) @ values.T).T
    if xp is np:
        return np.add.reduceat(values[order], np.flatnonzero(starts))
    # A long run is summed in pieces first, for the sake of float32.
    run, size = starts.cumsum() - 1, len(keys)
    pieces = run + jnp.arange(size) // math.isqrt(size)
    sums = jax.ops.segment_sum(values[order], pieces, size + math.isqrt(size) + 2)
    return jax.ops.segment_sum(sums, jnp.zeros(len(sums), int).at[pieces].set(run), size)


def _harmonic_steps(sizes: Array, through: Array) -> Array:
    """The sum of `1 / k` over the ranks `k` of each run, which ends at the rank `through`."""
    if sizes.ndim > 1:  # The counts of resamples are whole, and a table is quickest.
        harmonic = np.r_[0, np.cumsum(1 / np.arange(1, int(through.max()) + 1))]
        return np.diff(harmonic[through.astype(int)], prepend=0)
    if namespace(sizes) is np:
        from scipy.special import digamma

        return np.diff(digamma(np.r_[0, through] + 1))

    def beyond_log(rank: Array) -> jax.Array:
        """`H(rank) - log(rank + 1/2)`, less a constant. Float32 cannot subtract large `H`."""
        exact = jax.scipy.special.digamma(rank + 1) - jnp.log(rank + 0.5)
        return jnp.where(rank < 16, exact, 1 / (24 * (rank + 0.5) ** 2))

    before = _led_by(0, through[:-1])
    return jnp.log1p(sizes / (before + 0.5)) + beyond_log(before + sizes) - beyond_log(before)


STATISTICS: dict[str, Callable] = {
    statistic.__name__: statistic for statistic in (mean, rms, ece, auroc, aurc, average_precision)
}
"""The reductions whose columns a work directory stores, under these names."""
