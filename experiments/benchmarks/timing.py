"""Timing that is fair on a noisy machine."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax


class Race(NamedTuple):
    """One case's seconds. As a float it is the peer's time over ours.

    Attributes:
        peer: The peer's, warm.
        ours: uqjax's, warm.
        first_call: uqjax's with compilation, if that was measured.
        flops: What the plain algorithm's matrix products take, if they are most of the work.
        bytes_read: Otherwise the size of the input, if one pass over it would do.
    """

    peer: float
    ours: float
    first_call: float | None = None
    flops: float = 0
    bytes_read: float = 0

    def __float__(self) -> float:
        return float(self.peer / self.ours)

    def shown(self, case: str) -> "Race":
        cold = f" ({self.first_call:.3g} s on the first call)" if self.first_call else ""
        print(f"{case}: peer {self.peer:.4g} s, uqjax {self.ours:.4g} s{cold}, {float(self):.2f}x")
        return self


def seconds(work: Callable[[], Any]) -> float:
    """The wall time of one call, with JAX's asynchronous results waited for."""
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def best_seconds(work: Callable[[], Any], repeats: int = 3, enough: float = 5.0) -> float:
    """The best of a few calls of warm work, or of fewer once they have taken `enough` seconds."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < enough:
        times.append(seconds(work))
    return min(times)


def race(
    case: str, peer: Callable[[], Any], ours: Callable[[], Any], repeats: int = 5, **work: float
) -> Race:
    """Each is warmed up once, and then takes its best of alternating runs."""
    _, first_call = seconds(peer), seconds(ours)
    runs = [(seconds(peer), seconds(ours)) for _ in range(repeats)]
    peer_time, our_time = map(min, zip(*runs, strict=True))
    return Race(peer_time, our_time, first_call, **work).shown(case)
