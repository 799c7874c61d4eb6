"""The accuracy and the calibration of one set of outputs, for each kind of target."""

from collections.abc import Callable, Iterator

import numpy as np

from uqjax import metrics
from uqjax.descriptions import CLASSES, REALS
from uqjax.metrics import regression
from uqjax.stats import Outcomes
from uqjax.tasks.rows import Row, accuracy
from uqjax.types import Array, Mixture, Outputs

_CRPS_COMPONENTS = 128
_CRPS_DRAWS = 512


def of(where: Row, found: Outputs) -> list[Row]:
    """Accuracy, NLL, ECE and Brier score; or RMSE, NLL and CRPS."""
    return list(_BY_KIND[found.prediction.kind](where, found))


def of_classes(where: Row, found: Outputs, num_bins: int = 15) -> Iterator[Row]:
    given, groups = (found.prediction.log_probs, found.labels), [found.groups]
    shares = np.unique(found.labels, return_counts=True)[1] / found.size
    yield accuracy(where, ~found.errors, found.labels, found.groups)
    yield where.measure(metrics.nll, *given, groups=groups, chance=-np.sum(shares * np.log(shares)))
    yield where.measure(metrics.ece, *given, num_bins, groups=groups)
    yield where.measure(metrics.brier, *given, groups=groups)


def of_reals(where: Row, found: Outputs) -> Iterator[Row]:
    prediction, y, groups = found.prediction, np.asarray(found.labels, float), found.groups
    squares = Outcomes("rms", [prediction.point - y], [groups], y.std())
    yield where.of("rmse", squares.value(), squares)
    mean, scale, _ = prediction.normal()
    losses = regression.nll_of_each(mean, scale, prediction.warp(y))
    constant = np.full(len(y), y.mean()), y.std(), y
    nll, crps = (m(*constant) if y.std() else np.nan for m in (regression.nll, regression.crps))
    yield where.mean("nll", losses - np.log(prediction.slope(y)), groups, nll)
    yield where.mean("crps", _crps(prediction, y), groups, crps)


def _crps(prediction: Mixture, y: np.ndarray) -> Array:
    """Evenly spaced draws stand for a long chain, since CRPS costs the square of their number.

    It has no closed form for a mixture of log-normals, for which evenly spaced quantiles stand.
    """
    normal = prediction.normal()
    mean, scale = (each[:: -(-len(each) // _CRPS_COMPONENTS)] for each in normal.distribution)
    if normal is prediction:
        return regression.crps_of_each(mean, scale, y)
    from scipy import special

    count = _CRPS_DRAWS // len(mean)
    steps = special.ndtri((np.arange(count) + 0.5) / count)[:, None, None]
    draws = prediction.unwarp(mean + steps * scale).reshape(-1, len(y))
    return np.asarray(regression.crps_of_draws.terms(draws, y).columns[0])


_BY_KIND: dict[object, Callable[..., Iterator[Row]]] = {CLASSES: of_classes, REALS: of_reals}
