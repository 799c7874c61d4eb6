"""Runs a trained model on any number of inputs, in chunks that fit the device's memory."""

import functools
import inspect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import PyTreeDef

from uqjax import _lockstep
from uqjax._compiling import abstract, hasty_jit, shapes_of
from uqjax._devices import fetch, full_precision
from uqjax.errors import UsageError
from uqjax.training import placement
from uqjax.training.batches import as_inputs
from uqjax.training.input_scale import check_scale
from uqjax.types import AnyMethod, Array, Embedding, Host, Key, Mixture, Prediction, PyTree

_PROBE = 64
_CHUNKS = 4, 2048
_CPU_CHUNKS = 64, 256  # Short inputs are padded to a chunk, and a CPU gains nothing from more.
_SAMPLED = {Prediction: ("logits",), Mixture: ("mean", "scale")}  # Their examples are on axis 1.


def predict(
    method: AnyMethod, model: PyTree, key: Key, x: Array, *, batch_size: int | None = None
) -> Any:
    """`method.predict` on any number of inputs, in chunks of one size, as host arrays.

    Every chunk gets the same key, so a sample is the same network for all the inputs. As in `fit`,
    uint8 inputs are divided by 255. Products have full float32 precision on every device.
    """
    if len(x) == 0:
        raise UsageError("x is empty: there is nothing to predict.")
    x, units, method = np.asarray(x), method.host.units, method.on_device()
    check_scale(method, x)
    size = batch_size or chunk_size(method, model, x)
    size += -size % jax.device_count()
    on_table = placement.on_one_cpu() and x.ndim == 2
    if not on_table:  # There, `jit` reads host arrays in less time than placing them takes.
        model, key = placement.put((model, key))
    program = hasty_jit(inspect.unwrap(_predict), (0,)) if on_table else _predict
    whole: PyTree = None
    for begin in range(0, len(x), size):
        rows = np.minimum(np.arange(begin, begin + size), len(x) - 1)
        chunk = x[rows] if on_table else placement.put(x[rows], split=True)
        part = fetch(_lockstep.call(program, (method,), model, key, chunk))
        whole = _filled(whole, part, begin, len(x))
    return units.restored(whole)


def _filled(whole: PyTree, part: PyTree, begin: int, count: int) -> PyTree:
    """The outputs for `count` examples, made if they are None, with `part` copied in at `begin`.

    Parts that were kept until the end would each pin a chunk's working memory in the heap.
    """

    def fill(path: jax.tree_util.KeyPath, new: np.ndarray, *old: np.ndarray) -> np.ndarray:
        axis = int(getattr(path[0], "name", None) in _SAMPLED.get(type(part), ()))
        shape = *new.shape[:axis], count, *new.shape[axis + 1 :]
        array = old[0] if old else np.empty(shape, new.dtype)
        array.swapaxes(0, axis)[begin:][: new.shape[axis]] = new.swapaxes(0, axis)[: count - begin]
        return array

    return jax.tree.map_with_path(fill, part, *([] if whole is None else [whole]))


def embed(
    method: AnyMethod, model: PyTree, x: Array, *, batch_size: int | None = None
) -> Embedding:
    """`method.embed` on any number of inputs, in chunks of one size, as host arrays."""
    return predict(_embedder(method), model, jax.random.key(0), x, batch_size=batch_size)


def chunk_size(method: AnyMethod, model: PyTree, x: Array, copies: int = 1) -> int:
    """The power of two of examples of which `copies` predictions fit the memory budget."""
    budget = placement.memory_budget()
    each = _bytes_per_example(method.on_device(), *shapes_of((model, x[:1])), budget)
    least, most = _CPU_CHUNKS if placement.on_cpu() else _CHUNKS
    return 2 ** int(np.log2(np.clip(budget // (copies * each), least, most)))


@functools.lru_cache(maxsize=64)
def _embedder(method: AnyMethod) -> AnyMethod:
    if (embedding := method.embed) is None:
        raise UsageError("This method has no embedding.")
    return method._replace(predict=lambda model, key, x: embedding(model, x), host=Host())


@functools.lru_cache(maxsize=64)
def _bytes_per_example(method: AnyMethod, structure: PyTreeDef, shapes: tuple, budget: int) -> int:
    """The budget is an argument since it decides how many samples are drawn at once."""
    model, one = abstract(structure, shapes)
    x = jax.ShapeDtypeStruct((_PROBE, *one.shape[1:]), jnp.float32)
    jaxpr = jax.make_jaxpr(method.predict)(model, jax.random.key(0), x).jaxpr
    return -(-placement.footprint(jaxpr) // _PROBE)


@functools.partial(jax.jit, static_argnums=0)
def _predict(method: AnyMethod, model: PyTree, key: Key, x: jax.Array) -> PyTree:
    return full_precision(method.predict)(model, key, as_inputs(x))
