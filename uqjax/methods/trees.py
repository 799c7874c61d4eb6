"""Boosted trees: grown by scikit-learn until validation data objects, and kept as plain arrays."""

import itertools
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np

from uqjax.errors import UsageError
from uqjax.types import Array, PyTree, Split

Arrays = dict[str, PyTree]
Estimator: TypeAlias = Any  # scikit-learn has no types.
DEPTHS = (1, 3, 6)
_ROUNDS = (32, 64, 128, 256, 512)
_MAX_TREES = 2**13  # A round grows a tree for each class, so over 16 classes get fewer rounds.
_CHECKED_ROWS = 64


def trees(estimator: Estimator, rounds: int) -> Arrays:
    """The first rounds of a fitted histogram boosting, as one table of nodes.

    scikit-learn has no public view of these trees. A leaf is its own child.
    """
    tables = [tree.nodes for each in estimator._predictors[:rounds] for tree in each]
    sizes = [*map(len, tables)]
    roots, nodes = np.cumsum([0, *sizes[:-1]]), np.concatenate(tables)
    children = np.stack([nodes["left"], nodes["right"]]) + roots.repeat(sizes)
    # Rounded down, so that a float32 input takes the side that it takes in float64.
    cuts = nodes["num_threshold"].astype(np.float32)
    cuts = np.where(cuts > nodes["num_threshold"], np.nextafter(cuts, np.float32(-np.inf)), cuts)
    return {
        "roots": roots.reshape(rounds, -1),
        "children": np.where(nodes["is_leaf"], np.arange(len(nodes)), children),
        "feature": nodes["feature_idx"],
        "cut": cuts,
        "value": nodes["value"],
        "start": estimator._baseline_prediction,
    }


def forest(model: Arrays, h: Array) -> jax.Array:
    """The raw predictions `[N, K]` of `trees`. For a NumPy `h` nothing is compiled."""
    xp, roots = h.__array_namespace__(), model["roots"]
    node = xp.tile(roots.ravel(), (len(h), 1))
    for _ in range(max(DEPTHS)):
        right = xp.take_along_axis(h, model["feature"][node], axis=1) > model["cut"][node]
        node = model["children"][right.astype(np.int32), node]
    return model["value"][node].reshape(len(h), *roots.shape).sum(1) + model["start"]


def grow(
    estimator: Estimator, train: Split, x: Array, judge: Callable[[np.ndarray], float]
) -> tuple[float, Arrays, np.ndarray]:
    """Boosts while that lowers the `judge` of the predictions for the validation inputs `x`.

    Returns the best round's loss, trees and predictions, and sets the estimator to stop there.
    """
    classifies = hasattr(estimator, "staged_decision_function")
    stages = estimator.staged_decision_function if classifies else estimator.staged_predict
    least_gain = max(1e-3, 1 / len(x))  # Under one nat in all is no evidence.
    losses: list[float] = []
    for rounds in _ROUNDS:
        estimator.set_params(max_iter=rounds).fit(*train)
        losses += map(judge, itertools.islice(stages(x), len(losses), None))
        if min(losses[: 3 * rounds // 4]) < min(losses) + least_gain:
            break
        if 2 * rounds * estimator.n_trees_per_iteration_ > _MAX_TREES:
            break
    best = int(np.argmin(losses))
    model, probe = trees(estimator, best + 1), np.asarray(x[:_CHECKED_ROWS], np.float32)
    held, expected = (next(itertools.islice(stages(rows), best, None)) for rows in (x, probe))
    # `trees` reads private names of scikit-learn, so each copy must predict as its original does.
    expected = np.log(expected) if estimator.loss == "gamma" else expected
    if not np.allclose(forest(model, probe).reshape(expected.shape), expected, 1e-6, 1e-6):
        raise UsageError(
            "This release of scikit-learn keeps its trees in a form that uqjax cannot copy. "
            "Upgrade uqjax, or leave out the baseline boosting."
        )
    estimator.set_params(max_iter=best + 1)
    return losses[best], model, held


def fixed_settings(train: Split) -> dict[str, object]:
    """The settings of boosting that are not tuned."""
    return {
        "min_samples_leaf": int(np.clip(len(train.y) // 25, 2, 20)),
        "l2_regularization": 1.0,
        "early_stopping": False,
        "warm_start": True,
        "random_state": 0,
    }
