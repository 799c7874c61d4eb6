"""The head of a comparison's or an assessment's report: what to deploy, and the evidence."""

import math
import shlex
from collections.abc import Iterator, Mapping

from uqjax import stats
from uqjax.report import drawing, findings
from uqjax.report.cells import GIVEN_NOTE, INTERVAL_NOTE, MISSING, cell
from uqjax.report.page import Block, Section, Table
from uqjax.report.sections import promises
from uqjax.selection import criteria, needs
from uqjax.selection.criteria import Criterion, Entry, Ranking
from uqjax.selection.results import decimals, decimals_for, estimate
from uqjax.stats import Quantity, verdicts
from uqjax.store.format import ASSESSMENT
from uqjax.store.stored import StoredJob, StoredRun
from uqjax.types import Json

_MEANINGS = {
    "calibration": (
        "Can its predictions be taken at face value? The negative log-likelihood (NLL) rewards "
        "both being right and knowing when. It is measured after the calibrator, if one is chosen."
    ),
    "ood": (
        "Does its score rise on inputs unlike the training data? An AUROC of 0.5 is chance. "
        "Methods are ranked by the mean over the OoD sets, which can hide a set that is missed."
    ),
    "selective": (
        "Does its score point to its own errors? AURC is the mean {error} left as the score "
        "rejects more and more rows."
    ),
    "robustness": (
        "Does its answer survive a small, hostile change? The attack is white-box PGD on the "
        "preprocessed inputs or the pixels, within a quarter of the usual distance to another "
        "class. A stronger attack may do more harm. Boosting has no gradient and takes no part."
    ),
    "cost": (
        "How fast does it predict, in full batches on this machine? On a CPU this is processor "
        "time. Only methods within 3 points of the best validation accuracy, or 10% of the best "
        "RMSE, take part. Since timings drift, a lead is clear only above 25%."
    ),
}
_CHOSEN = (
    "Models, calibrators and scores were chosen on validation data, and the figures are from test "
    "data."
)


def summary(run: StoredRun, advice: Json) -> Iterator[str]:
    """What the page opens with and the terminal ends on."""
    ranked, folder = needs.rankings(run), shlex.quote(str(run.folder))
    if job := advice.get("answer") and run.job(advice["answer"]["method"]):
        yield from _answer(run, job, advice, ranked)
        yield from promises.sentences(run, job)
    yield advice["introduction"]
    yield from findings.caveats(run)
    for need, ranking in ranked.items():
        if len(run.jobs) > 1:
            yield f"{_verdict(run, ranking)} {advice.get('weak', {}).get(need, '')}".strip()
    for job in (job for job in run.jobs if not job.trained):
        yield from _given(job, ranked)
        yield from promises.sentences(run, job)
    yield from advice.get("missing", ())
    yield f"To use it: uqjax predict {folder} {'OUTPUTS.npz' if run.kind == ASSESSMENT else 'DATA'}"


def sections(run: StoredRun, advice: Json) -> Iterator[Section]:
    """The warnings, the best for each need, and the evidence."""
    ranked, given = needs.rankings(run), run.kind == ASSESSMENT
    blocks: list[Block] = [f"Warning: {note}" for note in advice["warnings"]]
    if dropped := advice.get("dropped"):
        caption = "The columns that the models do not see."
        blocks.append(Table(("Column", "Left out because of"), [*dropped.items()], caption))
    yield Section("The data", blocks)
    note = f"{_CHOSEN} {GIVEN_NOTE if given else INTERVAL_NOTE}"
    if len(run.jobs) > 1 and ranked:
        shown = [each for ranking in ranked.values() for each in _by_set(run, ranking)]
        chosen = needs.table(run)[["method", "score", "verdict"]].replace("", MISSING).itertuples()
        best = [(need, method, drawing.phrase(score), said) for need, method, score, said in chosen]
        table = Table(("Need", "Method", "Score or calibrator", "Verdict"), best, note)
        how = (
            "To use another model, pass a need or a method to uqjax.load, or to uqjax predict as "
            "--method."
        )
        yield Section("The best for each need", [findings.figure(shown), table, how])
        yield Section("Evidence for each need", list(_evidence(run, advice, ranked)))
    if choices := [t for job in run.jobs if not job.trained for t in _choices(job, ranked)]:
        yield Section("Which calibrator and which score", [note, *choices])


