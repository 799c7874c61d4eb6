"""The convolutional backbone of Penrod et al. (2022, Appendix A)."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from uqjax import _checks
from uqjax._checks import Count, check_fields
from uqjax.errors import UsageError
from uqjax.nets.conv import Conv
from uqjax.nets.pooling import PooledBatchNorm, batch_norm, max_pool


class CNN(nn.Module):
    """Blocks of a padded convolution, BatchNorm, ReLU and 2 x 2 max-pooling.

    Maps images `[N, H, W, C]` to float32 feature maps. Each block halves the height and the
    width, rounding down.

    Attributes:
        features: The number of filters in each block.
        kernel_size: The height and width of the filters.
        batch_norm: Without it, the convolutions have a bias.
        residual: Adds each block's input before its ReLU, as in SNGP (Liu et al., 2020). The
            input's channels are padded with zeros, or cut, to the block's width.
        dtype: What the network computes in. Parameters are float32 either way.
    """

    features: Sequence[int] = (64, 128, 128)
    kernel_size: Count = 3
    batch_norm: bool = True
    residual: bool = False
    dtype: str = "float32"

    def __post_init__(self) -> None:
        if not isinstance(self.features, Sequence) or not self.features:
            raise UsageError(f"features must list each block's width, got {self.features!r}.")
        for width in self.features:
            _checks.count(features=width)
        check_fields(self)
        _checks.one_of("dtype", self.dtype, ("float32", "bfloat16"))
        self.features = tuple(self.features)  # Hashable, for jit.
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        smallest = 2 ** len(self.features)
        if x.ndim != 4 or min(x.shape[1:3]) < smallest:
            raise UsageError(
                f"A CNN of {len(self.features)} blocks needs images [N, H, W, C] of at least "
                f"{smallest} x {smallest} pixels, got {x.shape}. Use fewer blocks, or an MLP."
            )
        x = jnp.asarray(x, self.dtype)
        window, bias = (self.kernel_size, self.kernel_size), not self.batch_norm
        # Pooling drops an odd last row and column, so only a skip or a batch's moments need them.
        whole = self.residual or (train and self.batch_norm)
        for i, width in enumerate(self.features):
            cuts = (0, 0) if whole else (size % 2 for size in x.shape[1:3])
            pads = [((self.kernel_size - 1) // 2, self.kernel_size // 2 - cut) for cut in cuts]
            y = Conv(width, window, padding=pads, use_bias=bias, dtype=x.dtype, name=f"conv{i}")(x)
            if self.batch_norm and not self.residual:
                y = PooledBatchNorm(name=f"norm{i}")(y, train)
            else:
                y = batch_norm(y, train, f"norm{i}") if self.batch_norm else y
                y = max_pool(y + _with_channels(x, width) if self.residual else y)
            x = nn.relu(y).astype(self.dtype)  # ReLU commutes with pooling.
        return x.astype(jnp.float32)


def _with_channels(x: jax.Array, channels: int) -> jax.Array:
    missing = max(channels - x.shape[-1], 0)
    return jnp.pad(x[..., :channels], [(0, 0), (0, 0), (0, 0), (0, missing)])
