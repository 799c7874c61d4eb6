"""The one builder of a run's report, from its stored results alone."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from uqjax.errors import UsageError
from uqjax.report import advice, findings, latex, page
from uqjax.report.canvas import medium
from uqjax.report.page import Section
from uqjax.report.sections import (
    calibration,
    detection,
    detectors,
    maps,
    ood_groups,
    own_tasks,
    post_hoc,
    posterior,
    promises,
    regression,
    retrieval,
    robustness,
    setup,
    shift,
    training,
)
from uqjax.selection import needs
from uqjax.store.format import ASSESSMENT, COMPARISON, STUDY, csv_bytes
from uqjax.store.paths import AnyPath
from uqjax.store.stored import StoredRun
from uqjax.store.workdir import LATEX_STAMP

Part = Callable[[StoredRun], Iterable[Section]]
_OF_OUTPUTS = calibration, regression, post_hoc, own_tasks, shift, detection, ood_groups
_OF_MODELS = maps, *_OF_OUTPUTS, detectors, robustness, posterior, retrieval, training
_SECTIONS = {
    STUDY: _OF_MODELS,
    COMPARISON: (promises, *_OF_MODELS),
    ASSESSMENT: (promises, *_OF_OUTPUTS),
}


class Plugin(NamedTuple):
    """What a paper adds to the reports of runs that test it.

    Attributes:
        claims: The rows of `claims.csv`.
        summary: Further sentences of the summary.
        leading: Sections that follow the findings.
        closing: Sections that follow the general ones.
    """

    claims: Callable[[StoredRun], Sequence[Sequence[str]]]
    summary: Callable[[StoredRun], Iterable[str]]
    leading: Part
    closing: Part


def summary(run: StoredRun, plugin: Plugin) -> list[str]:
    """The sentences that the page opens with and the terminal ends on."""
    own = advice.summary(run, run.advice) if run.advice else findings.sentences(run)
    return [*own, *plugin.summary(run)]


def write(run: StoredRun, plugin: Plugin, in_latex: bool = False) -> AnyPath:
    """Writes the page, its figures, `findings.csv` and `claims.csv`. Returns the page's path."""
    run.verify()
    if run.kind != STUDY and run.advice is None:
        raise UsageError(f"{run.folder} holds an unfinished {run.kind}. Run its command again.")
    rankings = needs.rankings(run).values() if run.advice else findings.by_data(run)
    tables = {
        "findings.csv": csv_bytes(findings.COLUMNS, findings.rows(rankings)),
        "claims.csv": csv_bytes(("claim", "verdict", "evidence"), plugin.claims(run)),
    }
    draw = functools.partial(_sections, run, plugin)
    return publish(run.folder, _title(run), draw, tables, in_latex, _inputs(run.folder))


def publish(
    folder: AnyPath,
    title: str,
    draw: Callable[[], Iterable[Section]],
    tables: dict[str, bytes],
    in_latex: bool,
    inputs: str = "",
) -> AnyPath:
    """Writes sections as a page beside some tables, and as LaTeX if that was ever asked for."""
    if in_latex or (folder / LATEX_STAMP).exists():
        if not (folder / LATEX_STAMP).exists() and (folder / "report.tex").exists():
            raise UsageError(
                f"{folder} holds a report.tex, which uqjax would replace. Move it away."
            )
        with medium(in_print=True):
            page.publish(folder, latex.files(title, draw()), inputs, LATEX_STAMP)
    with medium():
        return page.publish(folder, page.html(title, draw()) | tables, inputs)


def _sections(run: StoredRun, plugin: Plugin) -> Iterator[Section]:
    if run.advice:
        yield Section("Recommendation", summary(run, plugin))
        yield from advice.sections(run, run.advice)
    else:
        yield Section("Findings", [*summary(run, plugin), *findings.blocks(run)])
    parts = plugin.leading, *(module.sections for module in _SECTIONS[run.kind]), plugin.closing
    for part in (*parts, setup.sections):
        yield from part(run)


def is_current(folder: AnyPath) -> bool:
    """Whether the report is whole, and was drawn from the results as they are now."""
    return page.is_published(folder, _inputs(folder))


def _title(run: StoredRun) -> str:
    name = ":".join(filter(None, (run.config["name"], run.config["preset"])))
    if (run.kind, name) == (COMPARISON, "compare"):  # Data from memory has no name.
        return "uqjax: comparison"
    if run.kind != STUDY:
        return f"uqjax: {run.kind} {'of' if run.kind == ASSESSMENT else 'on'} {name}"
    implied = run.dataset == run.config["name"] or run.config["dataset"].get("given")
    return f"uqjax: {name}" if implied else f"uqjax: {name} on {run.dataset}"


def _inputs(folder: AnyPath) -> str:
    """A hash of the results. `run.json` holds the library versions, so an upgrade redraws too."""
    described: list[AnyPath] = sorted(folder.glob("*.json"), key=str)
    paths = *described, *folder.glob("results.csv")
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
