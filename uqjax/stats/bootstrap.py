"""Resampling examples, or whole groups of them (Efron, 1979).

The resamples depend only on the number of groups and on a stream's number. Every method that was
scored on the same examples therefore meets the same ones, and differences are paired.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from uqjax.stats import weighted
from uqjax.types import Array

_CHUNK_VALUES = 2**21
_BIAS_FACTOR = 3.0


class Outcomes(NamedTuple):
    """What one model did on each example, from which a metric's value follows.

    Attributes:
        statistic: A name in `weighted.STATISTICS`.
        arrays: Its arguments, each `[N]`.
        groups: For each separate set of examples, a label `[N]` that dependent examples share, or
            None. One entry serves all the arrays; two are for the two sets of an AUROC.
        chance: The value that a model which ignores its input can reach.
        rejected: The share of examples to reject first, by the scores in one more, last array.
        gain: Whether the value with no rejection is subtracted.
    """

    statistic: str
    arrays: Sequence[Any]
    groups: Sequence[Any] = (None,)
    chance: Any = math.nan
    rejected: float | None = None
    gain: bool = False

    @property
    def size(self) -> int:
        """The independent groups in the smallest set."""
        return min(int(members.max()) + 1 for members in self._members())

    @property
    def is_rate(self) -> bool:
        """Whether the value is a share of examples, or of pairs of them."""
        binary = self.statistic == "mean" and np.isin(self.arrays[0], (0, 1)).all()
        return not self.gain and bool(binary or self.statistic == "auroc")

    def value(self) -> float:
        return float(self._evaluate([np.ones((1, len(m))) for m in self._members()])[0])

    def resampled(self, count: int) -> np.ndarray:
        """The value on each of `count` resamples."""
        members = self._members()
        if self.statistic == "mean" and self.rejected is not None:
            columns = (np.asarray(a, float).tobytes() for a in (*self.arrays[::-1], members[0]))
            through, wrong = _risk_curves(count, *columns)
            kept = weighted.kept(through[:, -1], self.rejected)
            left = np.array([*map(np.interp, kept, through, wrong)]) / kept
            return left - self.gain * wrong[:, -1] / through[:, -1]
        counts = [_stacked(int(m.max()) + 1, count, stream) for stream, m in enumerate(members)]
        evaluate, step = self._by_group(members), max(8, _CHUNK_VALUES // max(map(len, members)))
        starts = range(0, count, step)
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.concatenate([evaluate(*(c[i : i + step] for c in counts)) for i in starts])

    def _by_group(self, members: list[np.ndarray]) -> Callable[..., Array]:
        """The statistic of each set's counts `[B, groups]`. Common ones share sums and sorts."""
        arrays, plain = [np.asarray(a, float) for a in self.arrays], self.rejected is None
        if self.statistic == "mean":
            sums, sizes = (np.bincount(members[0], each) for each in (arrays[0], None))
            return lambda c: np.einsum("bg,g->b", c, sums) / np.einsum("bg,g->b", c, sizes)
        if self.statistic == "auroc":
            return _auroc(*arrays, members[0], members[-1])
        if self.statistic == "aurc" and plain:
            matrices = _runs(arrays[0], arrays[1], members[0])
            return lambda c: weighted.aurc_of_runs(*((matrix @ c.T).T for matrix in matrices))
        return lambda c: self._evaluate([c[:, members[0]].astype(float)])

    def _members(self) -> list[np.ndarray]:
        return [numbered(g, len(a)) for g, a in zip(self.groups, self.arrays, strict=False)]

    @np.errstate(invalid="ignore", divide="ignore")  # An infinite NLL has no interval.
    def _evaluate(self, counts: list[np.ndarray]) -> np.ndarray:
        statistic = weighted.STATISTICS[self.statistic]
        arrays = [np.asarray(array, float) for array in self.arrays]
        if self.statistic == "auroc":
            return statistic([counts[0], counts[-1]], *arrays)
        if self.rejected is None:
            return statistic(counts[0], *arrays)
        kept = weighted.after_rejection(counts[0], arrays.pop(), self.rejected)
        return statistic(kept, *arrays) - (statistic(counts[0], *arrays) if self.gain else 0)