def _answer(
    run: StoredRun, job: StoredJob, advice: Json, ranked: Mapping[str, Ranking]
) -> Iterator[str]:
    """Whether anything beats the baselines; then what to deploy, and why."""
    answer, calibration = advice["answer"], ranked["calibration"]
    prior, useful = (
        [e for e in calibration.entries if needs.is_prior(e.job) == on] for on in (True, False)
    )
    baselines, networks = (
        [e for e in calibration.entries if (e.job.about["family"] == "baseline") == on]
        for on in (True, False)
    )
    useless = _not_ahead(
        calibration, useful, prior, "No method clearly beats the prior, which ignores the inputs"
    )
    if doubt := useless or _not_ahead(
        calibration, networks, baselines, "No network clearly beats the baselines"
    ):
        yield doubt
    for need in answer["unmet"]:
        yield f"No method can be recommended for the need {need}, so it played no part."
    titles = {need: ranked[need].criterion.title for need in answer["needs"]}
    kept = [title for need, title in titles.items() if need not in answer["behind"]]
    opening = "Deploy nothing yet. If you must, take" if useless else "Deploy"
    count = len(answer["peers"])
    which = f"the cheapest of {count + 1} methods that are" if count else "the only method"
    why = f"On validation data it is {which} not clearly behind in {findings.listed(kept)}."
    if lost := [titles[need] for need in answer["behind"]]:
        why += f" None of them is among the best in {findings.listed(lost)} too."
    yield f"{opening} {job.title} ({job.method}). {why}"
    yield from filter(None, map(advice.get("weak", {}).get, answer["needs"]))
    results = filter(None, (_result(ranked[need], job) for need in answer["needs"]))
    yield (
        f"On test data it has {findings.listed([_headline(job, run.job(needs.PRIOR)), *results])}."
    )
    if rests := advice.get("rests_on"):
        shares = findings.listed(f"{name!r} ({share:.0%})" for name, share in rests.items())
        yield (
            f"It rests most on {shares}, by the share of the harm when a column is shuffled. Leave "
            "out with --drop any that is not known before the label is."
        )


def _beats(ranking: Ranking, first: Entry, second: Entry) -> bool:
    gap = (first.test - second.test) * ranking.criterion.sign
    return verdicts.interval_side(gap.interval()) > 0 or gap.value == math.inf


def _not_ahead(ranking: Ranking, these: list[Entry], those: list[Entry], words: str) -> str:
    """Validation data names the best of each, and test data judges."""
    if not (these and those) or _beats(ranking, these[0], those[0]):
        return ""
    first, second = (f"{e.test.value:.3f} for {e.job.title}" for e in (these[0], those[0]))
    return f"{words}: the test {ranking.criterion.metric} is {first}, and {second}."


def _headline(job: StoredJob, prior: StoredJob | None = None) -> str:
    own = criteria.deployed(job.kind.headline, job)
    blind = criteria.deployed(job.kind.headline, prior) if prior else None
    assert own is not None
    digits = decimals_for(job, own.value, 3)
    beside = (
        f" (always answering the {job.kind.ignorance} has {blind.value:.{digits}f})"
        if blind
        else ""
    )
    return f"{criteria.HEADLINES[job.kind.headline].metric} {own.interval().text(digits)}{beside}"


def _result(ranking: Ranking, job: StoredJob) -> str:
    """A method's test result, and whether it trails the validation leader's or may be chance."""
    if not (own := next((entry for entry in ranking.entries if entry.job is job), None)):
        return ""
    leader, digits = ranking.entries[0], ranking.criterion.digits
    text = f"{ranking.criterion.metric} {own.test.interval().text(digits)}"
    if leader is not own and _beats(ranking, leader, own):
        text += f" (clearly behind the {leader.test.value:.{digits}f} of {leader.job.title})"
    chance, sign = verdicts.chance(own.test), ranking.criterion.sign
    if not math.isnan(chance) and verdicts.interval_side(own.test.interval(), chance) != sign:
        text += f" (not clearly better than chance, {chance:.{digits}f})"
    return text


def _given(job: StoredJob, ranked: Mapping[str, Ranking]) -> Iterator[str]:
    """How good a given model is, and which calibrator and scores suit it."""
    chosen = {need: e.score for need, r in ranked.items() for e in r.entries if e.job is job}

    def figures(**cells: str) -> str:
        found = {
            name: estimate(job, name, **cells)
            for name in ("accuracy", "rmse", "crps", "ece", "nll")
        }
        digits = decimals(found["rmse"].value, 3) if found["rmse"] else 3
        return findings.listed(
            f"{name if name == 'accuracy' else name.upper()} "
            f"{cell(each, 3 if name == 'nll' else digits)}"
            for name, each in found.items()
            if each
        )

    if "accuracy" in chosen:
        text, calibrator = f"{job.title} has {figures(task='clean')}.", chosen["calibration"]
        if calibrator not in ("", "none"):
            gain = _against(job, criteria.CALIBRATED, calibrator, "none")
            text += (
                f" The {calibrator} calibrator gives "
                f"{figures(task='calibrated', condition=calibrator)}, {gain} before."
            )
        yield text + " No calibrator improves it on validation data." * (calibrator == "none")
        yield f"To find its errors, use {drawing.phrase(chosen['selective'])}."
    if score := chosen.get("ood"):
        sets = job.distinct("condition", task="ood")
        found = {
            name: estimate(job, "auroc", task="ood", score=score, condition=name) for name in sets
        }
        each = findings.listed(f"{cell(area)} on {name}" for name, area in found.items())
        text = f"To detect OoD inputs, use {drawing.phrase(score)}: its AUROC is {each}"
        if score != (usual := job.kind.usual_score):
            text += (
                f", on average {_against(job, criteria.DETECTION, score, usual)} "
                f"{drawing.phrase(usual)}"
            )
        if missed := [name for name, area in found.items() if area and stats.side(area, 0.5) < 1]:
            text += f". On {findings.listed(missed)} that is not clearly better than chance"
        yield f"{text}."


