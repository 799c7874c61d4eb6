"""What a network has to beat: the prior, a linear model and gradient boosting.

scikit-learn fits them, and validation NLL tunes them. Each is then kept as plain arrays, so a
stored one needs no pickle and predicts, like any method, by a pure function. For real targets
each gives one Gaussian, in the units of its training targets, and validation data sets the overall
size of its scale.
"""

import functools
import importlib
import math
import threading
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import threadpoolctl

from uqjax import metrics
from uqjax._checks import Count, checked
from uqjax.descriptions import describe_method
from uqjax.methods.likelihood import Gaussian
from uqjax.methods.prediction import from_samples
from uqjax.methods.trees import DEPTHS, Arrays, fixed_settings, forest, grow
from uqjax.types import Array, Baseline, Host, Key, Mixture, Prediction, Split, Units

_STRENGTHS = np.logspace(-3, 3, 13)
_PENALTIES = np.logspace(-2, 6, 17)
_MIN_VARIANCE = 1e-6
_PROJECTED_ROWS = 10_000
_THREADED_VALUES = 10**6  # With fewer, threads spend longer waiting than working.
_ABSENT = -30.0  # The logit of a class that has no training example.
_SKLEARN = threading.Lock()  # Its imports are circular, and deadlock if two threads begin them.


class _Solver(NamedTuple):
    """One baseline for classes, and for real targets in standard units. Inputs are flat.

    Attributes:
        classify: `(num_classes, train, validation) -> model`.
        logits: `(model, h) -> [N, C]`.
        regress: `(train, validation) -> (model, the validation errors in scales)`.
        moments: `(model, h) -> (mean, variance)`.
    """

    classify: Callable[[int, Split, Split], Arrays]
    logits: Callable[[Arrays, jax.Array], jax.Array]
    regress: Callable[[Split, Split], tuple[Arrays, Array]]
    moments: Callable[[Arrays, jax.Array], tuple[jax.Array, jax.Array]]


@describe_method("Prior", family="baseline", regression=True)
def prior(backbone: object, num_classes: int | Gaussian, recipe: object = None) -> Baseline:
    """Ignores the input, and answers with the training data's shares of the classes, or mean."""
    return _baseline(_Solver(_fit_shares, _shares, _fit_constant, _constant), num_classes)


@describe_method("Linear model", family="baseline", regression=True)
@checked
def linear(
    backbone: object,
    num_classes: int | Gaussian,
    recipe: object = None,
    *,
    components: Count | None = None,
) -> Baseline:
    """Logistic or ridge regression, with the L2 penalty that suits the validation data.

    Args:
        components: Inputs with more values are first reduced to this many principal components.
    """
    return _baseline(_Solver(_fit_logistic, _logistic, _fit_ridge, _ridge), num_classes, components)


@describe_method("Gradient boosting", family="baseline", regression=True)
@checked
def boosting(
    backbone: object,
    num_classes: int | Gaussian,
    recipe: object = None,
    *,
    components: Count | None = None,
) -> Baseline:
    """Histogram gradient boosting, with the depth and the rounds that suit the validation data.

    It has no gradient, so it cannot be attacked. For real targets, a second forest learns the
    variance from the first's squared errors on rows that it had not seen.

    Args:
        components: As for `linear`.
    """
    return _baseline(_Solver(_fit_votes, _votes, _fit_forests, _forests), num_classes, components)


METHODS = {"prior": prior, "linear": linear, "boosting": boosting}


