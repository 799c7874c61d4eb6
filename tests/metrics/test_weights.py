"""Every metric with weights and masks: on the host, and under `jit` and `vmap` on 8 devices."""

import operator
import os
import pickle
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose
from pytest import approx  # noqa: PT013

from uqjax import UsageError
from uqjax import metrics as m
from uqjax.metrics import regression as r
from uqjax.metrics import streaming

SHAPE, CLASSES = (8, 6), 4


def draw(seed):
    """Arrays whose first axes are `SHAPE`, with many ties, and whole weights."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 1.5, (20, 2, CLASSES))[rng.integers(20, size=SHAPE)]
    columns = {
        "logits": logits,
        "soft": rng.dirichlet(np.ones(CLASSES), SHAPE),
        "scores": rng.integers(9, size=SHAPE),
        "others": rng.integers(3, 12, size=SHAPE),
        "y": rng.normal(size=SHAPE),
    }
    labels = (logits[..., 0, :] + rng.gumbel(size=(*SHAPE, CLASSES))).argmax(-1)
    arrays = {name: column.astype(np.float32) for name, column in columns.items()}
    return arrays | {"labels": labels}, rng.integers(4, size=SHAPE).astype(np.float32)


def spoiled(arrays, weights):
    """The arrays with rubbish wherever the weight is 0."""
    arrays = {name: array.copy() for name, array in arrays.items()}
    for name, array in arrays.items():
        array[weights == 0] = -100 if name == "labels" else np.nan
    return arrays


def everything(arrays, w=None):
    x, soft, s, o, y, labels = map(
        arrays.get, ("logits", "soft", "scores", "others", "y", "labels")
    )
    one, both = x[..., 0, :], {"weights_in": w, "weights_out": w}
    mean, scale = (x[..., c].transpose(-1, *range(y.ndim)) for c in (0, 1))
    curve = m.reliability_curve(one, labels, 4, weights=w)
    return {
        "evaluate": m.evaluate(x, labels, x / 2, weights=w, ood_weights=w, sample_axis=-2),
        "labels": [f(one, labels, weights=w) for f in (m.accuracy, m.nll, m.brier, m.ece)],
        "soft": [f(one, soft, weights=w) for f in (m.accuracy, m.nll, m.brier, m.ece)],
        "bins": [curve[1:], m.max_calibration_error(one, labels, 5, True, weights=w)],
        "classwise": m.classwise_ece(one, labels, weights=w),
        "temperature": m.fit_temperature(one, labels, w),
        "detection": [f(s, o, **both) for f in (m.auroc, m.aupr, m.fpr_at_tpr)],
        "areas": [f(s, y**2, w) for f in (m.aurc, m.augrc, m.excess_aurc)],
        "cuts": [m.error_at_rejection(s, y > 0, 0.35, w), m.coverage_at_risk(s, y > 0, 0.5, w)],
        "sets": [m.set_coverage(one > 0, labels, w), m.set_size(one > 0, w)],
        "regression": r.evaluate(mean, 0.1 + scale**2, y, weights=w),
        "draws": r.crps_of_draws(mean, y, weights=w),
        "multilabel": m.multilabel.evaluate(one, soft > 0.3, w),
    }


def assert_same(found, expected, tolerance=1e-5):
    def check(path, a, b):
        assert_allclose(a, b, tolerance, tolerance, err_msg=jax.tree_util.keystr(path))

    jax.tree.map_with_path(check, found, expected)


@pytest.mark.parametrize("seed", range(5))
def test_whole_weights_repeat_rows_and_a_mask_drops_them(seed):
    arrays, counts = draw(seed)
    for weights in (counts, counts > 1):
        rows = np.arange(weights.size).repeat(weights.ravel().astype(int))
        repeated = {k: v.reshape(-1, *v.shape[2:])[rows] for k, v in arrays.items()}
        assert_same(everything(spoiled(arrays, weights), weights), everything(repeated), 1e-7)
        flat = arrays["scores"], arrays["others"]
        for curve, extra in ((m.roc_curve, [weights] * 2), (m.risk_coverage, [weights])):
            found, whole = curve(*flat, *extra), curve(repeated["scores"], repeated["others"])
            points = [set(map(tuple, np.round(each[:2], 9).T)) for each in (found, whole)]
            assert whole[0][-1] == found[0][-1] == 1
            assert points[0] <= points[1]


def test_weights_that_sum_to_one_give_the_same():
    arrays, weights = draw(0)
    found, expected = everything(arrays, np.float64(weights) / 128), everything(arrays, weights)
    del found["bins"][0], expected["bins"][0]  # The curve's counts are sums of weights.
    assert_same(found, expected, 1e-7)


def test_a_masked_example_changes_no_gradient(quickly):
    def loss(arrays, labels, w):
        x, y = arrays["logits"], arrays["y"]
        real = r.nll(x[..., 0, 0], 9 + x[..., 0, 1], y, w)
        many = m.multilabel.evaluate(x[..., 0, :], arrays["soft"], w)["nll"]
        return m.nll(x, labels, w, -2) + m.brier(x[..., 0, :], arrays["soft"], w) + real + many

    arrays, weights = draw(0)
    gradient = quickly(jax.grad(loss))
    clean, dirty = (
        gradient(a, a.pop("labels"), weights) for a in (dict(arrays), spoiled(arrays, weights))
    )
    assert_same(dirty, clean, 1e-7)
    assert (np.abs(dirty["logits"]).sum((2, 3)) > 0).tolist() == (weights > 0).tolist()


def on_eight_devices():
    """What the tests below look at, from a process of its own."""
    arrays, weights = draw(0)
    weights[-1] = 0  # One shard is all padding.
    arrays, found = spoiled(arrays, weights), {}
    batch = arrays["logits"][..., 0, :], arrays["labels"], weights
    empty = streaming.init(num_classes=CLASSES, scores="max_softmax")
    calibrate = m.fit_calibrator(batch[0], batch[1], "isotonic", ignore_index=-100)
    rule = m.fit_conformal(batch[0], batch[1], 0.2, "aps", seed=0, ignore_index=-100)

    for kind in (AxisType.Explicit, AxisType.Auto):
        mesh = jax.make_mesh((4, 2), ("data", "model"), axis_types=(kind,) * 2)
        rows, classes = (NamedSharding(mesh, P("data", *rest)) for rest in ([], [None, "model"]))
        split = jax.device_put(batch, (classes, rows, rows))
        lowered = jax.jit(streaming.update).trace(empty, *split)
        compiled = lowered.lower().compile()
        found[kind.name] = {
            "program": compiled.as_text(),
            "lowered": [lowered.lower(lowering_platforms=(p,)).as_text() for p in ("tpu", "cuda")],
            "state": streaming.compute(compiled(empty, *split)),
            "eager": m.ece(*split[:2], weights=split[2]),
        }
        if kind is AxisType.Explicit:
            cases = [(spoiled(*draw(seed)), draw(seed)[1]) for seed in range(5)]
            cases += [(arrays, each) for each in (weights, 0 * weights, weights - 1)]
            stacked = jax.tree.map(lambda *each: np.stack(each), *cases)
            with jax.set_mesh(mesh):
                mapped = jax.jit(jax.vmap(everything))(*jax.device_put(stacked, P(None, "data")))
            mapped = jax.device_get(mapped)
            found["jit"] = [jax.tree.map(operator.itemgetter(i), mapped) for i in range(len(cases))]
            clean = jax.device_put(np.nan_to_num(batch[0]), rows)
            each = [f(clean, sample_axis=None) for f in (m.predictive_entropy, calibrate, rule)]
            found["specs"] = [result.sharding.spec[0] for result in each]
            found["each"] = (
                each,
                [f(np.asarray(clean), None) for f in (m.predictive_entropy, calibrate, rule)],
            )
            found["refusals"] = []
            for bad in (split[0], abs(clean + 9) / abs(clean + 9).sum(-1, keepdims=True)):
                with pytest.raises(UsageError) as caught:
                    m.predictive_entropy(bad, sample_axis=None)
                found["refusals"].append(str(caught.value))

    def shard(*batch):
        return jax.lax.psum(streaming.update(empty, *batch), "data")

    mesh = jax.make_mesh((8,), ("data",), axis_types=(AxisType.Auto,))
    summed = jax.jit(jax.shard_map(shard, mesh=mesh, in_specs=P("data"), out_specs=P()))
    found["psum"] = streaming.compute(summed(*batch))
    host = everything(arrays, weights), streaming.compute(streaming.update(empty, *batch))
    return jax.device_get(found), *host


@pytest.fixture(scope="module")
def sharded():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu"}
    return pickle.loads(subprocess.check_output([sys.executable, __file__], env=environment))


@pytest.mark.slow
def test_eight_devices_give_the_hosts_values(sharded):
    found, expected, streamed = sharded
    assert_same(found["jit"][:6], [*(everything(*draw(seed)) for seed in range(5)), expected])
    for state in (found["psum"], found["Auto"]["state"], found["Explicit"]["state"]):
        assert_same(state, streamed)
        assert state["ece"] == approx(expected["labels"][3], abs=1e-6)


def test_no_weight_or_a_negative_one_gives_nan_under_jit(sharded):
    for found in sharded[0]["jit"][6:]:
        assert np.isnan(jax.tree.leaves(found | {"bins": found["bins"][1]})).all()


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_the_sharded_update_gathers_nothing_and_lowers_for_accelerators(sharded, kind):
    found = sharded[0][kind]
    assert "all-reduce" in found["program"]
    assert "all-gather" not in found["program"]
    assert all("stablehlo.exponential" in text for text in found["lowered"])
    assert not any("callback" in text for text in found["lowered"])


def test_concrete_sharded_arrays_are_reduced_where_they_are(sharded):
    found, expected, _ = sharded
    for kind in ("Auto", "Explicit"):
        value = found[kind]["eager"]
        assert isinstance(value, float)
        assert value == approx(expected["labels"][3], abs=1e-6)
        assert value == float(np.float32(value))  # The host would have used float64.
    assert found["specs"] == ["data"] * 3
    (entropy, log_probs, sets), host = found["each"]
    assert_same([entropy, np.exp(log_probs), sets], [host[0], np.exp(host[1]), host[2]], 1e-3)
    assert "holds NaN" in found["refusals"][0]
    assert "holds probabilities" in found["refusals"][1]


if __name__ == "__main__":
    pickle.dump(on_eight_devices(), sys.stdout.buffer)
