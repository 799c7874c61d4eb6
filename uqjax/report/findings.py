"""The head of a report: a few sentences, one figure of the methods, and the main table."""

import functools
from collections.abc import Iterable, Iterator, Sequence

from uqjax.report import drawing
from uqjax.report.canvas import IN_PRINT, Canvas, wrapped
from uqjax.report.cells import GIVEN_NOTE, INTERVAL_NOTE, MISSING, equally_attacked, leaders
from uqjax.report.page import Block, Figure, Leading, Table
from uqjax.selection import criteria
from uqjax.selection.criteria import Entry, Ranking
from uqjax.stats import verdicts
from uqjax.store.stored import StoredJob, StoredRun

COLUMNS = "question", "method", "value", "low", "high", "standing"
SIDES = {1: "clearly better than", 0: "not clearly different from", -1: "clearly worse than"}
_WIDE_GAP = 0.25


def blocks(run: StoredRun) -> Iterator[Block]:
    """The figure and the table that follow the sentences."""
    if ranked := _rankings(run):
        yield from [figure(ranked)] if len(run.jobs) <= 2 * drawing.MAX_JOBS else []
        yield overview(run)


def sentences(run: StoredRun) -> Iterator[str]:
    """What is missing from the run, and who leads in what."""
    yield from caveats(run)
    contested = [ranking for ranking in _rankings(run) if len(ranking.entries) > 1]
    if len(run.index["datasets"]) == 1:
        yield from map(sentence, contested)
    if contested and (count := len(run.index["datasets"])) > 1:
        yield f"The study has {count} data sets, so methods compare only within each of them."
    if any(map(_needs_seeds, contested)):
        yield "With so few seeds, even some wide gaps may be luck. Run five seeds or more."


def by_data(run: StoredRun) -> list[Ranking]:
    """A study's rankings, each among the jobs on one data set."""
    return [ranking for each in _by_criterion(run) for ranking in each]


def rows(rankings: Iterable[Ranking]) -> Iterator[tuple]:
    """The lines of `findings.csv`. Methods compare only under the same attacks.

    An unconverged sampler never leads, so it has a line only where it is behind.
    """
    for ranking in filter(_equally_attacked, rankings):
        for job, _, _, test in ranking.entries:
            standing = ranking.contest.standings[job.label]
            if standing == verdicts.BEHIND or not job.unconverged:
                yield ranking.criterion.title, job.label, *test.interval(), standing


def caveats(run: StoredRun) -> Iterator[str]:
    """What a reader must know before any result."""
    for record in run.failures:
        variant = f" ({record['variant']})" if record["variant"] else ""
        yield f"{record['method']}{variant} failed and has no results. {record['error']}"
    if waiting := sum(record["status"] == "unfinished" for record in run.index["jobs"]):
        yield f"{waiting} jobs are unfinished. Run the study again to finish them."
    if run.advice:
        return
    if run.config["preset"] == "smoke":
        yield "This is a smoke run: it tries the whole path, and its numbers mean little."
    if unconverged := [job.title.removesuffix(job.mark) for job in run.jobs if job.unconverged]:
        yield (
            f"The chains of {listed(unconverged)} have not converged, so they neither lead nor "
            "win. Their results are about those draws, and the true posterior may fare otherwise."
        )
    results = [entry.test for ranking in _rankings(run) for entry in ranking.entries]
    if any(map(verdicts.has_one_seed, results)):
        yield "One seed says nothing about a method, so there is no clear winner. Run more seeds."
    if not all(map(verdicts.has_outcomes, results)):
        yield (
            "Some results were stored without each example's outcome. Their intervals cover the "
            "seeds alone, and name no winner. To mend that, delete the folder `results` and run "
            "the study again, which reuses its models."
        )


