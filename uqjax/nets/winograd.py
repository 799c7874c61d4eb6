"""3 x 3 convolutions in 4/9 of the multiplications: F(2 x 2, 3 x 3) of Lavin and Gray (2016).

A 4 x 4 tile `d` of inputs gives the 2 x 2 outputs `A [(G k G') * (B d B')] A'`. Summed over the
channels, each of the 16 entries in the brackets is one matrix product. They stay 16 arrays, since
each then fits in a CPU's cache and XLA runs them side by side.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Padding: TypeAlias = tuple[tuple[int, int], ...]
_Grid: TypeAlias = Sequence[Sequence[jax.Array]]

_G = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_SPREAD = np.kron(_G, _G)


@functools.partial(jax.jit, static_argnums=2)
def conv(x: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
    """The convolution at stride 1, `[N, H, W, C], [3, 3, C, F] -> [N, H', W', F]`."""
    spread = (_SPREAD.astype(x.dtype) @ kernel.reshape(9, -1)).reshape(4, 4, *kernel.shape[2:])
    tiles = _on_both_sides(_b, _tiles(x, padding))
    n, rows, columns, _ = tiles[0][0].shape
    products = [[_flat(tiles[i][j]) @ spread[i, j] for j in range(4)] for i in range(4)]
    corners = [
        jnp.stack([corner.reshape(n, rows, columns, -1) for corner in row], axis=3)
        for row in _on_both_sides(_a, products)
    ]
    height, width = (size + sum(pad) - 2 for size, pad in zip(x.shape[1:3], padding, strict=True))
    return jnp.stack(corners, axis=2).reshape(n, 2 * rows, 2 * columns, -1)[:, :height, :width]


@functools.partial(jax.jit, static_argnums=2)
def kernel_gradient(x: jax.Array, g: jax.Array, padding: Padding) -> jax.Array:
    """The transpose of `conv(x, kernel, padding)` in the kernel, applied to `g`."""
    tiles = _on_both_sides(_b, _tiles(x, padding))
    # The middles of padded tiles, which are in memory: XLA would compute `g` anew for each entry.
    middles = [row[1:3] for row in _tiles(g, ((1, 1), (1, 1)))[1:3]]
    outputs = _on_both_sides(_a_transposed, middles)
    spread = [_flat(tiles[i][j]).T @ _flat(outputs[i][j]) for i in range(4) for j in range(4)]
    gradient = _SPREAD.T.astype(x.dtype) @ jnp.stack(spread).reshape(16, -1)
    return gradient.reshape(3, 3, x.shape[-1], g.shape[-1])


def _a(d0: jax.Array, d1: jax.Array, d2: jax.Array, d3: jax.Array) -> list[jax.Array]:
    return [d0 + d1 + d2, d1 - d2 - d3]


def _a_transposed(d0: jax.Array, d1: jax.Array) -> list[jax.Array]:
    return [d0, d0 + d1, d0 - d1, -d1]


def _b(d0: jax.Array, d1: jax.Array, d2: jax.Array, d3: jax.Array) -> list[jax.Array]:
    return [d0 - d2, d1 + d2, d2 - d1, d1 - d3]


def _on_both_sides(transform: Callable[..., list[jax.Array]], grid: _Grid) -> _Grid:
    """`T d T'`, for a grid `d` of arrays."""
    return list(map(transform, *map(transform, *grid)))


def _tiles(x: jax.Array, padding: Padding) -> _Grid:
    """The entries of the 4 x 4 tiles at every second pixel, each `[N, rows, columns, C]`."""
    even = [
        (low, high + (length + low + high) % 2, 0)
        for length, (low, high) in zip(x.shape[1:3], padding, strict=True)
    ]
    x = lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *even, (0, 0, 0)])
    n, height, width, channels = x.shape
    x = x.reshape(n, height // 2, 2, width // 2, 2, channels)
    rows, columns = height // 2 - 1, width // 2 - 1
    return [
        [x[:, i // 2 : i // 2 + rows, i % 2, j // 2 : j // 2 + columns, j % 2] for j in range(4)]
        for i in range(4)
    ]


def _flat(x: jax.Array) -> jax.Array:
    return x.reshape(-1, x.shape[-1])
