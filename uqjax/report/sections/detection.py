"""What the scores detect: out-of-distribution inputs, and the method's own errors."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from uqjax import plots
from uqjax.descriptions import VARIANCE_SCORES
from uqjax.report import drawing
from uqjax.report.canvas import IN_PRINT
from uqjax.report.cells import by_score, have_seeds
from uqjax.report.drawing import phrase
from uqjax.report.page import Block, Figure, Section
from uqjax.selection.criteria import ood_kinds, ood_score
from uqjax.selection.results import decimals_for, estimate
from uqjax.store.stored import StoredJob, StoredRun


def sections(run: StoredRun) -> Iterator[Section]:
    if jobs := run.having(task="ood"):
        yield Section("Out-of-distribution detection", list(_ood(run, jobs)))
    jobs = run.having(task="selective")
    areas = [job.select(task="selective", metric="aurc").value.max() for job in jobs]
    digits = decimals_for(jobs[0], min(areas), 4) if jobs else 0
    if any(round(area, digits) for area in areas):  # Or else the table would hold only zeros.
        error = jobs[0].kind.error
        caption = f"The area under the risk-coverage curve: the mean {error} left as a score "
        caption += "rejects more and more test examples. Lower is better."
        table = by_score(jobs, "aurc", caption, digits, task="selective")
        yield Section("Selective prediction", [table, _rejection(jobs, error)])


def _ood(run: StoredRun, jobs: list[StoredJob]) -> Iterator[Block]:
    yield (
        "AUROC tells how well a score separates OoD inputs from the test set. 0.5 is chance, "
        "and below it the method is more certain on the OoD data."
    )
    if (count := len(jobs[0].distinct("condition", task="ood"))) > 1:
        rows = max(len(job.distinct("score", task="ood")) for job in jobs)
        size = max(0.36 * count, 3 if IN_PRINT.get() else 1.8), 0.19 * rows
        canvas = drawing.each(jobs, _by_set, size, 3 - (count > 5))
        seeds = ", mean over seeds" * have_seeds(jobs)
        caption = f"AUROC for each OoD set and score{seeds}. Purple is detected, "
        caption += f"{'white' if IN_PRINT.get() else 'brown'} is missed."
        yield Figure("ood_by_set", canvas, caption)
    stored = [job for job in jobs if any(name.startswith("ood/") for name in job.arrays("ood"))]
    seed = ", first seed" * have_seeds(jobs)
    caption = f"Each method's OoD score{seed}: the test set in grey, all OoD sets outlined."
    yield Figure("score_histograms", drawing.each(stored, _histogram, sharey=True), caption)
    for kind, sets in ood_kinds(run).items():
        yield by_score(jobs, "auroc", f"AUROC of every score ({kind}).", task="ood", condition=sets)


def _by_set(ax: Axes, job: StoredJob) -> None:
    sets, scores = (job.distinct(name, task="ood") for name in ("condition", "score"))
    found = (
        (estimate(job, "auroc", task="ood", score=s, condition=c) for c in sets) for s in scores
    )
    grid = np.array([[e.value if e else np.nan for e in row] for row in found])
    colours = "Purples" if IN_PRINT.get() else "PuOr"  # In grey, both ends of that are dark.
    ax.imshow(grid, cmap=colours, vmin=0, vmax=1, aspect="auto")
    for (row, column), value in np.ndenumerate(grid):
        ink = "white" if (value > 0.6 if IN_PRINT.get() else abs(value - 0.5) > 0.3) else "black"
        ax.text(column, row, f"{value:.2f}", ha="center", va="center", size="small", color=ink)
    ax.set_yticks(range(len(scores)), map(phrase, scores), size="small")
    ax.set_xticks(range(len(sets)), map(phrase, sets), size="small", rotation=35, ha="right")


def _histogram(ax: Axes, job: StoredJob) -> None:
    stored, score, color = job.arrays("ood"), ood_score(job), drawing.colour(job)
    outside = [v for k, v in stored.items() if k.startswith("ood/") and k.endswith(f"/{score}")]
    inside = stored[f"test/{score}"]
    plots.score_histogram(ax, inside, np.concatenate(outside), color=color, names=("", ""))
    ax.set_yscale("log", nonpositive="clip")
    ax.set(xlabel=phrase(score), ylabel="Share", ylim=(0.5 / len(inside), 1.5))
    ax.yaxis.set_major_formatter("{x:g}")  # Powers and minor ticks take seconds to lay out.
    ax.minorticks_off()


def _rejection(jobs: list[StoredJob], error: str) -> Figure:
    scores = ("max_softmax", "predictive_entropy", "mutual_information", *VARIANCE_SCORES)
    shown = [s for s in scores if any(job.mask(task="selective", score=s).any() for job in jobs)]
    labels = {"xlabel": "Rejection rate", "ylabel": f"{error.capitalize()} among accepted"}
    panels = [
        (drawing.along("error", task="selective", score=score), labels | {"title": phrase(score)})
        for score in shown or jobs[0].distinct("score", task="selective")[:3]
    ]
    caption = f"The error left after rejecting the least certain. {drawing.bands(jobs)}"
    return Figure("rejection", drawing.lines(jobs, panels), caption)
