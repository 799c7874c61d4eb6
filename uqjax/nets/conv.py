"""A convolution whose gradients stay fast inside `scan` and `while` on the CPU.

XLA's CPU backend has quick kernels only for NHWC inputs with HWIO filters. It rewrites other
layouts, which autodiff makes, in the outermost computation alone; in a loop they run up to 100
times slower. Here every derivative is again such a convolution, or matrix products.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from uqjax.nets import winograd
from uqjax.nets.winograd import Padding

Strides: TypeAlias = tuple[int, ...]

_LAYOUT = lax.ConvDimensionNumbers((0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2))  # NHWC, HWIO, NHWC
_WINOGRAD_CHANNELS, _WINOGRAD_PRODUCTS = 64, 2**24


def conv_general_dilated(
    x: jax.Array,
    kernel: jax.Array,
    window_strides: Sequence[int],
    padding: str | Sequence[tuple[int, int]],
    **options: Any,
) -> jax.Array:
    """`lax.conv_general_dilated`, tuned on the CPU for plain two-dimensional convolutions."""
    native: Callable[..., jax.Array] = functools.partial(
        lax.conv_general_dilated, window_strides=window_strides, padding=padding, **options
    )
    dilations = (*(options.get("lhs_dilation") or ()), *(options.get("rhs_dilation") or ()))
    if (
        options.get("dimension_numbers") != _LAYOUT
        or options.get("feature_group_count", 1) != 1
        or x.size == 0
        or any(dilation != 1 for dilation in dilations)
    ):
        return native(x, kernel)
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], window_strides, padding)
    pads = tuple((low, high) for low, high in padding)

    def cpu(x: jax.Array, kernel: jax.Array) -> jax.Array:
        return _conv(x, kernel, tuple(window_strides), pads)

    return lax.platform_dependent(x, kernel, cpu=cpu, default=native)


class Conv(nn.Conv):
    """`nn.Conv` with the same settings, parameters and values, and fast gradients on the CPU.

    Derivatives of any order are in reverse mode: take a Hessian by `jacrev` twice, not `jacfwd`.
    """

    conv_general_dilated: Callable[..., jax.Array] | None = conv_general_dilated


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _conv(x: jax.Array, kernel: jax.Array, strides: Strides, padding: Padding) -> jax.Array:
    if _is_wide(x, kernel, strides):
        return winograd.conv(x, kernel, padding)
    if _is_thin(kernel.shape):
        *window, _, filters = kernel.shape
        patches = _patches(x, window, strides, padding)
        product = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, filters)
        return product.reshape(*patches.shape[:3], filters)
    return lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=_LAYOUT)


def _conv_forward(
    x: jax.Array, kernel: jax.Array, strides: Strides, padding: Padding
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return _conv(x, kernel, strides, padding), (x, kernel)


def _conv_backward(
    strides: Strides, padding: Padding, residuals: tuple[jax.Array, jax.Array], g: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, kernel = residuals
    # Otherwise XLA computes these again for every shifted copy.
    x, g = lax.optimization_barrier(x), lax.optimization_barrier(g)
    return (
        _input_gradient(g, kernel, x, strides, padding),
        _kernel_gradient(g, kernel, x, strides, padding),
    )


_conv.defvjp(_conv_forward, _conv_backward)


def _input_gradient(
    g: jax.Array, kernel: jax.Array, x: jax.Array, strides: Strides, padding: Padding
) -> jax.Array:
    """The transposed convolution of `g`."""
    window = kernel.shape[:2]
    if strides != (1, 1) or _is_thin(kernel.shape):
        d_patches = g.reshape(-1, g.shape[-1]) @ kernel.reshape(-1, g.shape[-1]).T
        scatter = jax.linear_transpose(lambda x: _patches(x, window, strides, padding), x)
        return scatter(d_patches.reshape(*g.shape[:3], d_patches.shape[-1]))[0]
    # Without the barrier, XLA folds the flip back into a convolution of the slow kind.
    flipped = lax.optimization_barrier(kernel[::-1, ::-1].swapaxes(2, 3))
    return _conv(g, flipped, strides, _transposed(padding, window))


def _kernel_gradient(
    g: jax.Array, kernel: jax.Array, x: jax.Array, strides: Strides, padding: Padding
) -> jax.Array:
    """The patches of `x` times `g`."""
    height, width, channels, filters = kernel.shape
    if _is_wide(x, kernel, strides):  # By way of the input's gradient, whose tiles it shares.
        flipped = winograd.kernel_gradient(g, x, _transposed(padding, (height, width)))
        return flipped[::-1, ::-1].swapaxes(2, 3)
    if strides != (1, 1) or _is_thin(kernel.shape):
        return _sum_outer(_patches(x, (height, width), strides, padding), g).reshape(kernel.shape)
    # Shifting `x` sideways and `g` up and down copies less, and makes a squarer product.
    x = _patches(x, (1, width), strides, ((0, 0), padding[1]))
    g = _patches(g, (height, 1), strides, (_transposed(padding, (height, width))[0], (0, 0)))
    return _sum_outer(x, g).reshape(width, channels, height, filters).transpose(2, 0, 1, 3)[::-1]


def _is_thin(shape: Sequence[int]) -> bool:
    """Whether patches are so cheap that a matrix product beats XLA's convolution."""
    height, width, channels, _ = shape
    return height * width == 1 or height * width * channels <= 32


def _is_wide(x: jax.Array, kernel: jax.Array, strides: Strides) -> bool:
    """Whether Winograd's method repays its compilation, and rounds about as little as a sum."""
    fits = kernel.shape[:2] == (3, 3) and strides == (1, 1) and kernel.dtype.itemsize >= 4
    large = isinstance(x.size, int) and x.size * kernel.shape[3] >= _WINOGRAD_PRODUCTS
    return fits and large and min(kernel.shape[2:]) >= _WINOGRAD_CHANNELS


def _transposed(padding: Padding, window: Sequence[int]) -> Padding:
    pairs = zip(window, padding, strict=True)
    return tuple((size - 1 - low, size - 1 - high) for size, (low, high) in pairs)


def _sum_outer(a: jax.Array, b: jax.Array) -> jax.Array:
    """The sum over pixels of outer products, `[N, H, W, A], [N, H, W, B] -> [A, B]`."""
    # XLA shares out a product's outputs among cores, so a small output is summed in groups.
    groups = math.gcd(len(a), 8) if a.shape[-1] * b.shape[-1] < 2**17 else 1
    a, b = (v.reshape(groups, -1, v.shape[-1]) for v in (a, b))
    return lax.optimization_barrier(jnp.einsum("gma,gmb->gab", a, b)).sum(0)


def _patches(x: jax.Array, window: Sequence[int], strides: Strides, padding: Padding) -> jax.Array:
    """The inputs under each position of the filter, `[N, H', W', height * width * C]`."""
    x = lax.pad(x, jnp.zeros((), x.dtype), [(*pad, 0) for pad in ((0, 0), *padding, (0, 0))])
    n, height, width, channels = x.shape
    rows, columns = height - window[0] + 1, width - window[1] + 1
    shifted = [
        lax.slice(x, (0, i, j, 0), (n, i + rows, j + columns, channels), (1, *strides, 1))
        for i in range(window[0])
        for j in range(window[1])
    ]
    return jnp.concatenate(shifted, axis=-1)
