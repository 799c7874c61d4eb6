"""Every race as one Markdown table, with the processor and each job's share of its peak."""

import importlib
import multiprocessing
import pathlib
import platform
import re
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from experiments.benchmarks.timing import Race, best_seconds
from uqjax.metrics._chunks import in_threads, usable_cores

_HEADER = "Name", "Case", "Peer (s)", "uqjax (s)", "First call (s)", "Ratio", "Share of peak"


def run(name: str) -> dict[str, Race]:
    """The cases of one benchmark."""
    return importlib.import_module(f"experiments.benchmarks.{name}").run()


def of(names: Sequence[str]) -> str:
    """Runs each benchmark in a process of its own, since peers change their threads' settings."""
    fresh = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, fresh, max_tasks_per_child=1) as pool:
        races = dict(zip(names, pool.map(run, names), strict=True))
    flops, bandwidth = peaks()

    def cells(race: Race) -> list[str]:
        least = {"products": race.flops / flops, "reads": race.bytes_read / bandwidth}
        share = "".join(f"{time / race.ours:.0%} of {kind}" for kind, time in least.items() if time)
        return [*(f"{n:.3g}" if n else "" for n in (*race[:3], float(race))), share]

    rows = [[f"`{n}`", f"`{case}`", *cells(r)] for n in names for case, r in races[n].items()]
    table = "\n".join(f"| {' | '.join(row)} |" for row in (_HEADER, ["---"] * len(_HEADER), *rows))
    return (
        f"{processor()}, {usable_cores()} cores, JAX {jax.__version__}. Peaks: {flops / 1e9:.0f} "
        f"GFLOP/s in matrix products, and {bandwidth / 1e9:.0f} GB/s in reads.\n\n{table}"
    )


def peaks() -> tuple[float, float]:
    """The float32 operations a second of a large product, and the bytes a second of a maximum."""
    square, parts = jnp.ones((4096, 4096)), [*np.ones((usable_cores(), 2**26), np.float32)]
    multiplying = best_seconds(lambda: square @ square, repeats=5)
    reading = best_seconds(lambda: list(in_threads(np.max, parts)), repeats=10)
    return 2 * len(square) ** 3 / multiplying, sum(part.nbytes for part in parts) / reading


def processor() -> str:
    """The accelerator's name, or else the CPU's."""
    if jax.default_backend() != "cpu":
        return jax.devices()[0].device_kind
    info = pathlib.Path("/proc/cpuinfo")
    named = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return named[1] if named else platform.processor()
