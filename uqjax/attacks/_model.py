"""The model under attack, seen as draws of logits at flat inputs."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.interpreters import partial_eval

from uqjax import _checks
from uqjax._compiling import numbers_computed
from uqjax._devices import fetch
from uqjax.attacks._ball import HUGE
from uqjax.attacks._losses import error_rate
from uqjax.errors import UsageError
from uqjax.types import Array, Key, LogitsFn, PyTree, _Readout

Loss = Callable[[jax.Array, jax.Array], jax.Array]


@jax.jit
def call(fn: LogitsFn, key: Key, x: jax.Array) -> jax.Array:
    """Calls a `Partial`. Through `jit`, its Python code runs once for each shape of `x`."""
    return fn(key, x)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Model:
    """A user's functions, whose weights are the leaves of this pytree.

    Attributes:
        logits_fn: `(key, x) -> [N, C]`.
        score_fn: `(key, x) -> [N]`, the uncertainty that an adaptive attack keeps low.
        shape: The shape of one input.
        random: Whether either function uses its key.
        eot: The number of draws `E` in one evaluation.
    """

    logits_fn: LogitsFn
    score_fn: LogitsFn | None
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    random: bool = dataclasses.field(metadata={"static": True})
    eot: int = dataclasses.field(metadata={"static": True})

    def logits(self, key: Key, x: jax.Array) -> jax.Array:
        """`[N, D] -> [E, N, C]`. Infinite logits become huge ones, which can be subtracted."""
        logits = self._draw(self.logits_fn, key, x)
        return jnp.where(jnp.isinf(logits), jnp.sign(logits) * HUGE, logits)

    def score(self, key: Key, x: jax.Array) -> jax.Array:
        """`[N, D] -> [N]`, the expected uncertainty under the draws that `logits` makes."""
        assert self.score_fn is not None
        return self._draw(self.score_fn, key, x).mean(0)

    def gradient(
        self, key: Key, x: jax.Array, y: jax.Array, loss: Loss, needed: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The expected loss `[N]`, its gradient `[N, D]` and the logits `[E, N, C]`.

        This is the gradient of a mean, not a mean of gradients, so whatever part of the model
        precedes its noise runs once, forwards and backwards, for all the draws. If `needed` is
        false, the backward pass is left out and the gradient is zero.
        """

        def losses(x: jax.Array) -> tuple[jax.Array, jax.Array]:
            logits = self.logits(key, x)
            return loss(logits, y), logits

        value, pull_back, logits = jax.vjp(losses, x, has_aux=True)

        def backward() -> jax.Array:
            return pull_back(jnp.ones_like(value))[0]

        if needed is None:
            return value, backward(), logits
        return value, jax.lax.cond(needed, backward, lambda: jnp.zeros_like(x)), logits

    def fooled(self, logits: jax.Array, y: jax.Array) -> jax.Array:
        """Where these logits prove a success. One evaluation of a random model proves none."""
        return jnp.zeros(y.shape, bool) if self.random else error_rate(logits, y) == 1

    def _draw(self, fn: LogitsFn, key: Key, x: jax.Array) -> jax.Array:
        inputs = x.reshape(len(x), *self.shape)
        if self.eot == 1:
            return call(fn, key, inputs)[None].astype(x.dtype)
        keys = jax.random.split(key, self.eot)
        return jax.vmap(call, (None, 0, None))(fn, keys, inputs).astype(x.dtype)


class Signature(NamedTuple):
    """What tracing a function shows, with nothing compiled."""

    shape: tuple[int, ...] | None  # None unless it returns one array.
    random: bool  # Whether the result depends on the key.
    traced: bool  # Whether it holds tracers of an enclosing transformation.
    work: float  # How many numbers it computes.


def signature(fn: LogitsFn, key: Key, x: jax.ShapeDtypeStruct) -> Signature:
    """Traces `fn`, and sees whether its key survives the removal of dead code."""
    closed, out = jax.make_jaxpr(lambda key, x: call(fn, key, x), return_shape=True)(key, x)
    live, used = partial_eval.dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals))
    shape = getattr(out, "shape", None)
    return Signature(shape, used[-2], has_tracers(closed.consts), numbers_computed(live))


def count_classes(found: Signature, size: int) -> int:
    """The `C` of logits `[size, C]`."""
    if found.shape is None or len(found.shape) != 2 or found.shape[0] != size or found.shape[1] < 2:
        raise UsageError(
            f"logits_fn(key, x) must return one array of shape [N, C] with C >= 2, but for N = "
            f"{size} it returned {'something else' if found.shape is None else found.shape}. "
            "Reduce samples [S, N, C] with uqjax.metrics.predictive_log_probs, and write a "
            "single binary logit z as (0, z)."
        )
    return found.shape[1]


def refuse_probabilities(fn: LogitsFn, key: Key, x: Array) -> None:
    """Tries `fn` on `x`. Probabilities round to 0 and 1, where no attack finds a gradient."""
    if isinstance(getattr(fn, "func", None), _Readout):
        return  # A method gives log-probabilities, which saves compiling it for this.
    # Logits may be (1, 0) at `x`, but probabilities sum to 1 everywhere.
    if all(_checks.look_like_probabilities(fetch(call(fn, key, x + step))) for step in (0, 1)):
        raise UsageError(
            "logits_fn returns probabilities. They hide the gradient of a confident model, which "
            "then seems more robust than it is. Leave out the softmax, or use log_softmax."
        )


def has_tracers(tree: PyTree) -> bool:
    """Whether any leaf's value is unknown."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))
