"""How a deployed model kept its default promises on the test rows, and how it treats each class."""

import math
import warnings
from collections.abc import Iterator, Mapping

import numpy as np

from uqjax import metrics
from uqjax.deploy.policy import ALPHA, COVERAGE, Policy, Promises
from uqjax.deploy.regions import under
from uqjax.errors import DataWarning
from uqjax.report.cells import MISSING
from uqjax.report.findings import listed
from uqjax.report.page import Block, Section, Table
from uqjax.selection import deployed
from uqjax.selection.results import decimals, estimate
from uqjax.store.stored import StoredJob, StoredRun
from uqjax.tasks.rows import place
from uqjax.types import Array

_SHOWN_CLASSES = 20
_LEAST_FOUND, _LEAST_KEPT = 0.5, 0.8  # Shares of a class's rows, below which it is named.
_TAIL = 0.005
_FEW_ROWS = 0.01


def sentences(run: StoredRun, job: StoredJob) -> Iterator[str]:
    """What `predict` would have done on the rows that had no say in it."""
    policy, known = _policy(run, job), deployed.details(run, job)
    if known.get("time"):
        yield (
            "No guarantee survives drift: the promises are for rows like the latest before the "
            "test."
        )
    if ranked := job.piece("selective", job.seeds[0]).outcomes("test", "aurc"):
        errors, answered = next(iter(ranked.values())).arrays[1], _answered(run, job, policy)
        text = f"It answers {answered.mean():.0%} of the test rows ({COVERAGE:.0%} asked for)"
        if answered.any() and not answered.all():
            before, after = (_error(job, each) for each in (errors, errors[answered]))
            text += f", which takes {before[0]} from {before[1]} to {after[1]}"
        yield f"{text}."
        yield from _few_decide(job, errors)
        yield from _regions(run, job, policy)
    if job.trained or not (stored := under("ood", job.arrays("ood"))):
        return
    shares = {
        name: 1 - _passes(policy, under(name, stored)).mean()
        for name in job.distinct("condition", task="ood")
    }
    yield f"By its scores it abstains on {listed(f'{s:.1%} of {n}' for n, s in shares.items())}."


def sections(run: StoredRun) -> Iterator[Section]:
    """Each class's prevalence, recall, precision and promises, and the confusion matrix."""
    answer = ((run.advice or {}).get("answer") or {}).get("method")
    jobs = [job for job in run.jobs if run.advice and (job.method == answer or not job.trained)]
    if blocks := [block for job in jobs for block in _classes(run, job)]:
        yield Section("Each class", blocks)


def _policy(run: StoredRun, job: StoredJob, by_class: bool = False) -> Policy:
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        return deployed.policy(run, job, job.seeds[0], Promises(by_class=by_class))


def _passes(policy: Policy, scores: Mapping[str, Array]) -> np.ndarray:
    return np.all([scores[name] <= limit for name, limit in policy.limits.items()], axis=0)


def _answered(run: StoredRun, job: StoredJob, policy: Policy) -> np.ndarray:
    ranked = job.piece("selective", job.seeds[0]).outcomes("test", "aurc")
    scores = {name.removeprefix("calibrated_"): each.arrays[0] for name, each in ranked.items()}
    answered = _passes(policy, scores)
    answered[deployed.details(run, job).get("outside", {}).get("test", [])] = False
    return answered


def _error(job: StoredJob, errors: np.ndarray) -> tuple[str, str]:
    if job.kind.has_unit:
        return "the RMSE", _sized(errors.mean() ** 0.5)
    return "the error rate", f"{errors.mean():.1%}"


def _few_decide(job: StoredJob, errors: np.ndarray) -> Iterator[str]:
    """Says so if a hundredth of the rows make most of the squared error, or of the NLL."""
    piece, squared = job.piece("clean", job.seeds[0]), job.kind.has_unit
    losses = errors if squared else piece.outcomes("test", "nll")[""].arrays[0]
    count, ordered = math.ceil(_FEW_ROWS * len(losses)), np.sort(losses)
    # A classifier's NLL is always that of its few errors, so there only a wild row is news.
    wild = squared or ordered[-1] > -math.log(1e-6)
    if wild and len(losses) > count and ordered[-count:].sum() > ordered[:-count].sum():
        others = ordered[:-count]
        name, rest = _error(job, others) if squared else ("the NLL", f"{others.mean():.3f}")
        rows = "One test row decides" if count == 1 else f"{count:,} test rows decide"
        yield (
            f"{rows} {name} before calibration, which is {rest} on all the others. Check their "
            "labels."
        )


