"""How long training will take, measured on a few batches before it starts."""

import contextlib
import math
import time
from collections.abc import Sequence

import jax

from uqjax.study.display import Display, duration
from uqjax.study.jobs import TrainingJob
from uqjax.training import fit
from uqjax.training.driver import Snapshot
from uqjax.types import Baseline, Method, Split

_TRIAL_SECONDS = 1.0  # In a shorter round, the cost of starting it would pass for training.


class _Measured(Exception):
    """Ends the trial run."""


def announce(jobs: Sequence[TrainingJob], num_seeds: int, display: Display) -> None:
    """Tells the user each job's training time, and the sum."""
    total = 0.0
    for job in jobs:
        display.activity(f"{job.title}: timing a few batches")
        if seconds := _training_seconds(job, num_seeds):
            display.note(f"{job.title}: training will take about {duration(seconds)}")
            total += seconds
    display.note(f"Estimated training time in all: {duration(total)}, before evaluation.")


def _training_seconds(job: TrainingJob, num_seeds: int) -> float:
    """The time of a round on a slice of the data, scaled to all rounds, examples and seeds."""
    if job.data.folds or isinstance(job.method, Baseline):
        return 0.0
    x, y = job.data.dataset.train
    # The rounds of a method that is fed in chunks are small already.
    size = len(y) if job.method.host.feed else min(len(y), 2 * job.spec["training"]["batch_size"])
    while True:
        seconds = _round_seconds(job.method, Split(x[:size], y[:size]))
        if size == len(y) or not 0 < seconds < _TRIAL_SECONDS:
            return seconds * len(y) / size * job.method.num_rounds * num_seeds
        size = min(len(y), size * math.ceil(4 * _TRIAL_SECONDS / seconds))


def _round_seconds(method: Method, data: Split) -> float:
    """The time of the second round, since the first compiles; or 0 if there is none."""
    times: list[float] = []

    def on_round(snapshot: Snapshot, loss: float) -> None:
        times.append(time.perf_counter())
        if len(times) == 2:
            raise _Measured

    with contextlib.suppress(Exception):  # The real run reports what is wrong with a method.
        fit(method, jax.random.key(0), data, on_round=on_round)
    return times[1] - times[0] if len(times) == 2 else 0.0
