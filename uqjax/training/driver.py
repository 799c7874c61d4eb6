"""Trains a method by its pure functions: compilation, devices and rounds."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import PyTreeDef

from uqjax import _lockstep
from uqjax._compiling import abstract, hasty_jit, numbers_computed, shapes_of
from uqjax._devices import fetch, using
from uqjax.errors import UsageError
from uqjax.training import placement
from uqjax.training.batches import as_inputs
from uqjax.training.input_scale import remember_scale
from uqjax.training.threads import side_by_side, workers
from uqjax.types import Array, Baseline, Key, Method, Prediction, PyTree, Split

_SMALL_TABLE = 2**17  # In numbers.
_LITTLE_TRAINING, _TINY_TRAINING = 2**32, 2**24  # Numbers that all rounds of one seed compute.


class Snapshot(NamedTuple):
    """Training after `rounds` rounds. `state` and `losses` have a leading axis over the keys."""

    rounds: int
    state: PyTree
    losses: Sequence[float] = ()


def fit(
    method: Method,
    key: Key,
    data: Split,
    *,
    start: PyTree = None,
    resume: Snapshot | None = None,
    on_round: Callable[[Snapshot, float], None] | None = None,
    many: bool = False,
) -> PyTree:
    """Trains a method.

    Args:
        method: Any method.
        key: A random key. An array of keys trains one model for each, side by side.
        data: Inputs with their labels or targets. uint8 inputs are divided by 255, and no others.
        start: Variables to begin from, or a list of them with one for each key. By default, the
            backbone's pretrained ones, if any.
        resume: A snapshot of an earlier call. The result is that of an unbroken run.
        on_round: Called after each round with a snapshot and the loss.
        many: Whether the keys are many small models, which even a CPU trains fastest together.

    Returns:
        The model, as host arrays, stacked if `key` is an array of keys.

    Raises:
        FloatingPointError: If training diverges.
        UsageError: For data that the method cannot train on.
    """
    if isinstance(method, Baseline):
        raise UsageError(
            "A baseline is not trained in rounds. Call method.solve(train, validation)."
        )
    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.wrap_key_data(key)

    def watch(snapshot: Snapshot, losses: np.ndarray) -> None:
        if not np.isfinite(loss := float(losses.mean())):
            _check_classes(method, key.reshape(-1), Split(*map(np.asarray, data)), start)
            raise FloatingPointError(
                f"Training diverged: the loss is {loss} in round {snapshot.rounds} of "
                f"{method.num_rounds}. Try a lower learning rate."
            )
        if on_round is not None:
            on_round(snapshot, loss)

    models = run_rounds(method, key.reshape(-1), data, start, resume, watch, many=many)
    if not is_finite(models):
        raise FloatingPointError("Training diverged: the final weights are not finite.")
    return models if key.ndim else placement.member(models, 0)


def run_rounds(
    method: Method,
    keys: Key,
    data: Split,
    start: PyTree,
    resume: Snapshot | None,
    watch: Callable[[Snapshot, np.ndarray], None],
    *,
    many: bool = False,
) -> PyTree:
    """The stacked models of `fit`, whether or not they diverge. `watch` sees each key's loss."""
    feed, groups = _feed(method, data), _groups(keys, many)
    if resume is None and start is None:
        start = method.host.pretrained()
    method, group_keys = method.on_device(), [placement.put(keys[rows]) for rows in groups]

    def begin(rows: slice, keys: Key) -> PyTree:
        if resume is not None:
            return placement.put(jax.tree.map(lambda array: array[rows], resume.state))
        own_start = placement.put(_starts(start, rows))
        return _on_mesh(_once(_init, data), method, keys, feed(0), own_start)

    def end(state: PyTree, keys: Key) -> PyTree:
        return fetch(_on_mesh(_once(_finalize, data), method, state, keys, feed(0)))

    states = list(map(begin, groups, group_keys))
    with side_by_side(len(groups)) as each:
        for index in range(0 if resume is None else resume.rounds, method.num_rounds):
            states, losses = _round(each, method, states, group_keys, feed(index), index)
            watch(Snapshot(index + 1, _joined(states), losses.tolist()), losses)
        return _joined(list(each(end, states, group_keys)))


def is_finite(model: PyTree) -> bool:
    """Whether host arrays hold no NaN and no infinity."""
    return all(np.isfinite(array).all() for array in jax.tree.leaves(model))


def abstract_state(
    method: Method, keys: Key, data: Split, start: PyTree = None, *, rounds: bool = False
) -> tuple[PyTree, PyTree]:
    """The shapes of a snapshot's state and of the stacked models, found without training.

    With `rounds`, a round is traced too, so that whatever it would raise is raised now.
    """
    x, y = _chunk(method, data, 0)
    data, method = Split(x, np.zeros(len(y), method.host.units.dtype)), method.on_device()
    rows = _groups(keys)[0]  # So that training reuses the traces.
    state = _init.eval_shape(method, keys[rows], data, _starts(start, rows))
    if rounds:
        _advance.eval_shape(method, state, keys[rows], data, np.int32(0))
    return jax.tree.map(
        lambda array: array.update(shape=(len(keys), *array.shape[1:])),
        (state, _finalize.eval_shape(method, state, keys[rows], data)),
    )


def _groups(keys: Key, many: bool = False) -> list[slice]:
    """The keys that train in one program: all of them on accelerators.

    A CPU gains little from that. There each key runs apart, on a core of its own, and one program
    serves any number of seeds or trials. `many` keys go into equal groups, one for each thread.
    """
    size = 1 if placement.on_one_cpu() else len(keys)
    if many:
        size = len(keys) // max(n for n in range(1, workers(len(keys)) + 1) if len(keys) % n == 0)
    return [slice(first, first + size) for first in range(0, len(keys), size)]


