"""Where work runs: side by side on one device, in chunks that fit its memory, or across devices."""

import math
import os
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, Mesh, PartitionSpec

from uqjax import _devices
from uqjax._compiling import Jaxpr, equations, inner_jaxprs
from uqjax.types import PyTree

AXIS = "devices"
_CPU_BUDGET = 64 * 2**20  # On a CPU, small chunks are faster: their live arrays stay in the cache.
_CPU_CACHE = 6 * 2**20  # Members that are vmapped beyond this footprint only slow each other.
_ACCELERATOR_MEMORY = 16 * 2**30
# On a CPU, vmapped kernels make slow grouped convolutions. A vmapped `while`, such as that of NUTS,
# runs every member for as long as the slowest, and both sides of each branch.
_SLOW_UNDER_VMAP = ("conv_general_dilated", "while")


def device_mesh() -> Mesh | None:
    """All devices of all hosts along one axis, or None if there is just one."""
    devices = jax.devices()
    return Mesh(devices, (AXIS,), axis_types=(AxisType.Auto,)) if len(devices) > 1 else None


def on_cpu() -> bool:
    """Whether there is no accelerator."""
    return jax.default_backend() == "cpu"


def on_one_cpu() -> bool:
    """Whether the only device is a CPU. Programs that span devices must start in one order."""
    return on_cpu() and jax.device_count() == 1


def memory_budget() -> int:
    """The bytes that one chunk of work may take. `UQJAX_MEMORY_GB` sets the device's memory."""
    if "UQJAX_MEMORY_GB" in os.environ:
        return int(float(os.environ["UQJAX_MEMORY_GB"]) * 2**30) // 2
    if on_cpu():
        return _CPU_BUDGET
    return (jax.local_devices()[0].memory_stats() or {}).get(
        "bytes_limit", _ACCELERATOR_MEMORY
    ) // 2


def footprint(jaxpr: Jaxpr) -> int:
    """A generous estimate of a program's memory: every array that it makes, loop bodies once."""
    total = 1
    for equation in jaxpr.eqns:
        inner = inner_jaxprs(equation)
        if equation.params.get("branches_platforms") and not on_cpu():
            inner = inner[-1:]  # The others are written for the CPU.
        total += sum(map(footprint, inner))
        total += sum(4 * math.prod(getattr(var.aval, "shape", ())) for var in equation.outvars)
    return total


def map_members(fn: Callable[..., PyTree], *stacked: PyTree) -> PyTree:
    """Maps `fn` over a leading axis of members or draws, vmapping as many as fit the budget."""
    count = len(jax.tree.leaves(stacked)[0])
    if count == 1:
        return jax.tree.map(lambda out: out[None], fn(*member(stacked, 0)))
    one = jax.jit(lambda args: fn(*args))  # Traced once, for the estimate and for the map.
    jaxpr = jax.make_jaxpr(one)(member(stacked, 0)).jaxpr
    fits = min(memory_budget(), _CPU_CACHE if on_cpu() else math.inf) // footprint(jaxpr)
    if on_cpu() and any(eqn.primitive.name in _SLOW_UNDER_VMAP for eqn in equations(jaxpr)):
        fits = 1
    # A divisor leaves no remainder, which would be compiled a second time.
    chunk = max(size for size in range(1, count + 1) if count % size == 0 and size <= max(fits, 1))
    if chunk == count:
        return jax.vmap(one)(stacked)
    return jax.lax.map(one, stacked, batch_size=chunk if chunk > 1 else None)


def shard_members(fn: Callable[..., PyTree], stacked: tuple, shared: tuple) -> PyTree:
    """`fn(*member, *shared)` for each seed, member or chain, spread over the devices.

    Under `jax.set_mesh`, the outermost such axis is split, and padded with copies where it does
    not divide. `fn` must take its arrays as arguments: `shard_map` mistypes those of a closure.
    """

    def local(stacked: tuple, shared: tuple) -> PyTree:
        return map_members(lambda *own: fn(*own, *shared), *stacked)

    count, devices = len(jax.tree.leaves(stacked)[0]), _free_devices()
    if count == 1 or devices == 1:
        return local(stacked, shared)
    if count % devices:
        stacked = jax.tree.map(lambda a: a[jnp.arange(count + -count % devices) % count], stacked)
    split = PartitionSpec(AXIS)
    mapped = jax.shard_map(
        local, in_specs=(split, PartitionSpec()), out_specs=split, check_vma=False
    )
    return jax.tree.map(lambda out: out[:count], mapped(stacked, shared))


def member(stacked: PyTree, index: int) -> PyTree:
    """One member of a stack."""
    return jax.tree.map(lambda array: array[index], stacked)


def shard_examples(batch: PyTree) -> PyTree:
    """Data parallelism: splits a batch of images over the devices, if no member axis uses them."""
    devices, x = _free_devices(), jax.tree.leaves(batch)[0]
    if devices == 1 or x.ndim < 4 or len(x) % devices:
        return batch
    return jax.lax.with_sharding_constraint(batch, PartitionSpec(AXIS))


def put(tree: PyTree, *, split: bool = False) -> PyTree:
    """Copies host arrays to all the devices: whole to each, or `split` by rows."""
    return _devices.put(tree, device_mesh(), split=split)


def _free_devices() -> int:
    """The devices that no enclosing `shard_members` has taken."""
    mesh = jax.sharding.get_abstract_mesh()
    return mesh.shape[AXIS] if AXIS in mesh.auto_axes else 1
