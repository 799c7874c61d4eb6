"""The fast gradient sign method and projected gradient descent."""

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from uqjax._checks import Count, NonNegative, checked, one_of
from uqjax.attacks._ball import Ball, Bounds
from uqjax.attacks._driver import Attack, random_starts, scalar
from uqjax.attacks._losses import CROSS_ENTROPIES
from uqjax.attacks._model import Loss, Model
from uqjax.attacks._selection import Best, settle
from uqjax.descriptions import describe_attack
from uqjax.types import Key, Later


@describe_attack("FGSM", iterative=False)
def fgsm(
    eps: float,
    norm: str = "linf",
    *,
    eot: int = 1,
    bounds: Bounds = (0.0, 1.0),
    batch_size: int = 256,
    loss: Later[str] = "ce",
) -> Attack:
    """One step of length `eps` up the cross-entropy (Goodfellow et al., 2015).

    The step is sign(g) in Linf and g / |g| in L2. `uqjax.attacks` describes the settings.
    """
    search = Partial(_one_step, _named(loss))
    return Attack(lambda _: [search], eps, norm, bounds, eot, batch_size, steps=1)


@describe_attack("PGD")
@checked
def pgd(
    eps: NonNegative = 0.3,
    norm: str = "linf",
    steps: Count = 40,
    step_size: NonNegative | None = None,
    restarts: Count = 1,
    eot: int = 1,
    bounds: Bounds = (0.0, 1.0),
    *,
    random_start: bool = True,
    batch_size: int = 256,
    loss: Later[str] = "ce",
) -> Attack:
    """Projected gradient ascent on the cross-entropy (Madry et al., 2018).

    x <- project(x + step_size * u), where u is sign(g) in Linf and g / |g| in L2. A run takes all
    its steps on every example, wrong already or not, and returns the iterate of highest loss,
    preferring those that are misclassified. `uqjax.attacks` describes the shared settings.

    Args:
        steps: Steps in each run.
        step_size: Their length; by default 2.5 * eps / steps, enough to cross the ball.
        restarts: The number of runs. Later ones attack only the examples that still stand.
        random_start: Whether the first run starts at a random point of the ball, as later ones
            always do, or at the input.
    """
    if step_size is None:
        step_size = 2.5 * eps / steps
    starts = random_starts(restarts, bool(random_start))
    runs = [Partial(_ascend, _named(loss), steps, scalar(step_size), start) for start in starts]
    return Attack(lambda _: runs, eps, norm, bounds, eot, batch_size, steps=steps * restarts)


def _named(loss: str) -> Loss:
    one_of("loss", loss, CROSS_ENTROPIES)
    return Partial(CROSS_ENTROPIES[loss])


def _one_step(loss_fn: Loss, keys: Key, model: Model, ball: Ball, y: jax.Array) -> jax.Array:
    _, gradient, _ = model.gradient(keys[0], ball.center, y, loss_fn)
    return ball.project(ball.center + ball.eps * ball.direction(gradient))


def _ascend(
    loss_fn: Loss,
    steps: jax.Array,
    step_size: jax.Array,
    random_start: jax.Array | None,
    keys: Key,
    model: Model,
    ball: Ball,
    y: jax.Array,
) -> jax.Array:
    start_key, step_key, final_key, _ = keys
    start = ball.start(start_key, random_start)

    def step(i: jax.Array, state: tuple[jax.Array, Best]) -> tuple[jax.Array, Best]:
        x, best = state
        key, moves = jax.random.fold_in(step_key, i), (i > 0) & (i <= steps)
        loss, gradient, logits = model.gradient(key, x, y, loss_fn, moves)
        moved = ball.project(x + step_size * ball.direction(gradient))
        moved = jnp.where(i == 0, start, jnp.where(moves, moved, x))
        return moved, best.update(x, model.fooled(logits, y), loss)

    # Pass 0 scores the input before a random start leaves it, and the last pass scores the last
    # iterate. Doing both in the loop puts the model in the program only once.
    first = 1 if random_start is None else jnp.where(random_start, 0, 1)
    last, best = jax.lax.fori_loop(first, steps + 2, step, (ball.center, Best.start(ball.center)))
    return settle(final_key, model, best.x, [last], y)