def _regions(run: StoredRun, job: StoredJob, policy: Policy) -> Iterator[str]:
    """What the sets or intervals hold, and whether that falls short of the promise."""
    if policy.thresholds is None:
        return
    if policy.thresholds[0] == math.inf:
        yield (
            f"The held-out data has too few rows, or too few groups, to promise {1 - ALPHA:.0%}, "
            "so every set or interval holds everything. Ask for less with --alpha and --coverage."
        )
        return
    if found := deployed.probabilities(job, policy.region):
        held, sizes = policy.region.judge(
            policy.region.decide(found.prediction, policy.thresholds), found.labels
        )
        covered = place("").mean("", held, found.groups).estimate
        yield (
            f"Its sets of {sizes.mean():.2f} classes on average hold {held.mean():.1%} of the test "
            f"labels ({1 - ALPHA:.0%} asked for)."
        )
        yield from _worst_class(
            run, job, ~found.errors, _answered(run, job, policy), held, labels=found.labels
        )
    else:
        rows = {row.metric: row for _, row in job.piece("clean", job.seeds[0]).measured[::-1]}
        covered = rows["coverage"].estimate
        yield (
            f"Its {1 - ALPHA:.0%} intervals hold {covered.value:.1%} of the test targets, and are "
            f"{_sized(rows['width'].value)} wide on average. Where it is least sure they hold "
            f"{rows['least_sure_coverage'].value:.1%}. Uncalibrated they hold "
            f"{rows['own_coverage'].value:.1%}."
        )
    # The luck of the held-out rows counts too.
    chosen = estimate(job, "nll", task="clean", split="validation") or covered
    widening = math.sqrt(1 + 2 * covered.measurements[0].size / chosen.measurements[0].size)
    if covered.value + widening * (covered.interval(_TAIL).high - covered.value) < 1 - ALPHA:
        yield (
            "That falls short of the promise, so the test rows are probably not drawn like the "
            "validation rows. Expect the same of rows like them."
        )


def _worst_class(
    run: StoredRun, job: StoredJob, *flags: np.ndarray, labels: np.ndarray
) -> Iterator[str]:
    least = np.array([_LEAST_FOUND, _LEAST_KEPT, _LEAST_KEPT])
    shares = {c: np.array([each[labels == c].mean() for each in flags]) for c in np.unique(labels)}
    worst = min(shares, key=lambda c: min(shares[c] / least))
    if (short := shares[worst] < least).any():
        name = deployed.details(run, job)["classes"][worst]
        recall, answered, covered = shares[worst]
        yield (
            f"Of the class {str(name)!r} ({np.mean(labels == worst):.0%} of the rows) it finds "
            f"{recall:.0%} and answers {answered:.0%}, and its sets hold {covered:.0%}."
        ) + " To keep both promises in every class, add --by-class." * bool(short[1:].any())


def _classes(run: StoredRun, job: StoredJob) -> Iterator[Block]:
    usual = _policy(run, job)
    if usual.thresholds is None or not (found := deployed.probabilities(job, usual.region)):
        return
    (prediction, labels, groups, *_), flags = found, []
    names, correct = [*map(str, deployed.details(run, job)["classes"])], ~found.errors
    for policy in (usual, _policy(run, job, by_class=True)):
        held = policy.region.judge(policy.region.decide(prediction, policy.thresholds), labels)[0]
        flags += [_answered(run, job, policy), held]

    def share(flag: np.ndarray, among: np.ndarray) -> str:
        if not among.any():
            return MISSING
        row = place("").mean("", flag[among], None if groups is None else groups[among])
        return row.estimate.interval().text(2)

    hits, counts = (np.bincount(labels, each, len(names)) for each in (correct, None))
    recalls = hits / counts.clip(1)
    quality, kept = [], []
    for c in np.sort(np.argsort(recalls, kind="stable")[:_SHOWN_CLASSES]):
        own, p = labels == c, prediction.log_probs[:, c]
        ranks = (metrics.auroc, metrics.aupr) if 0 < own.sum() < len(own) else ()
        areas = [f"{area(p[~own], p[own]):.3f}" for area in ranks] or [MISSING] * 2
        confidence = (
            f"{np.exp(prediction.log_probs[own].max(1)).mean():.3f}" if own.any() else MISSING
        )
        rates = share(correct, own), share(correct, prediction.point == c)
        quality.append([names[c], f"{own.sum():,}", *rates, confidence, *areas])
        kept.append([names[c], *(share(flag, own) for flag in flags)])
    which = (
        f"The {_SHOWN_CLASSES} least accurate classes"
        if len(names) > _SHOWN_CLASSES
        else "Each class"
    )
    yield f"These are the test results of the model of {job.title} that uqjax predict loads."
    header = ["Class", "Rows", "Recall", "Precision", "Mean confidence", "ROC AUC"]
    caption = f"{which} against the rest. By chance, average precision is the class's share."
    yield Table([*header, "Average precision"], quality, caption)
    yield _confusion(names, labels, prediction.point)
    header = ["Class", "Answered", "In the set", "Answered, --by-class", "In the set, --by-class"]
    yield Table(header, kept, "The share of each class that is answered, and that its set holds.")


def _confusion(names: list[str], labels: np.ndarray, predicted: np.ndarray) -> Table:
    pairs, counts = np.unique(np.column_stack([labels, predicted]), axis=0, return_counts=True)
    found = dict(zip(map(tuple, pairs.tolist()), counts.tolist(), strict=True))
    if len(every := range(len(names))) <= _SHOWN_CLASSES:
        rows = [[names[a], *(f"{found.get((a, b), 0):,}" for b in every)] for a in every]
        caption = "The confusion matrix. Rows are the true classes, and columns the answers."
        return Table(["True class", *names], rows, caption)
    wrong = sorted(
        (pair for pair in found if pair[0] != pair[1]), key=found.__getitem__, reverse=True
    )
    rows = [[names[a], names[b], f"{found[a, b]:,}"] for a, b in wrong[:_SHOWN_CLASSES]]
    return Table(("True class", "Answer", "Rows"), rows, "The commonest confusions.")


def _sized(value: float) -> str:
    return f"{value:,.{decimals(value, 3)}f}"