def _starts(start: PyTree, rows: slice) -> PyTree:
    return start[rows] if isinstance(start, list) else start


def _feed(method: Method, data: Split) -> Callable[[int], Split]:
    """The data of each round, on the devices."""
    x, y = data = Split(np.asarray(data[0]), method.host.units.standard(data[1]))
    if y.ndim != 1 or len(x) != len(y) or len(y) == 0:
        raise UsageError(f"data needs N > 0 inputs and N labels, got {x.shape} and {y.shape}.")
    if x.dtype.kind == "f" and not np.isfinite(x).all():
        raise UsageError(f"Training input {np.argwhere(~np.isfinite(x))[0, 0]} is not finite.")
    method.host.check(data)
    remember_scale(method, x)
    if method.host.feed is not None:
        return lambda index: placement.put(_chunk(method, data, index))
    placed = placement.put(data)
    return lambda index: placed


def _check_classes(method: Method, keys: Key, data: Split, start: PyTree) -> None:
    """A label beyond the classes makes the loss NaN. Counting them takes a trace, so it waits."""
    _, models = abstract_state(method, keys, data, start)
    x = as_inputs(jnp.asarray(data.x[:1]))
    out = jax.eval_shape(lambda each: method.predict(placement.member(each, 0), keys[0], x), models)
    if isinstance(out, Prediction) and data.y.max() >= (count := out.log_probs.shape[-1]):
        raise UsageError(
            f"With {count} classes, labels run from 0 to {count - 1}: got {data.y.max()}."
        )


def _chunk(method: Method, data: Split, index: int) -> Split:
    """What a round sees. It depends on no key, so seeds train the same together as apart."""
    if method.host.feed is None:
        return data
    rows = method.host.feed(np.random.default_rng(index), data)
    return Split(data.x[rows], data.y[rows])


def _round(
    each: Callable, method: Method, states: list, keys: list[Key], data: Split, index: int
) -> tuple[list, np.ndarray]:
    """One round for every group of keys, and each key's loss."""

    def advance(state: PyTree, keys: Key) -> tuple[PyTree, np.ndarray]:
        state, losses = _on_mesh(program, method, state, keys, data, np.int32(index))
        return state, fetch(losses)

    program = _round_program(method, *shapes_of((states[0], keys[0], data, np.int32(index))))
    advanced, losses = zip(*each(advance, states, keys), strict=True)
    return list(advanced), np.concatenate(losses)


@functools.lru_cache(maxsize=64)
def _round_program(method: Method, structure: PyTreeDef, shapes: tuple) -> Callable[..., PyTree]:
    """Training that takes a CPU under a second compiles in haste."""
    if placement.on_one_cpu():
        jaxpr = _advance.trace(method, *abstract(structure, shapes)).jaxpr.jaxpr
        if (work := numbers_computed(jaxpr) * method.num_rounds) <= _LITTLE_TRAINING:
            return hasty_jit(inspect.unwrap(_advance), (0,), int(work > _TINY_TRAINING))
    return _advance


def _joined(stacks: list[PyTree]) -> PyTree:
    """Several stacks as one. NumPy compiles nothing, but cannot hold keys."""

    def join(*parts: Array) -> Array:
        holds_keys = jnp.issubdtype(parts[0].dtype, jax.dtypes.prng_key)
        return jnp.concatenate(parts) if holds_keys else np.concatenate(parts)

    return stacks[0] if len(stacks) == 1 else jax.tree.map(join, *stacks)


def _once(program: Callable[..., PyTree], data: Split) -> Callable[..., PyTree]:
    """A program that runs once for each model. On a small table it is not worth optimising."""
    small = placement.on_one_cpu() and np.ndim(data.x) == 2 and np.size(data.x) <= _SMALL_TABLE
    return hasty_jit(inspect.unwrap(program), (0,), 0) if small else program


def _on_mesh(program: Callable[..., PyTree], method: Method, *args: PyTree) -> PyTree:
    with using(placement.device_mesh()):
        return _lockstep.call(program, (method,), *args)


# Round r draws from fold_in(key, r + 2), whatever came before it: resuming shifts nothing.
# `_init` runs once, and at the default level its random draws take five times as long to compile.
@functools.partial(
    jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 1}
)
def _init(method: Method, keys: Key, data: Split, start: PyTree) -> PyTree:
    def init(key: Key, start: PyTree, data: Split) -> PyTree:
        return method.init(jax.random.fold_in(key, 0), data, start)

    if isinstance(start, list):
        starts = jax.tree.map(lambda *arrays: jnp.stack(arrays), *start)
        return placement.shard_members(init, (keys, starts), (data,))
    return placement.shard_members(init, (keys,), (start, data))


# The default level, 3, unrolls the short loops of narrow layers where 2 vectorises them.
@functools.partial(
    jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 2}
)
def _advance(method: Method, states: PyTree, keys: Key, data: Split, index: jax.Array) -> PyTree:
    def advance(state: PyTree, key: Key, data: Split, index: jax.Array) -> PyTree:
        new, loss = method.advance(state, jax.random.fold_in(key, index + 2), data, index)
        chex.assert_trees_all_equal_shapes(state, new, custom_message="advance changed its state")
        return new, loss

    return placement.shard_members(advance, (states, keys), (data, index))


@functools.partial(jax.jit, static_argnums=0)
def _finalize(method: Method, states: PyTree, keys: Key, data: Split) -> PyTree:
    def finalize(state: PyTree, key: Key, data: Split) -> PyTree:
        return method.finalize(state, jax.random.fold_in(key, 1), data)

    return placement.shard_members(finalize, (states, keys), (data,))
