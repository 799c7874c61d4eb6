"""Seeded splits and samples that keep the classes in proportion."""

import numbers

import numpy as np
from numpy.typing import ArrayLike

from uqjax import _checks
from uqjax._checks import Whole, checked
from uqjax.errors import UsageError


def strata_of(labels: ArrayLike) -> np.ndarray:
    """What splits keep in proportion: class numbers, or one stratum if they are floats."""
    labels = np.asarray(labels)
    return labels if labels.dtype.kind in "iu" else np.zeros(len(labels), int)


@checked
def stratified_split(
    labels: ArrayLike,
    *,
    validation: float = 0.2,
    test: float = 0.2,
    seed: Whole = 0,
    groups: ArrayLike | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Splits rows into train, validation and test, each with the classes in proportion.

    Every class keeps a training row. A rare class gives its second row to test and its third to
    validation, as long as those splits have a place for every class.

    Args:
        labels: `[N]` classes of any sortable type.
        validation: A fraction of all rows if a float, a number of rows if an int.
        test: Likewise. The test rows do not depend on `validation`.
        seed: Chooses the rows and their order.
        groups: `[N]` keys. Rows that share one, such as duplicates, land in the same split; the
            sizes then count groups, each with the class of its first row.

    Returns:
        Three disjoint, shuffled index arrays that together cover `range(N)`.
    """
    labels = np.asarray(labels)
    if labels.ndim != 1 or not labels.size:
        raise UsageError(f"labels must have one class for each row, got shape {labels.shape}.")
    rng = np.random.default_rng(seed)
    if groups is not None:
        if np.shape(groups) != labels.shape:
            raise UsageError(f"groups must have shape {labels.shape}, got {np.shape(groups)}.")
        _, first, group = np.unique(np.asarray(groups), return_index=True, return_inverse=True)
        parts = stratified_split(labels[first], validation=validation, test=test, seed=seed)
        rows = rng.permutation(len(labels))
        train, held_out, tested = (rows[np.isin(group[rows], part)] for part in parts)
        return train, held_out, tested

    num_validation = _size("validation", validation, len(labels))
    num_test = _size("test", test, len(labels))
    num_classes = len(np.unique(labels))
    if num_validation + num_test > len(labels) - num_classes:
        raise UsageError(
            f"Cannot hold out {num_validation} validation and {num_test} test rows of "
            f"{len(labels)}: each of the {num_classes} classes needs a training row. "
            "Hold out fewer, or merge rare classes."
        )
    rows = rng.permutation(len(labels))
    chosen = _choose(labels[rows], num_test, spare_last=True)
    tested, rows = rows[chosen], rows[~chosen]
    chosen = _choose(labels[rows], num_validation, spare_last=True)
    return rng.permutation(rows[~chosen]), rng.permutation(rows[chosen]), rng.permutation(tested)


def stratified_sample(labels: np.ndarray, size: int | None, seed: int) -> np.ndarray:
    """Indices of at most `size` rows in random order; every row in its own order for None."""
    if size is None or size >= len(labels):
        return np.arange(len(labels))
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(labels))
    return rng.permutation(rows[_choose(labels[rows], size, spare_last=False)])


def _size(name: str, size: float, total: int) -> int:
    if isinstance(size, numbers.Integral):
        _checks.count(0, **{name: size})
        return int(size)
    _checks.fraction(**{name: size})
    return max(round(size * total), int(size > 0))


def _choose(labels: np.ndarray, size: int, *, spare_last: bool) -> np.ndarray:
    """A mask of `size` rows, apportioned by Sainte-Laguë's rule after one row for each class."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    rank = np.empty(len(labels), int)
    starts = np.repeat(counts.cumsum() - counts, counts)
    rank[np.argsort(classes, kind="stable")] = np.arange(len(labels)) - starts
    turn = (rank + 0.5) / counts[classes] - (rank == 0)
    if spare_last:
        turn[rank == counts[classes] - 1] = np.inf
    chosen = np.zeros(len(labels), bool)
    chosen[np.argsort(turn, kind="stable")[:size]] = True
    return chosen
