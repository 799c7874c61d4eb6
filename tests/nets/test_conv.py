import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from uqjax.nets.conv import Conv
from uqjax.training import placement

CASES = {  # Input channels and settings, which between them take every route.
    "same": (5, {"kernel_size": (3, 3)}),
    "thin": (1, {"kernel_size": (3, 3)}),
    "valid": (5, {"kernel_size": (3, 4), "padding": "VALID"}),
    "lopsided": (7, {"kernel_size": (2, 3), "padding": ((3, 0), (1, 2))}),
    "strided": (5, {"kernel_size": (3, 3), "strides": (2, 3)}),
    "pointwise": (5, {"kernel_size": (1, 1), "strides": 2}),
    "stem": (3, {"kernel_size": (7, 7), "strides": 2, "padding": 3}),
    "wide": (64, {"features": 72, "kernel_size": (3, 3)}),
    "wide_lopsided": (64, {"features": 64, "kernel_size": (3, 3), "padding": ((3, 0), (1, 0))}),
    "dilated": (5, {"kernel_size": (3, 3), "kernel_dilation": 2}),
    "grouped": (4, {"kernel_size": (3, 3), "feature_group_count": 2}),
}


@pytest.fixture(autouse=True)
def winograd_at_any_size(monkeypatch):
    monkeypatch.setattr("uqjax.nets.conv._WINOGRAD_PRODUCTS", 0)


def problem(case, leading=()):
    """Our layer and Flax's as functions of `(x, kernel)`, with such a pair."""
    channels, settings = CASES[case]
    rng = np.random.default_rng(0)
    settings = {"features": 4, "use_bias": False} | settings
    inputs = channels // settings.get("feature_group_count", 1)
    shape = (*settings["kernel_size"], inputs, settings["features"])
    x = rng.standard_normal((*leading, 6, 8, 7, channels), np.float32)
    kernel = rng.standard_normal((*leading, *shape), np.float32) / np.float32(5)

    def function(layer):
        return lambda x, k: layer(**settings).apply({"params": {"kernel": k}}, x)

    return function(Conv), function(nn.Conv), x, kernel


def gradients(f):
    return jax.grad(lambda x, kernel: jnp.sin(f(x, kernel)).sum(), (0, 1))


def assert_close(ours, native):
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(native), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4 * np.abs(b).max(), strict=True)


@pytest.mark.parametrize(
    "case",
    [pytest.param(c, marks=[pytest.mark.smoke] if c in ("same", "wide") else []) for c in CASES],
)
def test_values_and_two_derivatives_equal_the_native_ones(case):
    ours, native, x, kernel = problem(case)

    def derivatives(f):
        def penalty(x, kernel):
            return sum(jnp.square(g).mean() for g in gradients(f)(x, kernel))

        return jax.jit(lambda *a: (f(*a), gradients(f)(*a), jax.grad(penalty, (0, 1))(*a)))

    assert_close(derivatives(ours)(x, kernel), derivatives(native)(x, kernel))


@pytest.mark.parametrize("case", ["same", "thin", "wide"])
@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_vmap_over_inputs_and_weights(case, axes):
    ours, native, *stacks = problem(case, leading=(2,))
    args = [stack[0] if axis is None else stack for stack, axis in zip(stacks, axes, strict=True)]
    assert_close(*(jax.jit(jax.vmap(gradients(f), axes))(*args) for f in (ours, native)))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="reads the CPU compiler's output")
@pytest.mark.parametrize("case", ["same", "strided"])
def test_loops_hold_only_convolutions_of_the_fast_kind(case):
    ours, _, xs, kernels = problem(case, leading=(2,))

    def slow_convolutions(f):
        def penalty_gradient(x):
            return jax.grad(lambda k: jnp.square(gradients(f)(x, k)[0]).sum())(kernels[0])

        text = jax.jit(lambda xs: jax.lax.map(penalty_gradient, xs)).lower(xs).compile().as_text()
        lines = re.findall(r" convolution\(.*", text)
        assert lines
        return [line for line in lines if "b01f_01io->b01f" not in line or "reversal" in line]

    assert slow_convolutions(ours) == []


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_accelerators_get_the_native_convolution(platform):
    ours, _, x, kernel = problem("same")
    text = jax.export.export(jax.jit(gradients(ours)), platforms=[platform])(
        x, kernel
    ).mlir_module()
    assert text.count("stablehlo.convolution") == 3
    assert "dot_general" not in text


def test_an_empty_batch_gives_an_empty_result():
    ours, _, x, kernel = problem("thin")
    assert ours(x[:0], kernel).shape == (0, 8, 7, 4)


def test_a_wide_layer_takes_under_half_the_operations_and_rounds_as_little():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((8, 14, 14, 128), np.float32)
    kernel = rng.standard_normal((3, 3, 128, 128), np.float32)

    def apply(x):
        return Conv(128, (3, 3), use_bias=False).apply({"params": {"kernel": kernel}}, x)

    padded = np.pad(x.astype(float), [(0, 0), (1, 1), (1, 1), (0, 0)])
    exact = sum(padded[:, i : i + 14, j : j + 14] @ kernel[i, j] for i, j in np.ndindex(3, 3))
    np.testing.assert_allclose(jax.jit(apply)(x), exact, atol=1e-6 * np.abs(exact).max())
    assert jax.jit(apply).lower(x).cost_analysis()["flops"] < 0.5 * 2 * kernel.size * 8 * 14 * 14


def test_an_accelerators_memory_estimate_leaves_out_the_arrays_of_the_cpu(monkeypatch):
    ours, native, x, kernel = problem("wide")
    monkeypatch.setattr(placement, "on_cpu", lambda: False)
    found, plain = (placement.footprint(jax.make_jaxpr(f)(x, kernel)) for f in (ours, native))
    assert plain <= found < 3 * plain