def _baseline(
    solver: _Solver, num_classes: int | Gaussian, components: int | None = None
) -> Baseline:
    """The solver on flat inputs, which are reduced to `components` if that is given."""
    fit: Callable[[Split, Split], Arrays]
    output: Callable[[_Solver, Arrays, jax.Array], Prediction | Mixture]
    if isinstance(num_classes, Gaussian):
        host, output = Host(num_classes.units), _mixture
        fit = functools.partial(_regress, solver, num_classes.units)
    else:
        host, output = Host(), _prediction
        fit = functools.partial(solver.classify, num_classes)

    def solve(*splits: Split) -> Arrays:
        flat = [Split(np.asarray(x).reshape(len(x), -1), np.asarray(y)) for x, y in splits]
        with _SKLEARN:
            with _threads(flat[0]):
                if model := _principal_axes(flat[0].x, components):
                    flat = [Split((x - model["centre"]) @ model["axes"], y) for x, y in flat]
            with _threads(flat[0]):
                model |= fit(*flat)
        return {k: v.astype("f4" if v.dtype.kind == "f" else "i4") for k, v in model.items()}

    def inputs(model: Arrays, x: jax.Array) -> jax.Array:
        h = x.reshape(len(x), -1)
        if "axes" not in model:
            return h
        return jnp.dot(h - model["centre"], model["axes"], precision="highest")

    def predict(model: Arrays, key: Key, x: jax.Array) -> Prediction | Mixture:
        model = jax.tree.map(jnp.asarray, model)
        return output(solver, model, inputs(model, x))

    return Baseline(solve, predict, lambda model, x: inputs(model, x)[None], host)


def _prediction(solver: _Solver, model: Arrays, h: jax.Array) -> Prediction:
    return from_samples(solver.logits(model, h)[None])


def _regress(solver: _Solver, units: Units, *splits: Split) -> Arrays:
    units = units.refitted(splits[0].y)
    model, errors = solver.regress(*(Split(x, units.standard(y).astype(float)) for x, y in splits))
    return model | {"factor": np.maximum(np.mean(errors**2, keepdims=True), _MIN_VARIANCE)}


def _mixture(solver: _Solver, model: Arrays, h: jax.Array) -> Mixture:
    mean, variance = solver.moments(model, h)
    variance = model["factor"] * variance
    return Mixture(mean[None], jnp.sqrt(variance)[None], {"total_variance": variance})


def _fit_shares(num_classes: int, train: Split, validation: Split) -> Arrays:
    counts = np.bincount(train.y, minlength=num_classes) + 0.5
    return {"bias": np.log(counts / counts.sum())}


def _shares(model: Arrays, h: jax.Array) -> jax.Array:
    return jnp.tile(model["bias"], (len(h), 1))


def _fit_constant(train: Split, validation: Split) -> tuple[Arrays, Array]:
    return {}, validation.y