def sentence(ranking: Ranking) -> str:
    """Who leads and who is clearly behind, with the evidence."""
    criterion, (pick, *others), contest = ranking
    title, digits = criterion.title, criterion.digits

    def named(entries: Sequence[Entry], one: str, several: str, metric: str = "") -> str:
        values = dict.fromkeys(f"{e.test.value:.{digits}f}" for e in (entries[0], entries[-1]))
        found = " to ".join(values)
        if metric and len(entries) == 1:
            by = f", by {drawing.phrase(entries[0].score)}" if entries[0].score else ""
            found = entries[0].test.interval().text(digits) + by
        verb = several if entries[1:] else one
        return f"{listed(e.job.title for e in entries)} {verb} ({f'{metric} {found}'.strip()})"

    ahead, behind = ranking.having(verdicts.WINNER, verdicts.LEADING), ranking.having("behind")
    ordered = sorted(ranking.entries, key=lambda entry: -criterion.sign * entry.test.value)
    if not _equally_attacked(ranking):
        return f"For {title} the methods cannot be ranked, since their attacks' settings differ."
    if not ahead:
        return f"For {title} nothing leads, since no chains have converged."
    if not contest.above_chance:
        found = named([pick], "leads", "", criterion.metric)
        level = f"{verdicts.chance(pick.test):.{digits}f}"
        return f"For {title} nothing wins: {found}, but does not clearly beat chance ({level})."
    if not others:
        return f"For {title}, {named([pick], 'is the only candidate', '', criterion.metric)}."
    if verdicts.has_one_seed(pick.test):
        first = named(ahead[:1], "leads with this seed", "", criterion.metric)
        last = f", and {named(ordered[-1:], 'is last', '')}" * (ordered[-1] is not ahead[0])
        return f"For {title}, {first}{last}."
    if not behind:
        values = named(ordered, "", "", criterion.metric).rpartition("(")[2]
        return f"For {title} the methods tie: none is clearly behind ({values}."
    verb = "is the clear winner" if ranking.having(verdicts.WINNER) else "leads"
    first = named(ahead, verb, "share the lead", criterion.metric)
    return f"For {title}, {first}; {named(behind, 'is clearly behind', 'are clearly behind')}."


def figure(rankings: Sequence[Ranking]) -> Figure:
    """Each method's result and interval, in a panel for each ranking."""
    jobs = sorted({e.job: None for r in rankings for e in r.entries}, key=lambda job: job.place)
    size = 3 if IN_PRINT.get() else 2.3, 0.1 + 0.2 * len(jobs)
    axes = (canvas := Canvas(len(rankings), 3 - (len(rankings) == 4), size, sharey=True)).axes
    for ax, (criterion, entries, contest) in zip(axes, rankings, strict=True):
        for job, _, _, test in entries:
            (value, low, high), row = test.interval(), jobs.index(job)
            ax.plot([low, high], [row, row], color=drawing.colour(job))
            fill = "white" if contest.standings[job.label] == verdicts.BEHIND else None
            ax.plot(value, row, "o", color=drawing.colour(job), mfc=fill)
        left, right = ax.get_xlim()
        if left < (chance := verdicts.chance(entries[0].test)) < right:
            ax.axvline(chance, color="0.6", linewidth=0.8, linestyle="--")
        better = "higher" if criterion.sign > 0 else "lower"
        ax.set_title(capitalised(criterion.title))
        ax.set_xlabel(f"{capitalised(criterion.metric)} ({better} is better)")
        ax.grid(axis="y", color="0.94")
    axes[0].set_yticks(range(len(jobs)), [wrapped(job.title, 40) for job in jobs])
    axes[0].set_ylim(len(jobs) - 0.5, -0.5)
    note = INTERVAL_NOTE if any(job.trained for job in jobs) else GIVEN_NOTE
    caption = (
        f"Test results. {note} A hollow dot is clearly behind, and a dashed line marks "
        "chance. Verdicts compare methods on the same examples, so a lead can be clear although "
        "two intervals overlap."
    )
    return Figure("findings", canvas, caption)