def _against(job: StoredJob, criterion: Criterion, chosen: str, default: str) -> str:
    first, second = (criterion.measure(job, score=name) for name in (chosen, default))
    assert first is not None
    gap = (first - second) * criterion.sign
    return findings.SIDES[1 if gap.value == math.inf else stats.side(gap)]


def _by_set(run: StoredRun, ranking: Ranking) -> list[Ranking]:
    """OoD detection for each kind of set, by the same scores. Any other ranking as it is."""
    if ranking.criterion.title != criteria.DETECTION.title:
        return [ranking]
    kinds = (criteria.detection(*kind) for kind in criteria.ood_kinds(run).items())
    jobs = [job for job in run.jobs if not needs.is_prior(job)]
    found = (criteria.rank(k._replace(score=ranking.criterion.score), jobs) for k in kinds)
    return list(filter(None, found))


def _verdict(run: StoredRun, ranking: Ranking) -> str:
    """The mean over several OoD sets describes none of them, so each is named too."""
    kinds, (job, score, *_) = criteria.ood_kinds(run), ranking.entries[0]
    if ranking.criterion.title != criteria.DETECTION.title or len(kinds) < 2:
        return findings.sentence(ranking)
    found = {
        k: estimate(job, "auroc", task="ood", condition=c, score=score) for k, c in kinds.items()
    }
    each = findings.listed(f"{e.value:.3f} ({kind})" for kind, e in found.items() if e)
    averaged = ranking._replace(criterion=ranking.criterion._replace(metric="mean AUROC"))
    return f"{findings.sentence(averaged)} Set by set, {job.title} has {each}."


def _evidence(run: StoredRun, advice: Json, ranked: Mapping[str, Ranking]) -> Iterator[Block]:
    for need, (criterion, entries, _) in ranked.items():
        meaning = _MEANINGS.get(need, "").format(error=entries[0].job.kind.error)
        yield f"{findings.capitalised(criterion.title)}. {meaning}"
        rows = {
            e.job.title + f" ({drawing.phrase(e.score)})" * bool(e.score): e[2:] for e in entries
        }
        yield _leads("Method", rows, criterion, f"Each method's {criterion.metric}.")
        if need == "ood" and (sets := advice.get("ood_sets")):
            caption = "These sets are stand-ins. If you have real OoD inputs, pass them as --ood."
            if advice["classes"] and "held_out_class" not in sets:
                caption += (
                    " No class is held out, as that needs three with five rows in each split."
                )
            made = [(drawing.phrase(name), how) for name, how in sets.items()]
            yield Table(("OoD set", "How it was made"), made, caption * ("given" not in sets))
    if "robustness" not in ranked and advice.get("unattacked"):
        yield "Attacks through a pretrained backbone are slow on a CPU. Ask with --need robustness."
    if run.kind != ASSESSMENT and "ood" not in ranked:
        yield "No OoD set could be made from this data. Give one with --ood."


def _choices(job: StoredJob, ranked: Mapping[str, Ranking]) -> Iterator[Table]:
    """For each need, all that a model could have used, with its choice first."""
    options = {
        "calibration": (
            "Calibrator",
            [c for c in job.distinct("condition", task="calibrated") if c != "chosen"],
        ),
        "ood": ("Score", job.distinct("score", task="ood")),
        "selective": ("Score", job.distinct("score", task="selective")),
    }
    for need, (kind, names) in options.items():
        if need not in ranked or not names:
            continue
        criterion, found = ranked[need].criterion, {}
        for name in names:
            validation, test = (
                criterion.measure(job, split=s, score=name) for s in criteria.SPLITS
            )
            found[name] = validation.value if validation else math.nan, test
        chosen = criterion.score(job)
        order = sorted(found, key=lambda name: (name != chosen, -criterion.sign * found[name][0]))
        usual = " The usual choice stays unless another is clearly better on validation data."
        caption = f"{kind}s of {job.title} for {criterion.title}.{usual * (need != 'ood')}"
        yield _leads(
            kind, {drawing.phrase(name): found[name] for name in order}, criterion, caption
        )


def _leads(kind: str, found: Mapping[str, tuple], criterion: Criterion, caption: str) -> Table:
    """Validation values and test results, with the paired lead of the first over each other."""
    first: Quantity = next(iter(found.values()))[1]
    digits = criterion.digits
    rows = [
        [
            name,
            MISSING if validation is None or math.isnan(validation) else f"{validation:.{digits}f}",
            test.interval().text(digits),
            "chosen"
            if test is first
            else ((first - test) * criterion.sign).interval().text(digits),
        ]
        for name, (validation, test) in found.items()
    ]
    header = kind, "Validation", "Test", "Lead of the chosen one"
    return Table(header, rows, f"{caption} Leads are paired: they compare on the same examples.")
