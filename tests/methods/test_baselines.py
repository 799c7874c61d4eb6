import jax
import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

import uqjax
from uqjax import metrics
from uqjax.methods import baselines, trees
from uqjax.types import Split


def draw(rule, size, seed):
    x = np.random.default_rng(seed).normal(size=(size, 3)).astype(np.float32)
    return Split(x, rule(x).astype(np.int32))


def fitted(factory, rule, num_classes=2, **settings):
    """The log-probabilities of new rows, and those rows."""
    method, new = factory(None, num_classes, **settings), draw(rule, 500, 2)
    model = method.solve(draw(rule, 500, 0), draw(rule, 200, 1))
    return uqjax.predict(method, model, jax.random.key(0), new.x).log_probs, new


def test_the_prior_gives_every_row_the_training_shares():
    def rare(x):
        return x[:, 0] > 1

    log_probs, _ = fitted(baselines.prior, rare)
    np.testing.assert_allclose(np.exp(log_probs[:, 1]), draw(rare, 500, 0).y.mean(), atol=1e-3)


def test_the_linear_model_finds_the_true_probabilities():
    def noisy(x):
        return 2 * x[:, 0] + np.random.default_rng(len(x)).logistic(size=len(x)) > 0

    log_probs, (x, _) = fitted(baselines.linear, noisy)
    assert np.abs(np.exp(log_probs[:, 1]) - jax.nn.sigmoid(2 * x[:, 0])).mean() < 0.04


def test_tuning_finds_the_depth_that_an_interaction_needs():
    log_probs, (_, y) = fitted(baselines.boosting, lambda x: x[:, 0] * x[:, 1] > 0)
    assert metrics.accuracy(log_probs, y) > 0.93


@pytest.mark.parametrize("factory", [baselines.linear, baselines.boosting])
def test_a_class_without_examples_keeps_its_place(factory):
    log_probs, (_, y) = fitted(factory, lambda x: 2 * (x[:, 0] > 0), 3)
    assert metrics.accuracy(log_probs, y) > 0.95
    assert np.exp(log_probs[:, 1]).max() < 1e-6


@pytest.mark.parametrize("num_classes", [2, 4])
def test_stored_trees_predict_as_scikit_learn_does_even_at_their_cuts(num_classes):
    x, y = draw(lambda x: np.floor(2 * x[:, 0] * x[:, 1]) % num_classes, 400, 0)
    with threadpool_limits(1):
        estimator = HistGradientBoostingClassifier(max_iter=8, max_depth=6).fit(x, y)
        model = trees.trees(estimator, 8)
        x = np.concatenate([x, np.tile(model["cut"][:, None], 3)])
        expected = estimator.decision_function(x).reshape(len(x), -1)
    found = jax.jit(trees.forest)(model, x)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_trees_that_were_copied_wrongly_are_refused(monkeypatch):
    def swapped(*args, copy=trees.trees):
        model = copy(*args)
        return model | {"children": model["children"][::-1]}

    monkeypatch.setattr(trees, "trees", swapped)
    with pytest.raises(uqjax.UsageError, match="cannot copy"):
        fitted(baselines.boosting, lambda x: x[:, 0] > 0)


def regressed(factory, mean, scale, unit=1.0):
    """The predicted means and scales of new rows, and the true ones, all without the `unit`."""

    def part(size, seed):
        x = np.random.default_rng(seed).normal(size=(size, 3)).astype(np.float32)
        return Split(x, unit * np.random.default_rng(seed + 9).normal(50 + mean(x), scale(x)))

    train, x = part(1000, 0), part(500, 2).x
    method = factory(None, uqjax.Gaussian.of(train.y))
    found = uqjax.predict(method, method.solve(train, part(500, 1)), jax.random.key(0), x)
    return found.mean[0] / unit - 50, found.scale[0] / unit, mean(x), scale(x)


def test_the_prior_and_ridge_regression_find_their_gaussians():
    line = (lambda x: 3 * x[:, 0].astype(float), lambda x: 0.5)
    mean, scale, true, _ = regressed(baselines.linear, *line, unit=1e-9)
    assert np.std(mean - true) < 0.1
    np.testing.assert_allclose(scale, 0.5, rtol=0.1)
    assert scale[abs(true).argmax()] > np.median(scale)
    mean, scale, *_ = regressed(baselines.prior, *line, unit=1e9)
    np.testing.assert_allclose(mean, 3 * draw(np.sign, 1000, 0).x[:, 0].mean(), atol=0.05)
    np.testing.assert_allclose(scale, np.hypot(3, 0.5), rtol=0.1)


def test_boosting_finds_a_step_in_the_mean_and_one_in_the_noise():
    steps = (lambda x: 1.0 * (x[:, 0] > 0), lambda x: np.where(x[:, 1] > 0, 1, 0.3))
    mean, scale, true, noise = regressed(baselines.boosting, *steps)
    assert np.median(abs(mean - true)) < 0.1
    for level in (0.3, 1):
        assert np.median(scale[noise == level]) == pytest.approx(level, rel=0.25)
