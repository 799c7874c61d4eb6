"""Split conformal prediction: sets of classes that hold the label with a chosen probability."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from uqjax import _checks
from uqjax.errors import DataWarning, UsageError
from uqjax.metrics import _softmax
from uqjax.metrics._chunks import map_examples
from uqjax.metrics._examples import read, read_hard
from uqjax.metrics._inputs import (
    as_array,
    checked_labels,
    demand,
    flat_weights,
    label_rows,
    namespace,
    require_weight,
)
from uqjax.metrics._noise import hashed_noise
from uqjax.metrics._placement import per_example
from uqjax.metrics._types import ArrayLike, Columns, SampleAxis, Values
from uqjax.metrics.calibrators import require_classes
from uqjax.metrics.metric import Terms, metric
from uqjax.stats import weighted

_LOG_ZERO = -1e30  # An impossible class still counts as ranked behind the possible ones.
_LISTED = 10
_FLOAT32_SLACK = 1e-5


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["thresholds", "penalty", "free_ranks"],
    meta_fields=["method", "seed"],
)
@dataclasses.dataclass(frozen=True, eq=False)
class ConformalRule:
    """A function from logits `[N, C]` or `[S, N, C]` to sets, as booleans `[N, C]`.

    A set may be empty. An example gets the same set in any batch, order or process. The fields are
    all that a rule holds, so `ConformalRule(**vars(rule))` equals it.

    It is a pytree, and works under `jit` and `jax.export`. There a class within float32's rounding
    of its threshold joins the set, and a row with NaN gets every class.

    Attributes:
        thresholds: `[C]`, the largest `nonconformity` at which each class joins a set.
        method: `lac`, `aps` or `raps`.
        seed: None if the rule is not randomised.
        penalty: RAPS's lambda.
        free_ranks: RAPS's k.
    """

    thresholds: np.ndarray
    method: str = "lac"
    seed: int | None = None
    penalty: float = 0.0
    free_ranks: int = 0

    @per_example
    def __call__(self, logits: ArrayLike, sample_axis: SampleAxis = "auto") -> Values:
        examples = read(logits, sample_axis=sample_axis)
        xp = namespace(rows := examples.logits)
        require_classes(rows, len(limits := xp.asarray(self.thresholds)))
        if xp is jnp:  # A score that ties with its threshold must not round its way out of the set.
            limits += _FLOAT32_SLACK * (abs(limits) + self.penalty * (self.method == "raps"))

        def kernel(samples: _softmax.Softmax, noise: Values) -> Columns:
            scores = nonconformity(samples, self.method, noise, self.penalty, self.free_ranks)
            return {"sets": ~(scores > limits[None]) | xp.isnan(samples.log_normalizer[:, :1])}

        return examples.restored(map_examples(kernel, rows, hashed_noise(rows, self.seed))["sets"])


def fit_conformal(
    logits: ArrayLike,
    labels: ArrayLike,
    alpha: float = 0.1,
    method: str = "lac",
    by_class: bool = False,
    seed: int | None = None,
    *,
    penalty: float = 0.01,
    free_ranks: int = 1,
    sample_axis: SampleAxis = "auto",
    ignore_index: int | None = None,
) -> ConformalRule:
    """A rule whose sets hold the label with probability at least `1 - alpha`.

    That needs held-out examples that are drawn like the future ones. With fewer than
    `1 / alpha - 1` of them, or with `by_class` of one class, every set holds the classes concerned,
    and there is a `DataWarning`.

    Args:
        logits: `[N, C]` or `[S, N, C]` of the calibration examples.
        labels: `[N]`.
        alpha: The allowed rate of misses.
        method: `"lac"` scores a class by `1 - p`, which gives the smallest sets (Sadinle et al.,
            2019). `"aps"` scores it by the mass of the classes that are at least as probable
            (Romano et al., 2020). `"raps"` adds `penalty` for each rank past `free_ranks`
            (Angelopoulos et al., 2021).
        by_class: Gives each class its own threshold, so that the promise holds within every class.
        seed: Randomises APS and RAPS, which makes their sets much smaller. An example's draw is a
            hash of the seed and its logits, so calls of one row each keep the coverage. Prefer it
            for a confident model, whose surest examples the plain rules leave with empty sets.
        penalty: RAPS's lambda.
        free_ranks: RAPS's k.
        sample_axis: As for every metric.
        ignore_index: The label of examples to leave out.
    """
    _checks.one_of("conformal method", method, ("lac", "aps", "raps"))
    _checks.non_negative(penalty=penalty)
    _checks.count(0, free_ranks=free_ranks, seed=0 if seed is None else seed)
    logits, labels = read_hard(logits, labels, sample_axis, ignore_index)
    scores = _of_labels(logits, labels, hashed_noise(logits, seed), method, penalty, free_ranks)
    limits = class_thresholds(scores, labels, logits.shape[-1], alpha, by_class)
    seed = None if seed is None else int(seed)
    return ConformalRule(limits, method, seed, float(penalty), int(free_ranks))


def class_thresholds(
    scores: np.ndarray,
    labels: np.ndarray,
    num_classes: int,
    alpha: float,
    by_class: bool,
    *,
    groups: np.ndarray | None = None,
    names: Sequence[object] = (),
) -> np.ndarray:
    """`[C]` thresholds from the `[N]` scores of the true classes. It warns if those are too few."""
    masks = [labels == c for c in range(num_classes)] if by_class else [np.ones(len(scores), bool)]
    parts = [(scores[mask], None if groups is None else groups[mask]) for mask in masks]
    limits = [conformal_quantile(part, alpha, own) for part, own in parts]
    sizes = [len(part if own is None else np.unique(own)) for part, own in parts]
    if rare := [c for c, size in enumerate(sizes) if _rank(size, alpha) > size]:
        shown = (str(names[c] if names else c) for c in rare[:_LISTED])
        listed = ", ".join(shown) + ", ..." * (len(rare) > _LISTED)
        cause = (
            f"of each class. Every set therefore holds the classes with fewer: {listed}"
            if by_class
            else f"and has {sizes[0]:,}. Every set therefore holds every class"
        )
        needed = math.ceil((1 - alpha) / alpha * (1 - 1e-12))
        unit = "examples" if groups is None else "groups"
        message = f"alpha={alpha:g} needs {needed:,} calibration {unit} {cause}."
        warnings.warn(message, DataWarning, stacklevel=3)
    return np.resize(limits, num_classes)


def conformal_quantile(scores: np.ndarray, alpha: float, groups: np.ndarray | None = None) -> float:
    """The `ceil((N + 1)(1 - alpha))`-th smallest of `N` scores, or infinity if there is none.

    With `groups`, `N` counts those, and a group's examples share its one place. The level then
    holds for an example of a new group (hierarchical conformal prediction; Lee et al., 2023).
    """
    _checks.positive(alpha=alpha)
    _checks.fraction(alpha=alpha)
    if groups is not None:
        _, member, counts = np.unique(groups, return_inverse=True, return_counts=True)
        order, needed = np.argsort(scores), (len(counts) + 1) * (1 - alpha)
        place = np.cumsum(1 / counts[member[order]]).searchsorted(needed * (1 - 1e-10))
        return float(scores[order[place]]) if place < len(scores) else math.inf
    rank = _rank(len(scores), alpha)
    return math.inf if rank > len(scores) else float(np.partition(scores, rank - 1)[rank - 1])


def nonconformity(
    samples: _softmax.Softmax,
    method: str,
    noise: Values,
    penalty: float = 0.0,
    free_ranks: int = 0,
) -> Values:
    """`[N, C]` scores in the order of the papers' scores `s`, on scales that do not round to 1.

    They are `-log(1 - s)` for LAC and APS, and `s - 1` for RAPS. Classes of equal probability score
    the same: all take the last of their ranks.
    """
    log_probs = _softmax.log_mean(samples)
    if method == "lac":
        return 0 - log_probs
    xp, order = namespace(log_probs), log_probs.argsort(axis=1)
    rising = xp.take_along_axis(log_probs.clip(_LOG_ZERO), order, 1)
    lower = xp.concatenate([xp.full_like(rising[:, :1], -np.inf), rising[:, :-1]], 1)
    starts = (rising != lower) * np.arange(rising.shape[1])[None]
    behind = np.maximum.accumulate(starts, 1) if xp is np else jax.lax.cummax(starts, 1)
    totals = np.logaddexp.accumulate(lower, 1) if xp is np else jax.lax.cumlogsumexp(lower, 1)
    with np.errstate(divide="ignore"):
        rest = xp.logaddexp(xp.take_along_axis(totals, behind, 1), rising + xp.log(noise)[:, None])
    ranked = 0 - rest
    if method == "raps":
        ranked = penalty * (rising.shape[1] - behind - free_ranks).clip(0) - xp.exp(rest)
    if xp is jnp:
        return jnp.take_along_axis(ranked, order.argsort(axis=1), 1)
    scores = np.empty_like(ranked)
    np.put_along_axis(scores, order, ranked, 1)
    return scores


@metric("coverage", weighted.mean, higher_is_better=None)
def set_coverage(
    sets: ArrayLike,
    labels: ArrayLike,
    weights: ArrayLike = None,
    *,
    ignore_index: int | None = None,
) -> Terms:
    """The share of `[..., C]` sets that hold their label, or the mass of a soft label in them."""
    held, weight = _as_sets(sets, weights)
    *shape, classes = held.shape
    rows = label_rows(labels, tuple(shape), classes).reshape(len(weight), -1)
    rows, weight = checked_labels(
        rows if rows.shape[1] > 1 else rows[:, 0], classes, weight, ignore_index
    )
    require_weight(weight)
    target = rows if rows.ndim > 1 else rows[:, None] == np.arange(classes)[None]
    return Terms(weight, [(held.reshape(target.shape) * target).sum(1)])


@metric("set size", weighted.mean)
def set_size(sets: ArrayLike, weights: ArrayLike = None) -> Terms:
    """The mean number of classes in `[..., C]` sets."""
    held, weight = _as_sets(sets, weights)
    return Terms(weight, [held.sum(-1).ravel()])


def _as_sets(sets: ArrayLike, weights: ArrayLike) -> tuple[Values, Values]:
    held = as_array(sets, "sets")
    if held.ndim < 2:
        raise UsageError(f"sets must be [examples, classes], got shape {held.shape}.")
    valid = ((held == 0) | (held == 1)).all(-1)
    return held == 1, demand(valid.ravel(), flat_weights(weights, valid), "sets", "is not boolean")


def _rank(size: int, alpha: float) -> int:
    return math.ceil((size + 1) * (1 - alpha) * (1 - 1e-12))


def _of_labels(
    logits: np.ndarray,
    labels: np.ndarray,
    noise: np.ndarray,
    method: str,
    penalty: float = 0.0,
    free_ranks: int = 0,
) -> np.ndarray:
    def kernel(samples: _softmax.Softmax, y: np.ndarray, noise: np.ndarray) -> Columns:
        scores = nonconformity(samples, method, noise, penalty, free_ranks)
        return {"score": scores[np.arange(len(y)), y]}

    return map_examples(kernel, logits, labels, noise)["score"]
