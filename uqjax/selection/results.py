"""A job's stored results as estimates."""

import math

from uqjax import stats
from uqjax.stats import Estimate
from uqjax.store.stored import Cell, StoredJob


def estimate(job: StoredJob | None, metric: str, **cells: Cell) -> Estimate | None:
    """The mean of the measurements that have these cells, on test data unless `split` says not."""
    found = job.measurements(metric, **cells) if job else []
    return stats.mean(Estimate(((1.0, measurement),)) for measurement in found)


def under_shift(
    job: StoredJob | None, metric: str, name: str, severities: list[float] | None = None
) -> Estimate | None:
    """The mean over some severities of a shifted set, by default all but 0."""
    if job and severities is None:
        severities = [*filter(None, job.distinct("strength", task="shift", condition=name))]
    return estimate(job, metric, task="shift", condition=name, strength=severities)


def strongest(job: StoredJob | None, task: str, condition: str) -> dict[str, Cell]:
    """The cells of a condition at its greatest strength."""
    strengths = job.distinct("strength", task=task, condition=condition) if job else []
    return {"task": task, "condition": condition, "strength": max(strengths, default=math.nan)}


def decimals_for(job: StoredJob, size: float, usual: int) -> int:
    """Those of an error of this size: the `usual` ones, unless it has the target's unit."""
    return decimals(size, 3) if job.kind.has_unit else usual


def decimals(size: float, figures: int = 4) -> int:
    """The decimals that show numbers of about this size, in any unit, to some figures."""
    return max(figures - 1 - math.floor(math.log10(size)), 0) if 0 < size < math.inf else figures
