import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from uqjax.nets.cnn import CNN

IMAGES = np.random.default_rng(0).random((4, 11, 8, 2), np.float32)


class Textbook(nn.Module):
    """The blocks in the paper's order, from Flax's own layers."""

    cnn: CNN

    @nn.compact
    def __call__(self, x, train):
        cnn = self.cnn
        for i, width in enumerate(cnn.features):
            window = (cnn.kernel_size,) * 2
            y = nn.Conv(width, window, use_bias=not cnn.batch_norm, name=f"conv{i}")(x)
            if cnn.batch_norm:
                y = nn.BatchNorm(not train, momentum=0.9, name=f"norm{i}")(y)
            if cnn.residual:
                y += x @ jnp.eye(x.shape[-1], width)
            x = nn.max_pool(nn.relu(y), (2, 2), (2, 2))
        return x


def random_variables(cnn):
    """Variables whose BatchNorm scales have both signs."""
    rng = np.random.default_rng(1)

    def draw(path, like):
        values = rng.standard_normal(like.shape, np.float32)
        if path[-1].key == "scale":
            return np.abs(values) * np.resize(np.float32([1, -1]), like.shape)
        return np.abs(values) + 1 if path[-1].key == "var" else values / 2

    shapes = jax.eval_shape(cnn.init, jax.random.key(0), IMAGES)
    return jax.tree_util.tree_map_with_path(draw, shapes)


@pytest.mark.parametrize(
    ("settings", "train"),
    [
        pytest.param({}, True, marks=pytest.mark.smoke),
        ({}, False),
        ({"kernel_size": 1}, False),
        ({"residual": True}, True),
        ({"batch_norm": False, "kernel_size": 5}, True),
    ],
)
@jax.default_matmul_precision("highest")
def test_equals_the_textbook_network_to_second_order(settings, train):
    cnn = CNN((6, 4), **settings)
    variables = random_variables(cnn)

    def results(net):
        def loss(params, x):
            y, stats = net.apply({**variables, "params": params}, x, train, mutable="batch_stats")
            return jnp.sin(y).sum(), (y, stats)

        def penalty(params):
            gradients, outputs = jax.grad(loss, (0, 1), has_aux=True)(params, IMAGES)
            return jnp.square(gradients[1]).mean(), (gradients, outputs)

        return jax.tree.leaves(jax.jit(jax.grad(penalty, has_aux=True))(variables["params"]))

    for ours, expected in zip(results(cnn), results(Textbook(cnn)), strict=True):
        np.testing.assert_allclose(ours, expected, atol=3e-4 * np.abs(expected).max())


def test_bfloat16_keeps_float32_variables_outputs_and_gradients():
    exact, rough = CNN((6, 4)), CNN((6, 4), dtype="bfloat16")
    variables = random_variables(rough)

    def results(net):
        def loss(variables):
            y, stats = net.apply(variables, IMAGES, True, mutable="batch_stats")
            return y.sum(), (y, stats)

        return jax.jit(jax.grad(loss, has_aux=True))(variables)

    ours, expected = results(rough), results(exact)
    assert {leaf.dtype for leaf in jax.tree.leaves(ours)} == {np.dtype("float32")}
    assert 0 < np.abs(ours[1][0] - expected[1][0]).max() < 0.1
    rough_step, step = (ravel_pytree(found[0]["params"])[0] for found in (ours, expected))
    assert np.linalg.norm(rough_step - step) < 0.2 * np.linalg.norm(step)


def test_convolutions_can_be_intercepted():
    cnn, seen = CNN((6, 4)), []

    def record(call, args, kwargs, context):
        if isinstance(context.module, nn.Conv) and context.method_name == "__call__":
            seen.append(context.module.name)
        return call(*args, **kwargs)

    with nn.intercept_methods(record):
        jax.eval_shape(cnn.init, jax.random.key(0), IMAGES)
    assert seen == ["conv0", "conv1"]


def test_a_list_of_widths_is_hashable():
    assert hash(CNN([6, 4])) == hash(CNN((6, 4)))


@pytest.mark.parametrize(
    "settings",
    [{"features": ()}, {"features": 8}, {"features": (8, 0)}, {"kernel_size": 0}, {"dtype": "int"}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        CNN(**settings)


@pytest.mark.parametrize("shape", [(2, 784), (2, 28, 28), (2, 7, 28, 1)])
def test_inputs_must_be_large_enough_images(shape):
    with pytest.raises(ValueError, match="at least 8 x 8"):
        CNN().init(jax.random.key(0), np.zeros(shape, np.float32))