def _constant(model: Arrays, h: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jnp.zeros(len(h)), jnp.ones(len(h))


def _fit_logistic(num_classes: int, train: Split, validation: Split) -> Arrays:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    estimator, tried = LogisticRegression(max_iter=300, warm_start=True), []
    for strength in _STRENGTHS:
        # A penalty too weak to converge under is judged on validation data like any other.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            estimator.set_params(C=strength).fit(*train)
        columns, bias = _placement(estimator.classes_, num_classes)
        model = {"kernel": estimator.coef_.T @ columns}
        model["bias"] = estimator.intercept_ @ columns + bias[0]
        logits = validation.x @ model["kernel"] + model["bias"]
        tried.append((metrics.nll(logits, validation.y), model))
        if len(tried) > 2 and tried[-1][0] > tried[-2][0] > tried[-3][0]:
            break
    return min(tried, key=lambda each: each[0])[1]


def _logistic(model: Arrays, h: jax.Array) -> jax.Array:
    return jnp.dot(h, model["kernel"], precision="highest") + model["bias"][None]


def _fit_ridge(train: Split, validation: Split) -> tuple[Arrays, np.ndarray]:
    """`root` is a factor of the weights' covariance, over the noise's variance."""
    centre = train.x.mean(0, float, keepdims=True)
    x, held = train.x - centre, validation.x - centre
    spectrum, axes = np.linalg.eigh(x.T @ x)
    kernels = axes @ ((train.y @ x @ axes)[:, None] / np.add.outer(spectrum, _PENALTIES))
    errors = held @ kernels - validation.y[:, None]
    best = np.square(errors).mean(0).argmin()
    root = axes / np.sqrt(spectrum.clip(0) + _PENALTIES[best])
    model = {"origin": centre, "kernel": kernels[:, best], "root": root}
    return model, errors[:, best] / np.sqrt(1 + np.square(held @ root).sum(1))


def _ridge(model: Arrays, h: jax.Array) -> tuple[jax.Array, jax.Array]:
    mean, spread = (
        jnp.dot(h - model["origin"], model[name], precision="highest")
        for name in ("kernel", "root")
    )
    return mean, 1 + jnp.square(spread).sum(1)


def _fit_votes(num_classes: int, train: Split, validation: Split) -> Arrays:
    from sklearn.ensemble import HistGradientBoostingClassifier

    columns, bias = _placement(np.unique(train.y), num_classes)

    def nll(raw: np.ndarray) -> float:
        return metrics.nll(raw.reshape(len(raw), -1) @ columns + bias, validation.y)

    make = functools.partial(HistGradientBoostingClassifier, **fixed_settings(train))
    tried = (grow(make(max_depth=depth), train, validation.x, nll) for depth in DEPTHS)
    return min(tried, key=lambda each: each[0])[1] | {"columns": columns, "bias": bias}


def _votes(model: Arrays, h: jax.Array) -> jax.Array:
    return jnp.dot(forest(model, h), model["columns"], precision="highest") + model["bias"]


def _fit_forests(train: Split, validation: Split) -> tuple[Arrays, np.ndarray]:
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.model_selection import cross_val_predict

    def grown(y: Array, judge: Callable[[Array], float], **settings: object) -> tuple:
        estimator = HistGradientBoostingRegressor(**fixed_settings(train) | settings)
        return *grow(estimator, Split(train.x, y), validation.x, judge), estimator

    def nll(mean: Array, variance: Array | float = 1.0) -> float:
        """Up to a constant, with the best factor on the variance."""
        factor = max(np.mean((validation.y - mean) ** 2 / variance), _MIN_VARIANCE)
        return np.mean(np.log(factor * variance)) / 2

    tried = (grown(train.y, nll, max_depth=depth) for depth in DEPTHS)
    _, model, mean, estimator = min(tried, key=lambda each: each[0])
    squares = (cross_val_predict(estimator, *train, cv=2) - train.y) ** 2 + _MIN_VARIANCE
    _, noise, variance, _ = grown(squares, lambda v: nll(mean, v), loss="gamma", max_depth=3)
    model |= {f"noise_{name}": array for name, array in noise.items()}
    return model, (validation.y - mean) / np.sqrt(variance)


def _forests(model: Arrays, h: jax.Array) -> tuple[jax.Array, jax.Array]:
    noise = {k.removeprefix("noise_"): v for k, v in model.items() if k.startswith("noise_")}
    return forest(model, h)[:, 0], jnp.exp(forest(noise, h)[:, 0])


def _threads(train: Split) -> threadpoolctl.threadpool_limits:
    importlib.import_module("sklearn")  # Only a library that is loaded can be limited.
    return threadpoolctl.threadpool_limits(1 if train.x.size < _THREADED_VALUES else None)


def _principal_axes(x: Array, components: int | None) -> Arrays:
    if x.shape[1] <= (components or math.inf):
        return {}
    from sklearn.decomposition import PCA

    found = PCA(min(components or 0, len(x)), random_state=0).fit(x[:_PROJECTED_ROWS])
    return {"centre": found.mean_[None], "axes": found.components_.T}


def _placement(classes: np.ndarray, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The matrix `[K, C]` and the bias `[1, C]` from scikit-learn's outputs to logits.

    It has outputs only for the classes that it saw, and for two a single one: their difference.
    """
    columns = np.eye(num_classes)[classes]
    bias = _ABSENT * (1 - columns.sum(0, keepdims=True))
    return np.diff(columns, axis=0) / 2 if len(classes) == 2 else columns, bias
