"""Reading traced programs, and compiling in haste those that take long to optimise."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
from jax.extend import core
from jax.tree_util import PyTreeDef

from uqjax.types import PyTree

Jaxpr = core.Jaxpr | core.ClosedJaxpr
_T = TypeVar("_T")
_SHORTCUTS: dict[str, Any] = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}


@functools.cache
def hasty_jit(
    fn: Callable[..., _T], static_argnums: tuple[int, ...] = (), level: int = 1
) -> Callable[..., _T]:
    """`jax.jit` with less optimisation. Choose the level by shapes alone, so that results repeat.

    Level 1 compiles in about half the time, and tight loops may run a third slower. Level 0
    compiles in a sixth, and takes some nanoseconds longer for each number that it computes.
    """
    options = {"xla_backend_optimization_level": level, **_shortcuts()}
    return jax.jit(fn, static_argnums=static_argnums, compiler_options=options)


def shapes_of(tree: PyTree) -> tuple[PyTreeDef, tuple]:
    """What a cache can compare of some arrays."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)


def abstract(structure: PyTreeDef, shapes: tuple) -> PyTree:
    """The tree that `shapes_of` describes, to trace with."""
    return jax.tree.unflatten(structure, [jax.ShapeDtypeStruct(*each) for each in shapes])


def inner_jaxprs(equation: core.JaxprEqn) -> list[Jaxpr]:
    """The programs that an equation calls, such as a loop's body."""
    return [p for p in jax.tree.leaves(list(equation.params.values())) if hasattr(p, "eqns")]


def equations(jaxpr: Jaxpr) -> Iterator[core.JaxprEqn]:
    """Every equation, at any depth."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in inner_jaxprs(equation):
            yield from equations(inner)


def numbers_computed(jaxpr: Jaxpr) -> float:
    """How many numbers a program computes; infinity if it has a loop of unknown length."""
    total = 0.0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "while":
            return math.inf
        if inner := inner_jaxprs(equation):
            total += equation.params.get("length", 1) * sum(map(numbers_computed, inner))
        else:
            total += sum(math.prod(getattr(var.aval, "shape", ())) for var in equation.outvars)
    return total


@functools.cache
def _shortcuts() -> dict[str, Any]:
    """Those that this release of XLA knows."""
    known = {}
    for name, value in _SHORTCUTS.items():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: None).lower().compile({name: value})
            known[name] = value
    return known
