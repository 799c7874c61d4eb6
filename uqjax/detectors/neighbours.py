"""The distance to the k-th nearest training example (Sun et al., 2022)."""

import contextlib
import dataclasses
import functools

import jax
import numpy as np
import threadpoolctl
from numpy.typing import ArrayLike

from uqjax._checks import Count, checked
from uqjax.detectors import _features
from uqjax.detectors._features import STATIC, Detector, lengths, unit
from uqjax.errors import UsageError
from uqjax.metrics._chunks import chunks, in_threads, usable_cores
from uqjax.metrics._inputs import namespace
from uqjax.types import Array

_COPIED_VALUES = 2**27
_BLOCK_VALUES = 2**25  # Of the bank, and under `jit` of its products with a chunk of queries.
_BLOCK_ROWS = 2**16
_SLAB_VALUES = 2**23  # Of the queries that share one pass over the bank.
_PRODUCT_VALUES = 2**24  # Of the products that one thread picks from.


@checked
def knn(features: ArrayLike, k: Count = 50) -> Detector:
    """The Euclidean distance, from 0 to 2, to the `k`-th nearest training row at unit length.

    The search is exhaustive, in float32, so neighbours whose squared distances are within 1e-6 may
    swap. A row of zeros stays zero, at distance 1 from all others. Features of over 2^27 values are
    not copied: leave them unchanged.

    Args:
        features: `[N, D]` of the training set.
        k: Which neighbour counts. Keep it below the size of the smallest class.
    """
    features = _features.training_features(features)
    if k > len(features):
        raise UsageError(f"k is {k}, but there are only {len(features):,} training rows. Lower k.")
    centre = np.sum([unit(x).sum(0) for _, x in _features.read(features)], 0) / len(features)
    if features.size > _COPIED_VALUES:
        return Neighbours(features, centre, int(k), prepared=False)
    return Neighbours(_prepare_in_chunks(features, centre), centre, int(k), prepared=True)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Neighbours:
    """A fitted `knn`.

    Attributes:
        bank: The training rows.
        centre: `[D]`, the mean of their unit vectors.
        k: Which neighbour counts.
        prepared: Whether `bank` went through `_prepare`, or has to in each call.
    """

    bank: Array
    centre: Array
    k: int = dataclasses.field(metadata=STATIC)
    prepared: bool = dataclasses.field(metadata=STATIC)

    def __call__(self, features: ArrayLike) -> Array:
        return _features.score_rows(
            _distance, self, features, len(self.centre), self.k, _SLAB_VALUES
        )


def _prepare(rows: Array, centre: Array) -> Array:
    """`[b, -|b|^2 / 2]` for the centred unit vectors `b`. The product with `[q, 1]` ranks them.

    Centring keeps that product from cancelling where all rows point much the same way.
    """
    xp = namespace(rows)
    rows = unit(rows) - centre[None]
    return xp.concatenate([rows, -0.5 * xp.vecdot(rows, rows)[:, None]], axis=1)


def _prepare_in_chunks(rows: Array, centre: Array) -> np.ndarray:
    # BLAS multiplies fastest by a bank that is stored column by column.
    prepared = np.empty((len(rows), len(centre) + 1), np.float32, order="F")
    for part, x in _features.read(np.asarray(rows), chunk_values=2**16):
        prepared[part] = _prepare(x, centre)
    return prepared


def _distance(detector: Neighbours, x: Array) -> Array:
    """Products only find the neighbour. Its distance comes from a difference, which is accurate."""
    xp, centre = namespace(x), detector.centre
    x = unit(x) - centre[None]
    queries = xp.concatenate([x, xp.ones_like(x[:, :1])], axis=1)
    found = detector.bank[(_search if xp is np else _traced_search)(detector, queries)]
    found = found if detector.prepared else _prepare(found.astype(x.dtype), centre)
    return lengths(x - found[:, :-1])


def _traced_search(detector: Neighbours, queries: jax.Array) -> jax.Array:
    bank = detector.bank
    bank = bank if detector.prepared else _prepare(bank.astype(queries.dtype), detector.centre)
    return jax.lax.map(
        lambda query: jax.lax.top_k(bank @ query, detector.k)[1][-1],
        jax.lax.stop_gradient(queries),
        batch_size=min(len(queries), max(1, _BLOCK_VALUES // len(bank))),
    )


def _search(detector: Neighbours, queries: np.ndarray) -> np.ndarray:
    """The row of the bank that is each query's k-th nearest."""
    k, queries = detector.k, queries.astype(np.float32)
    best, rows = np.full((len(queries), k), -np.inf, np.float32), np.zeros((len(queries), k), int)
    size = min(len(detector.bank), _BLOCK_ROWS, _BLOCK_VALUES // len(detector.centre))
    cores = usable_cores() if len(queries) * size > _PRODUCT_VALUES else 1
    step = min(-(-len(queries) // cores), max(1, _PRODUCT_VALUES // size))
    shares = [chunks(len(queries), step)[core::cores] for core in range(cores)]
    # Each core multiplies and picks on its own. BLAS's threads would spin during the picking.
    with threadpoolctl.threadpool_limits(1, "blas") if cores > 1 else contextlib.nullcontext():
        for part in chunks(len(detector.bank), size):
            block = detector.bank[part]
            block = block if detector.prepared else _prepare_in_chunks(block, detector.centre)
            merge = functools.partial(_merge, best, rows, queries, block, part.start)
            list(in_threads(merge, [*filter(None, shares)]))
    return rows[np.arange(len(rows)), best.argmin(1)]


def _merge(
    best: np.ndarray,
    rows: np.ndarray,
    queries: np.ndarray,
    block: Array,
    start: int,
    share: list[slice],
) -> None:
    """Updates some queries' `best` products, and their `rows`, with the bank's from `start` on."""
    k, buffer = best.shape[1], np.empty((len(queries[share[0]]), len(block)), np.float32)
    for some in share:
        products = np.matmul(queries[some], block.T, out=buffer[: len(queries[some])])
        columns = _candidates(products, k)
        values = np.hstack([best[some], np.take_along_axis(products, columns, 1)])
        kept = _largest(values, k)
        best[some] = np.take_along_axis(values, kept, 1)
        rows[some] = np.take_along_axis(np.hstack([rows[some], start + columns]), kept, 1)


def _candidates(values: np.ndarray, k: int) -> np.ndarray:
    """For each row, about `sqrt(k * columns)` columns that include those of its `k` largest values.

    Columns are dealt into groups, and the `k` largest values lie in the `k` groups with the largest
    maxima. Maxima take one quick pass, where a partition of everything would rival the product.
    """
    size, width = values.shape
    depth = int((width / k) ** 0.5 / 2)
    if depth < 2:
        return np.broadcast_to(np.arange(width), values.shape)
    groups = width // depth
    leading = _largest(values[:, : depth * groups].reshape(size, depth, groups).max(1), k)
    members = leading[:, None] + groups * np.arange(depth)[:, None]
    left_over = np.broadcast_to(np.arange(depth * groups, width), (size, width % depth))
    return np.hstack([members.reshape(size, -1), left_over])


def _largest(values: np.ndarray, k: int) -> np.ndarray:
    return np.argpartition(values, -k, axis=1)[:, -k:]
