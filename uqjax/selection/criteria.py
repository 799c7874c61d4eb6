"""What methods are ranked by. Validation data chooses scores and leaders, and test data judges."""

import collections
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from uqjax import stats
from uqjax.selection.results import decimals_for, estimate
from uqjax.stats import Contest, Quantity, verdicts
from uqjax.store.stored import Cell, StoredJob, StoredRun
from uqjax.tasks.post_hoc import CHOSEN

_NORMS = {"l2": "L2 radius", "linf": "Linf radius"}


class Criterion(NamedTuple):
    """One thing that a user may want of a method.

    Attributes:
        title: Its name, as in the middle of a sentence.
        metric: The name of what is measured.
        sign: 1 if higher is better, and -1 if lower is.
        measure: Takes a job, and `split` and `score` as keywords.
        score: Chooses a job's uncertainty score, if one is needed.
        digits: The decimals shown.
        margin: The share of the leader's value that a clear difference must exceed.
        column: Its heading in a table, if the metric's name is not enough.
        attacks: The attacks behind it, whose settings must be equal for all methods.
        scaled: Whether, for real targets, it grows with their unit.
    """

    title: str
    metric: str
    sign: int
    measure: Callable[..., Quantity | None]
    score: Callable[[StoredJob], str] = lambda job: ""
    digits: int = 3
    margin: float = 0.0
    column: str = ""
    attacks: Sequence[str] = ()
    scaled: bool = False


class Entry(NamedTuple):
    """A job's result. `validation` is None if the task did not run on validation data."""

    job: StoredJob
    score: str
    validation: float | None
    test: Quantity


class Ranking(NamedTuple):
    """The entries from the leader down, and how the leader fares against them, by their labels."""

    criterion: Criterion
    entries: list[Entry]
    contest: Contest

    def having(self, *standings: str) -> list[Entry]:
        """The entries in these tiers, from the best test result down. Only converged ones lead."""
        tiers = ((e, self.contest.standings[e.job.label]) for e in self.entries)
        found = (
            e
            for e, tier in tiers
            if tier in standings and (tier == verdicts.BEHIND or not e.job.unconverged)
        )
        return sorted(found, key=lambda entry: -self.criterion.sign * entry.test.value)


def rank(criterion: Criterion, jobs: Sequence[StoredJob]) -> Ranking | None:
    """Orders the jobs by validation data if all have it, and otherwise by test data.

    To test the best on test data against all the others still errs at most as often as a two-sided
    test of two (Hung and Fithian, 2019).
    """
    entries = []
    for job in jobs:
        score = criterion.score(job)
        validation, test = (criterion.measure(job, split=s, score=score) for s in SPLITS)
        if test is not None:
            entries.append(Entry(job, score, validation.value if validation else None, test))
    validated = all(entry.validation is not None for entry in entries)
    entries.sort(
        key=lambda e: -criterion.sign * ((e.validation if validated else e.test.value) or 0)
    )
    entries.sort(key=lambda entry: entry.job.unconverged)
    results = {entry.job.label: entry.test for entry in entries}
    if not results:
        return None
    if criterion.scaled:
        least = min(entry.test.value for entry in entries)
        criterion = criterion._replace(digits=decimals_for(entries[0].job, least, criterion.digits))
    return Ranking(criterion, entries, stats.contest(results, criterion.sign, criterion.margin))


def of_metric(metric: str, **cells: Cell) -> Callable[..., Quantity | None]:
    """The `measure` of a metric in `results.csv`."""
    return functools.partial(estimate, metric=metric, **cells)


def ood_score(job: StoredJob) -> str:
    """The score that detects the validation OoD sets best, and without those the method's own."""
    scores = sorted(job.distinct("score", task="ood"), key=job.own_score().__ne__)
    found = {s: estimate(job, "auroc", split="validation", task="ood", score=s) for s in scores}
    values = {score: each.value for score, each in found.items() if each}
    return max(values, key=values.__getitem__, default=job.own_score(scores))


def error_score(job: StoredJob) -> str:
    """`max_softmax` or `total_variance`, unless another clearly does better on validation data.

    The ranking rests on the few errors that validation data has, so the best score is often luck.
    """
    scores = sorted(job.distinct("score", task="selective"), key=job.kind.usual_score.__ne__)
    found = {score: SELECTION.measure(job, split="validation", score=score) for score in scores}
    losses = {score: each for score, each in found.items() if each}
    return verdicts.first_unless_beaten(losses) if losses else next(iter(scores), "")


def calibrator(job: StoredJob) -> str:
    """The name of a given model's calibrator. A method's seeds may each have another."""
    return "" if job.trained else str(job.arrays("policy").get("calibrator", ""))


def deployed(metric: str, job: StoredJob, score: str = "", **cells: Cell) -> Quantity | None:
    """A metric after the calibrator `score`, or by default after whichever was chosen, if any."""
    found = estimate(job, metric, task="calibrated", condition=score or CHOSEN, **cells)
    return found or estimate(job, metric, task="clean", **cells)