def numbered(groups: np.ndarray | None, size: int) -> np.ndarray:
    """Each example's group, counted from 0. Without groups, each example is its own."""
    if groups is None:
        return np.arange(size)
    if (
        size
        and (groups := np.asarray(groups)).dtype == float
        and 0 <= groups.min() <= groups.max() < size
    ):
        whole = groups.astype(int)  # Stored groups are numbered already, and need no sort.
        if (whole == groups).all() and np.bincount(whole).all():
            return whole
    return np.unique(groups, return_inverse=True)[1]


def folds(groups: np.ndarray | None, size: int, count: int, seed: int = 0) -> np.ndarray:
    """A random fold, of `count`, for each of `size` examples. A group stays together."""
    members = numbered(groups, size)
    return (np.random.default_rng([seed, size]).permutation(members.max() + 1) % count)[members]


def resamples(size: int, count: int, stream: int = 0, seed: int = 0) -> Iterator[np.ndarray]:
    """How often each of `size` groups is drawn, for each of `count` resamples."""
    rng = np.random.default_rng([seed, stream])
    return (np.bincount(rng.integers(size, size=size), minlength=size) for _ in range(count))


def noise_allowance(value: float, draws: np.ndarray) -> float:
    """How much of a calibration error may be noise.

    It sums absolute gaps, so noise only raises it. Resampling doubles the noise's variance, which
    lifts an error that is all noise by `sqrt(2) - 1` of itself. The lift is scaled back by a little
    more than that.
    """
    return _BIAS_FACTOR * max(float(np.mean(draws)) - value, 0.0)


@functools.lru_cache(maxsize=1)
def _risk_curves(count: int, *columns: bytes) -> list[np.ndarray]:
    """Each resample's weight and errors up to each run. All rates of rejection share them."""
    matrices = _runs(*map(np.frombuffer, columns))
    counts = _stacked(matrices[0].shape[1], count, 0).T
    return [np.pad((matrix @ counts).cumsum(0).T, [(0, 0), (1, 0)]).copy() for matrix in matrices]


def _runs(scores: np.ndarray, errors: np.ndarray, members: np.ndarray) -> list[Any]:
    """Sparse `[runs, groups]` sums of weights and of errors, in the order of the scores.

    Neighbouring scores without any error are one run, since their order changes nothing.
    """
    from scipy import sparse

    order = scores.argsort()
    scores, errors, members = scores[order], errors[order], members[order].astype(int)
    ties = np.flatnonzero(np.r_[True, scores[1:] != scores[:-1]])
    flawed = np.logical_or.reduceat(errors != 0, ties)
    ends = np.r_[ties[np.r_[True, flawed[1:] | flawed[:-1]]], len(scores)]
    found = [
        sparse.csr_array((v, members, ends), copy=True) for v in (np.ones(len(scores)), errors)
    ]
    found[1].eliminate_zeros()
    return found


def _auroc(
    inside: np.ndarray, outside: np.ndarray, *members: np.ndarray
) -> Callable[..., np.ndarray]:
    """`weighted.auroc` for whole counts, with the resamples of an example next to each other."""
    order = inside.argsort()
    low, high = (inside[order].searchsorted(outside, side) for side in ("left", "right"))

    def area(*counts: np.ndarray) -> np.ndarray:
        below = np.zeros((len(inside) + 1, len(counts[0])), np.int32)
        np.cumsum(counts[0].T[members[0][order]], 0, np.int32, below[1:])
        theirs = counts[-1].T[members[1]]
        wins = np.einsum("nb,nb->b", below[low] + below[high], theirs, dtype=np.int64)
        return wins / (2.0 * below[-1] * theirs.sum(0))

    return area


@functools.lru_cache(maxsize=32)
def _stacked(size: int, count: int, stream: int) -> np.ndarray:
    return np.array([drawn.astype(np.uint8) for drawn in resamples(size, count, stream)], order="F")
