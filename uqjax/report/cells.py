"""Estimates as cells, and tables of methods by columns."""

import collections
import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from uqjax.report.canvas import IN_PRINT
from uqjax.report.drawing import phrase
from uqjax.report.page import Leading, Table
from uqjax.selection.criteria import of_metric
from uqjax.stats import Estimate, Quantity, verdicts
from uqjax.store.stored import Cell, StoredJob

MISSING = "\N{EN DASH}"
INTERVAL_NOTE = "95% intervals cover the luck of the seeds and of the test examples."
GIVEN_NOTE = (
    "95% intervals cover the luck of the test examples, and say nothing about another training run."
)
_SPREAD = "Mean ± standard deviation over seeds; with one seed, a 95% interval over the examples."
_HIGHER = {"accuracy", "balanced_accuracy", "auroc", "roc_auc", "average_precision"}
_HIGHER |= {"ap", "map", "identification", "rank1", "rank5", "rank10"}
_LOWER = {"nll", "brier", "ece", "adaptive_ece", "aurc", "undetected"}
_LOWER |= {"rmse", "crps", "interval_score", "calibration_error"}
_PER = {"score": "Score", "strength": "Radius"}
Measure = Callable[..., Quantity | str | None]


class Column(NamedTuple):
    """What a table shows of each job. `sign` and `attacks` are those of a `Criterion`."""

    measure: Measure
    digits: int | Callable[[StoredJob], int] = 3
    sign: int = 0
    attacks: Sequence[str] = ()


def column(metric: str, digits: int | Callable[[StoredJob], int] = 3, **cells: Cell) -> Column:
    """The column of a metric in `results.csv`."""
    sign, attacks = (metric in _HIGHER) - (metric in _LOWER), [cells.get("condition", "")]
    return Column(
        of_metric(metric, **cells), digits, sign, attacks * (cells.get("task") == "attack")
    )


def by_method(
    jobs: Sequence[StoredJob],
    columns: Mapping[str, Column | Measure],
    caption: str,
    **per: Callable[[StoredJob], Iterable[Cell]],
) -> Table:
    """A row for each job, or `per` score or strength of it. Empty columns are left out.

    In print, every estimate has its interval, and each column's leading tier is marked.
    """
    rows = {
        (job, values): [job.title, *(phrase(v) if isinstance(v, str) else f"{v:g}" for v in values)]
        for job in jobs
        for values in itertools.product(*(each(job) for each in per.values()))
    }
    header, note = ["Method", *map(_PER.__getitem__, per)], ""
    for name, each in columns.items():
        measure, digits, sign, attacks = each if isinstance(each, Column) else Column(each)
        rivals: dict[tuple, dict[StoredJob, Quantity]] = collections.defaultdict(dict)
        found = {(job, at): measure(job, **dict(zip(per, at, strict=True))) for job, at in rows}
        if not any(found.values()):
            continue
        header.append(name)
        for (job, at), value in found.items():
            if value is not None and not isinstance(value, str):
                rivals[job.record["data"], at][job], note = value, f" {spread_note(jobs)}"
                value = cell(value, digits(job) if callable(digits) else digits)
            rows[job, at].append(value or MISSING)
        for (_, at), results in rivals.items() if sign and IN_PRINT.get() else ():
            for job in leaders(results, sign, attacks):
                rows[job, at][-1] = Leading(rows[job, at][-1])
    lines = [header, *rows.values()] if len(header) > 1 + len(per) else [header]
    if len(header) > 2 * len(rows) + 5 and not per:  # Too wide for the page.
        lines = [*map(list, zip(*lines, strict=True))]
    return Table(lines[0], lines[1:], caption + note)


def by_score(
    jobs: Sequence[StoredJob], metric: str, caption: str, digits: int = 3, **cells: Cell
) -> Table:
    """A metric for every method and score."""
    scores = (score for job in jobs for score in job.distinct("score", metric=metric, **cells))
    columns = {phrase(score): column(metric, digits, score=score, **cells) for score in scores}
    return by_method(jobs, columns, caption)


def leaders(
    results: Mapping[StoredJob, Quantity], sign: int, attacks: Sequence[str], margin: float = 0.0
) -> list[StoredJob]:
    """The leading tier. It is empty where no method could be shown to be behind."""
    weak = (verdicts.has_one_seed(r) or not verdicts.has_outcomes(r) for r in results.values())
    if len(results) < 2 or any(weak) or not equally_attacked(results, attacks):
        return []
    tiers = verdicts.contest({job.label: r for job, r in results.items()}, sign, margin).standings
    return [job for job in results if tiers[job.label] != verdicts.BEHIND and not job.unconverged]


def equally_attacked(jobs: Iterable[StoredJob], attacks: Sequence[str]) -> bool:
    """Whether these attacks had the same settings for all the jobs."""
    first, *others = (
        [job.spec["attacks"].get(label, {}) | {"batch_size": None} for label in attacks]
        for job in jobs
    )
    return all(other == first for other in others)


def cell(found: Quantity | None, digits: int = 3) -> str:
    """An estimate as `spread_note` describes it."""
    values = found.values if isinstance(found, Estimate) and not IN_PRINT.get() else ()
    if found and len(values) > 1 and math.isfinite(found.value):
        return f"{found.value:.{digits}f} ± {statistics.stdev(values):.{digits}f}"
    return found.interval().text(digits) if found else MISSING


def spread_note(jobs: Sequence[StoredJob]) -> str:
    if not have_seeds(jobs):
        return "Brackets hold 95% intervals over the examples."
    return INTERVAL_NOTE if IN_PRINT.get() else _SPREAD


def have_seeds(jobs: Sequence[StoredJob]) -> bool:
    """False for models whose outputs were given."""
    return any(job.trained for job in jobs)
