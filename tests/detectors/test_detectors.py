"""Detectors beside closed forms and float64 references, on the host and under JAX."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import special
from scipy.spatial import distance

from uqjax import UsageError, attacks, detectors, metrics
from uqjax.detectors import neighbours
from uqjax.errors import DataWarning

IDENTITY = np.eye(2), np.zeros(2)
FITS = {
    "knn": lambda h, y, head: detectors.knn(h, 5),
    "mahalanobis": lambda h, y, head: detectors.mahalanobis(h, y),
    "relative": lambda h, y, head: detectors.mahalanobis(h, y, relative=True),
    "normalized": lambda h, y, head: detectors.mahalanobis(h, y, normalize=True),
    "vim": lambda h, y, head: detectors.vim(h, head),
    "react": lambda h, y, head: detectors.react(h, head),
    "scale": lambda h, y, head: detectors.scale(h, head),
}
every_detector = pytest.mark.parametrize("name", FITS)


def network(size=300, width=12, classes=4, seed=0):
    rng = np.random.default_rng(seed)
    means, y = rng.normal(size=(classes, width)), np.arange(size + 40) % classes
    h = np.maximum(2 * means[y] + rng.normal(size=(len(y), width)) + 1, 0).astype(np.float32)
    return h[:size], y[:size], (means, rng.normal(size=classes)), h[size:]


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def reference(name, h, y, head, x):
    """Each paper's formula as it is printed, in float64."""
    h, x, (w, b) = h.astype(float), x.astype(float), head

    def energy(x):
        return -special.logsumexp(x @ w.T + b, axis=1)

    def gaussians(h, y, x):
        means = np.stack([h[y == c].mean(0) for c in np.unique(y)])
        precision = np.linalg.inv(np.cov((h - means[y]).T, ddof=0))
        return distance.cdist(x, means, "mahalanobis", VI=precision).min(1) ** 2

    def vim():
        origin = -np.linalg.pinv(w) @ b
        minor = np.linalg.svd(h - origin, full_matrices=False)[2][h.shape[1] // 2 :].T
        train, new = (np.linalg.norm((a - origin) @ minor, axis=1) for a in (h, x))
        return (h @ w.T + b).max(1).mean() / train.mean() * new + energy(x)

    top = np.sort(x)[:, round(0.85 * x.shape[1]) :].sum(1, keepdims=True)
    return {
        "knn": lambda: np.sort(distance.cdist(unit(x), unit(h)))[:, 4],
        "mahalanobis": lambda: gaussians(h, y, x),
        "relative": lambda: gaussians(h, y, x) - gaussians(h, 0 * y, x),
        "normalized": lambda: gaussians(unit(h), y, unit(x)),
        "vim": vim,
        "react": lambda: energy(np.minimum(x, np.percentile(h, 90))),
        "scale": lambda: energy(x * np.exp(x.sum(1, keepdims=True) / top)),
    }[name]()


@pytest.mark.smoke
def test_values_by_hand():
    cross = np.array([[1, 0], [-1, 0], [0, 2], [0, -2]])
    two = detectors.mahalanobis(np.r_[cross, cross + np.array([10, 0])], [0] * 4 + [1] * 4)
    assert two([[1, 2]]) == approx([4], rel=1e-5)
    inside, outside = detectors.mahalanobis(cross[:2], [0, 0])([[2, 0], [2, 1]])
    assert inside == approx(4, rel=1e-5)
    assert 1e4 < outside < np.inf
    assert detectors.mahalanobis(cross[:2], [0, 0], ridge=0)([[2, 1]]) == approx([4])

    bank = [[2, 0], [0, 3], [-4, 0]]
    found = [detectors.knn(bank, k)([[3, 4]])[0] for k in (1, 2, 3)]
    assert found == approx([0.632456, 0.894427, 1.788854], abs=1e-6)
    with pytest.raises(UsageError, match="k is 4, but there are only 3"):
        detectors.knn(bank, 4)

    vim = detectors.vim([[4, 1], [4, -1]], IDENTITY, dim=1)
    assert vim([[200, 1], [300, 1], [0, 2]]) == approx([-196, -296, 5.873072])
    react = detectors.react([[0, 1], [2, 3], [4, 4], [1, 4], [4, 2]], IDENTITY)
    assert react([[10, 1]])[0] == react([[10, 1], [99, 99]])[0] == approx(-4.048587)


@every_detector
def test_a_detector_follows_its_formula_on_the_host_and_under_jit(name):
    h, y, head, x = network()
    detector, expected = FITS[name](h, y, head), reference(name, h, y, head, x)
    assert detector(x) == approx(expected, rel=1e-4, abs=1e-4)
    assert detector(x[3:4]) == approx(detector(x)[3:4], rel=1e-9)

    def with_gradient(detector, x):
        scores, pull_back = jax.vjp(detector, x)
        return scores, pull_back(jnp.ones_like(scores))[0]

    program = jax.jit(with_gradient).trace(detector, np.r_[x, 0 * x[:1]])
    scores, slopes = program.lower().compile()(detector, np.r_[x, 0 * x[:1]])
    assert np.asarray(scores[:-1]) == approx(expected, rel=1e-3, abs=1e-3)
    assert np.isfinite(slopes).all()
    step = 1e-6 * np.random.default_rng(1).normal(size=x.shape)
    change = (detector(x + step) - detector(x - step)) / 2
    assert (np.asarray(slopes[:-1]) * step).sum(1) == approx(change, rel=0.01, abs=1e-8)
    text = str(program.jaxpr)
    assert text.count("dot_general[") == text.count("precision=(Precision.HIGHEST") > 0


@every_detector
@pytest.mark.parametrize("kind", ["dead", "zero rows", "negative", "rare class", "wide", "huge"])
def test_awkward_features_give_sound_scores(name, kind):
    h, y, head, x = network(*((12, 40) if kind == "wide" else ()))
    far = x[:, ::-1].copy()
    if kind == "dead":
        h[:, 3:], x[:, 3:] = 0, 0
    if kind == "zero rows":
        h[:9], x[:1], far[:1] = 0, 0, 0
    if kind == "negative":
        h, x, far = h - 9, x - 9, far - 9
    if kind == "rare class":
        y[0] = 17
    if kind == "huge":
        h, x, far = 1e20 * h, 1e20 * x, 1e20 * far
    detector = FITS[name](h, y, head)
    assert np.isfinite(detector(np.r_[x, far])).all()
    assert len(np.unique(detector(x))) > 10
    if name in ("knn", "mahalanobis", "normalized", "vim") and kind != "wide":
        assert metrics.auroc(detector(x), detector(far)) > 0.85


@pytest.mark.parametrize("k", [1, 7, 150])
def test_the_blocked_search_is_exact_on_a_sorted_bank_with_copies(k, monkeypatch):
    h, y, _, x = network(1003, 6)
    h, x = h[np.argsort(y)] + np.float32(0.01), x + np.float32(0.01)
    h[500:520] = x[0]
    expected = np.sort(distance.cdist(unit(x.astype(float)), unit(h.astype(float))))[:, k - 1]
    assert detectors.knn(h, k)(x) ** 2 == approx(expected**2, abs=1e-6)
    monkeypatch.setattr(neighbours, "_COPIED_VALUES", 0)
    monkeypatch.setattr(neighbours, "_BLOCK_VALUES", 6 * 131)
    monkeypatch.setattr(neighbours, "_PRODUCT_VALUES", 4 * 131)
    large = detectors.knn(h, k)
    assert np.shares_memory(large.bank, h)
    assert large(x) ** 2 == approx(expected**2, abs=1e-6)
    assert np.square(jax.jit(large)(x)) == approx(expected**2, abs=1e-6)


def test_knn_tells_apart_rows_that_are_nearly_parallel():
    h, _, _, x = network()
    h, x = h.astype(float) + 1e4, x.astype(float) + 1e4
    assert detectors.knn(h, 5)(x) == approx(reference("knn", h, None, (None, None), x), rel=1e-4)


def test_mapped_features_are_never_widened_whole(tmp_path, monkeypatch):
    h, y, head, _ = network(200_000, 32)
    np.save(tmp_path / "features.npy", h)
    mapped = np.load(tmp_path / "features.npy", mmap_mode="r")
    monkeypatch.setattr(neighbours, "_COPIED_VALUES", 2**19)
    monkeypatch.setattr(neighbours, "_BLOCK_VALUES", 2**19)
    monkeypatch.setattr(detectors.activations, "_POOLED_VALUES", 2**19)
    tracemalloc.start()
    for name, fit in FITS.items():
        tracemalloc.reset_peak()
        fit(mapped, y, head)(mapped[:20] if name == "knn" else mapped)
        assert tracemalloc.get_traced_memory()[1] < 1.5 * h.nbytes, name
    tracemalloc.stop()


def test_a_linear_head_is_recovered():
    h, _, (weight, bias), _ = network()
    h = h * np.geomspace(1e-4, 1e4, 12)
    weight = weight / np.geomspace(1e-4, 1e4, 12)
    h[:, 5], weight[:, 5] = 0.1, 0
    found = detectors.linear_head(h, h @ weight.T + bias)
    assert found.weight == approx(weight, rel=1e-6)
    assert found.bias == approx(bias)
    with pytest.warns(DataWarning, match="not linear"):
        detectors.linear_head(h, 2 * special.softmax(h @ weight.T, axis=1))
    with pytest.raises(UsageError, match="holds probabilities"):
        detectors.linear_head(h, special.softmax(h @ weight.T, axis=1))
    with pytest.warns(DataWarning, match="5 rows cannot determine"):
        detectors.linear_head(h[:5], h[:5] @ weight.T)


def test_scores_of_logits():
    logits = np.random.default_rng(0).normal(size=(3, 20, 130))
    p = np.sort(special.softmax(logits, axis=-1))[..., -100:]
    assert detectors.gen(logits) == approx(((p * (1 - p)) ** 0.1).sum(-1).mean(0))
    assert detectors.max_logit(logits) == approx(-logits.max(-1).mean(0))
    # Here 1 - p rounds to zero, while its tenth root is far from it.
    sure = np.array([[50.0, 0], [0, -np.inf]])
    assert detectors.gen(sure) == approx([2 * np.exp(-5), 0])
    for score in (detectors.gen, detectors.max_logit):
        values, slopes = jax.jit(jax.value_and_grad(lambda z, f=score: f(z).sum()))(sure)
        assert values == approx(score(sure).sum(), rel=1e-5)
        assert np.isfinite(slopes).all()
        with pytest.raises(UsageError, match="row 1 holds NaN"):
            score([[0, 1], [0, np.nan]])


def test_the_adaptive_attack_lowers_a_detector():
    h, y, (weight, bias), x = network()
    detector, y = detectors.mahalanobis(h, y), y[: len(x)]

    def logits_fn(key, x):
        return x @ weight.T + bias[None]

    settings, problem = {"steps": 30, "bounds": None}, (jax.random.key(0), logits_fn, x, y)
    blind = attacks.pgd(4.0, **settings)(*problem)
    aware = attacks.adaptive(4.0, lambda key, x: detector(x), **settings)(*problem)
    assert (logits_fn(None, aware).argmax(1) != y).mean() > 0.9
    assert np.median(detector(aware)) < np.median(detector(blind)) / 3


def test_labels_and_tensors_in_any_form(peer):
    torch = peer("torch")
    h, y, (weight, bias), x = network()
    expected = detectors.mahalanobis(h, y)(x)
    for labels in (np.array(list("abcd"))[y], np.eye(4)[y], y[:, None], torch.tensor(10 * y - 1)):
        pooled = torch.tensor(h, requires_grad=True)[:, :, None, None]
        assert detectors.mahalanobis(pooled, labels)(jnp.asarray(x)) == approx(expected)
    head = torch.nn.Parameter(torch.tensor(weight)), torch.tensor(bias)
    assert detectors.vim(h, head)(x) == approx(detectors.vim(h, (weight, bias))(x))


H, Y, HEAD, X = network()
HOLED = np.where(np.arange(300)[:, None] == 280, np.nan, H)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: detectors.knn(HOLED), "row 280 holds NaN"),
        (lambda: detectors.knn(H)(HOLED), "row 280 holds NaN"),
        (lambda: detectors.knn(H)(X[:, :5]), "5 columns, but the detector was fitted on 12"),
        (lambda: detectors.knn(H[None]), "each member of an ensemble"),
        (lambda: detectors.knn(np.broadcast_to(1.0, (99, 20_000))), "the limit is 16,384"),
        (lambda: jax.jit(detectors.knn)(H), "outside jit"),
        (lambda: detectors.mahalanobis(H, Y[1:]), r"shape \(299,\), but features has 300"),
        (lambda: detectors.mahalanobis(H, Y + 0.5), "no whole number"),
        (lambda: detectors.mahalanobis(H[:4], Y[:4]), "do not vary"),
        (lambda: detectors.mahalanobis(H, 0 * Y, relative=True), "two classes"),
        (lambda: detectors.vim(H, (HEAD[0].T, HEAD[1])), "Transpose a Flax kernel"),
        (lambda: detectors.vim(H, HEAD, dim=12), "no residual"),
        (lambda: detectors.react(H, HEAD[0]), "linear_head"),
        (lambda: detectors.react(H, HEAD, 0.9), "as 90 is"),
        (lambda: detectors.react(H * (H > 6), HEAD), "Raise the percentile"),
        (lambda: detectors.linear_head(H, X), "300 rows, but logits has 40"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake()