ACCURACY = Criterion("accuracy", "accuracy", 1, of_metric("accuracy", task="clean"))
RMSE = Criterion("accuracy", "RMSE", -1, of_metric("rmse", task="clean"), scaled=True)
CALIBRATION = Criterion("calibration", "NLL", -1, of_metric("nll", task="clean"))
ECE = Criterion("calibration error", "ECE", -1, of_metric("ece", task="clean"))
CALIBRATED = CALIBRATION._replace(measure=functools.partial(deployed, "nll"), score=calibrator)
DETECTION = Criterion("OoD detection", "AUROC", 1, of_metric("auroc", task="ood"), ood_score)
SELECTION = Criterion(
    "selective prediction",
    "AURC",
    -1,
    of_metric("aurc", task="selective"),
    error_score,
    digits=4,
    scaled=True,
)
_UNREJECTED = {"condition": "clean", "strength": None}
_MATCHING = (
    Criterion("verification", "AP", 1, of_metric("ap", task="verification", **_UNREJECTED)),
    Criterion("retrieval", "mAP", 1, of_metric("map", task="retrieval", **_UNREJECTED)),
    Criterion("the best match", "rank-1", 1, of_metric("rank1", task="retrieval", **_UNREJECTED)),
)
HEADLINES = {"accuracy": ACCURACY, "rmse": RMSE}
SPLITS = "validation", "test"


def of_study(run: StoredRun) -> list[Criterion]:
    """What a study's findings are about, if it has results for them."""
    kinds = [detection(kind, sets) for kind, sets in ood_kinds(run).items()]
    return [
        *kinds,
        *worst_cases(run),
        ACCURACY,
        RMSE,
        CALIBRATION,
        under_shift(run),
        *own_metrics(run).values(),
        *_MATCHING,
    ]


def under_shift(run: StoredRun) -> Criterion:
    """The mean Brier score over all shifted sets and severities."""
    severities = run.results.strength[(run.results.task == "shift") & (run.results.strength > 0)]
    measure = of_metric("brier", task="shift", strength=severities.unique().tolist())
    return Criterion("quality under shift", "Brier score", -1, measure, column="Brier, shifted")


def own_metrics(run: StoredRun) -> dict[str, Criterion]:
    """The user's metrics, by name."""
    found = {name: each for job in run.jobs for name, each in job.about.get("metrics", {}).items()}
    return {
        name: Criterion(title, title, 1 if higher else -1, of_metric(name, task="clean"), digits=4)
        for name, (title, higher) in found.items()
    }


def ood_kinds(run: StoredRun) -> dict[str, list[str]]:
    """The OoD sets by kind: what precedes a slash, or else the name without a last number."""
    kinds = collections.defaultdict(list)
    for name in run.results.condition[run.results.task == "ood"].unique():
        kinds[re.sub(r"(?<=.)/.*|_\d+$", "", name).replace("_", " ")].append(name)
    return {k + f", mean of {len(sets)} sets" * (len(sets) > 1): sets for k, sets in kinds.items()}


def detection(kind: str, sets: Sequence[str]) -> Criterion:
    """OoD detection on some of the sets."""
    measure = of_metric("auroc", task="ood", condition=list(sets))
    column = f"AUROC, {kind.partition(',')[0]}"
    return DETECTION._replace(title=f"OoD detection ({kind})", measure=measure, column=column)


def worst_cases(run: StoredRun) -> Iterator[Criterion]:
    """For each norm, the accuracy under whichever attack does the most harm.

    Of the radii at which the strong attacks ran, it takes the greatest that leaves some method
    above chance.
    """
    attacks = {label: about for job in run.jobs for label, about in job.about["attacks"].items()}
    rows = run.results[(run.results.task == "attack") & (run.results.strength > 0)]
    radii = {label: set(rows.strength[rows.condition == label]) for label in attacks}
    for job in run.jobs:  # An attack on a score that some method lacks would not rank them fairly.
        aimed = {label for label, block in job.spec["attacks"].items() if block.get("score")}
        radii |= {label: set() for label in aimed - set(job.distinct("condition", task="attack"))}
    by_norm = collections.defaultdict(list)
    for label in filter(radii.get, attacks):
        by_norm[_NORMS.get(attacks[label]["norm"]) or f"{label} strength"].append(label)
    for norm, labels in by_norm.items():
        strong = [
            a for a in labels if attacks[a]["iterative"] and attacks[a]["access"] != "transfer"
        ]
        counts = collections.Counter(radius for a in strong or labels for radius in radii[a])
        cases = [
            _worst_case(norm, radius, [a for a in labels if min(radii[a]) <= radius])
            for radius in sorted(counts, reverse=True)
            if counts[radius] == max(counts.values())
        ]
        yield next((case for case in cases if _survived(case, run.jobs)), cases[-1])


def _worst_case(norm: str, radius: float, labels: list[str]) -> Criterion:
    def measure(job: StoredJob, **cells: Cell) -> Quantity | None:
        found = []
        for label in labels:  # An attack within a smaller radius is one within this radius too.
            where = {"task": "attack", "condition": label}
            within = [s for s in job.distinct("strength", **where) if 0 < s <= radius]
            if each := [estimate(job, "accuracy", strength=s, **where, **cells) for s in within]:
                found.append(min(each, key=lambda e: e.value if e else -1))
        return stats.least(found)

    title, column = f"robustness ({norm} {radius:g})", f"Attacked, {norm} {radius:g}"
    return Criterion(title, "accuracy", 1, measure, column=column, attacks=labels)


def _survived(criterion: Criterion, jobs: Sequence[StoredJob]) -> bool:
    found = filter(None, (criterion.measure(job) for job in jobs))
    # Results without outcomes do not know their chance level.
    return any(each.value > max(0.05, verdicts.chance(each)) for each in found)