def overview(run: StoredRun, *, brief: bool = False) -> Table:
    """The main numbers of each method. A `brief` table, for the terminal, has no intervals."""
    shown = [*_by_criterion(run), *filter(None, [_within_data(run, criteria.ECE)])]
    header, rows = (
        ["Method"],
        {job: [job.label + job.mark if brief else job.title] for job in run.jobs},
    )
    for rankings in shown:
        header.append(rankings[0].criterion.column or capitalised(rankings[0].criterion.metric))
        found = {job: text for ranking in rankings for job, text in _cells(ranking, brief).items()}
        for job, row in rows.items():
            row.append(found.get(job, MISSING))
    notes = [f"Main results on test data. {INTERVAL_NOTE}"]
    if run.having(task="ood"):
        header.append("OoD score")
        for job, row in rows.items():
            score = criteria.ood_score(job) or MISSING
            row.append(score if brief else drawing.phrase(score))
        notes.append(
            "A method's OoD score is its own, or the best on validation OoD sets if there are any."
        )
    attacks = {
        label: about["title"] for j in run.jobs for label, about in j.about["attacks"].items()
    }
    notes += [
        f"{c.column}, is the accuracy under {'the worst of ' * (len(c.attacks) > 1)}"
        f"{listed(attacks[a] for a in c.attacks)}."
        for c, _, _ in _rankings(run)
        if c.attacks
    ]
    return Table(header, list(rows.values()), " ".join(notes))


def _cells(ranking: Ranking, brief: bool) -> dict[StoredJob, str]:
    criterion, results = ranking.criterion, {entry.job: entry.test for entry in ranking.entries}
    if brief:
        return {job: f"{found.value:.{criterion.digits}f}" for job, found in results.items()}
    cells = {job: found.interval().text(criterion.digits) for job, found in results.items()}
    return cells | {
        j: Leading(cells[j]) for j in leaders(results, criterion.sign, criterion.attacks)
    }


def listed(items: Iterable[str], last: str = "and") -> str:
    """`a, b and c`."""
    *others, final = items
    return f"{', '.join(others)} {last} {final}" if others else final


def capitalised(text: str) -> str:
    """With a first capital, unless it begins with an abbreviation such as mAP."""
    return text[0].upper() + text[1:] if text[:2].islower() else text


@functools.lru_cache(maxsize=1)
def _by_criterion(run: StoredRun) -> list[list[Ranking]]:
    return [found for each in criteria.of_study(run) if (found := _within_data(run, each))]


def _within_data(run: StoredRun, criterion: criteria.Criterion) -> list[Ranking]:
    sets = dict.fromkeys(job.record["data"] for job in run.jobs)
    groups = ([job for job in run.jobs if job.record["data"] == data] for data in sets)
    return [found for jobs in groups if (found := criteria.rank(criterion, jobs))]


def _rankings(run: StoredRun) -> list[Ranking]:
    """For each criterion, all jobs with their standings among those on the same data."""
    joined = []
    for each in _by_criterion(run):
        criterion, _, contest = max(each, key=lambda ranking: ranking.criterion.digits)
        tiers = {label: tier for r in each for label, tier in r.contest.standings.items()}
        entries = [entry for ranking in each for entry in ranking.entries]
        joined.append(Ranking(criterion, entries, contest._replace(standings=tiers)))
    return joined


def _needs_seeds(ranking: Ranking) -> bool:
    """Whether a rate far below the best is not clearly behind, with under five seeds."""
    leaders = [entry.test.value for entry in ranking.having(verdicts.LEADING)]
    few = ranking.criterion.sign > 0 and 1 < len(ranking.entries[0].job.seeds) < 5
    return few and bool(leaders) and leaders[0] - leaders[-1] > _WIDE_GAP


def _equally_attacked(ranking: Ranking) -> bool:
    return equally_attacked((entry.job for entry in ranking.entries), ranking.criterion.attacks)
