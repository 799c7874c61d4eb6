"""For each need, the method and score that validation data chooses, and what test data says."""

import functools

import numpy as np
import pandas as pd

from uqjax.selection import criteria
from uqjax.selection.criteria import Criterion, Ranking
from uqjax.stats import Estimate, Outcomes, verdicts
from uqjax.store import workdir
from uqjax.store.format import ASSESSMENT, csv_bytes
from uqjax.store.stored import StoredJob, StoredRun
from uqjax.types import Json

NEEDS = ("calibration", "ood", "selective", "robustness", "cost")
DEFAULT_NEEDS = ("calibration", "selective")
PRIOR = "prior"
NOTHING = "nothing wins"
_BROKEN = 0.01
_COLUMNS = (
    "need",
    "method",
    "score",
    "verdict",
    "metric",
    "value",
    "low",
    "high",
    "not_behind",
    "caveat",
)


@functools.lru_cache(maxsize=1)
def rankings(run: StoredRun) -> dict[str, Ranking]:
    """The ranking for each need that the run has results for. Stored advice keeps its scores."""
    if not run.jobs:
        return {}
    worst = next(criteria.worst_cases(run), None)
    headline = criteria.HEADLINES[run.jobs[0].kind.headline]
    needs = {
        "accuracy": headline if run.kind == ASSESSMENT else None,
        "calibration": criteria.CALIBRATED,
        "ood": criteria.DETECTION,
        "selective": criteria.SELECTION,
        "robustness": worst and worst._replace(metric="accuracy under attack"),
        "cost": Criterion("cost", "microseconds a row", -1, _microseconds, digits=2, margin=0.25),
        **criteria.own_metrics(run),
    }
    found, stored = {}, (run.advice or {}).get("needs", {})
    for need, criterion in needs.items():
        if criterion and need in stored:
            scores = {entry["method"]: entry["score"] for entry in stored[need]["ranking"]}
            criterion = criterion._replace(score=functools.partial(_stored_score, scores))
        jobs = [job for job in run.jobs if need == "calibration" or not is_prior(job)]
        jobs = _accurate(jobs, headline) if need == "cost" else jobs
        if criterion and (ranking := criteria.rank(criterion, jobs)):
            found[need] = ranking
    return found


def recommends(ranking: Ranking) -> bool:
    """False where attacks leave even the leader next to no accuracy."""
    _, _, validation, test = ranking.entries[0]
    accuracy = test.value if validation is None else validation
    return not ranking.criterion.attacks or accuracy > _BROKEN


def is_prior(job: StoredJob) -> bool:
    """Whether it is the baseline that ignores its inputs, and so has no score to rank them by."""
    return (job.method, job.about["family"]) == (PRIOR, "baseline")


def write(run: StoredRun, details: Json) -> None:
    """Stores `advice.json`, with these details, and `recommendation.csv`."""
    ranked = rankings(run)
    chosen = {(n, e.job.method): e.score for n, r in ranked.items() for e in r.entries}
    watched = {m: [chosen.get((need, m), "") for need in ("selective", "ood")] for m in run.models}
    needs = {need: _as_json(ranking) for need, ranking in ranked.items()}
    advice = {"models": run.models, **details, "watched": watched, "needs": needs}
    workdir.write_json(run.folder / "advice.json", advice)
    vars(run)["advice"] = advice
    rows = table(run).reset_index().itertuples(index=False)
    workdir.write(run.folder / "recommendation.csv", csv_bytes(_COLUMNS, rows))


def table(run: StoredRun) -> pd.DataFrame:
    """`recommendation.csv`, indexed by need."""
    rows, weak = [], (run.advice or {}).get("weak", {})
    for need, ranking in rankings(run).items():
        found, pick = _as_json(ranking), ranking.entries[0]
        others = ranking.having(verdicts.WINNER, verdicts.LEADING) * recommends(ranking)
        named = " ".join(entry.job.label for entry in others if entry is not pick)
        cells = (found[key] for key in ("method", "score", "verdict", "metric"))
        rows.append((need, *cells, *pick.test.interval(), named, weak.get(need, "")))
    return pd.DataFrame(rows, columns=_COLUMNS).set_index("need")


def _stored_score(scores: dict[str, str], job: StoredJob) -> str:
    return scores.get(job.method, "")


def _as_json(ranking: Ranking) -> Json:
    criterion, entries, contest = ranking
    return {
        "metric": criterion.metric,
        "higher_is_better": criterion.sign > 0,
        "method": entries[0].job.method if recommends(ranking) else "",
        "score": entries[0].score,
        "verdict": contest.verdict if recommends(ranking) else NOTHING,
        "ranking": [
            {
                "method": job.method,
                "score": chosen,
                "validation": validation,
                "test": test.interval(),
                "lead": contest.leads.get(job.label),
                "standing": contest.standings[job.label],
            }
            for job, chosen, validation, test in entries
        ],
    }


def _accurate(jobs: list[StoredJob], headline: Criterion) -> list[StoredJob]:
    """Those within 3 points of the best validation accuracy, or within 10% of the best RMSE.

    A fast model that is often wrong is no use.
    """
    found = {job: headline.measure(job, split="validation") for job in jobs}
    values = {job: headline.sign * each.value for job, each in found.items() if each}
    best = max(values.values(), default=0)
    return [
        job
        for job in values
        if values[job] >= best - (0.1 * abs(best) if headline.scaled else 0.03)
    ]


def _microseconds(job: StoredJob, split: str, score: str) -> Estimate | None:
    """The first half of each seed's timings chooses, and the second judges.

    Speed does not depend on the seed, so they are one sample: an interval over three seeds is too
    wide to put even a method fifty times slower behind. One seed has too few for a verdict.
    """
    timings = [job.arrays("cost", seed).get("timings") for seed in job.seeds]
    halves = [1e6 * np.array_split(t, 2)[split == "test"] for t in timings if t is not None]
    if not halves:
        return None
    pooled = Outcomes("mean", [np.concatenate(halves)])
    return Estimate.of([pooled.value()], [pooled], trained=len(halves) < 2)
