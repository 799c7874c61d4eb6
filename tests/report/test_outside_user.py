"""A user's own method, task and metric in one file, from the study to the LaTeX of a paper."""

import html
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import uqjax
from uqjax import cli
from uqjax.report import latex
from uqjax.report.page import Section, Table
from uqjax.store.stored import StoredRun

pytestmark = pytest.mark.slow

NAME = "a_b & 50%"
AWKWARD = r"[x] $^ \b{ #1 ~ <é> -- λ 温"
HELPER = "def sharpness():\n    return 0.02\n"
OWN = f"""
import jax
import uqjax
from uqjax import methods, tasks
from paper_helper import sharpness

@uqjax.describe_method({NAME!r})
def timid(backbone, num_classes, recipe):
    plain = methods.deterministic(backbone, num_classes, recipe)
    scaled = lambda *args: methods.from_samples(sharpness() * plain.predict(*args).logits)
    return plain._replace(predict=scaled)

@uqjax.describe_task({AWKWARD!r}, needs="outputs")
def sureness():
    def task(subject, key):
        sure = subject.outputs.test.prediction.scores["max_softmax"]
        return tasks.Outcome([tasks.place("sureness").mean("doubt", sure)])
    return task

@uqjax.describe_metric("mass on_truth", higher_is_better=True)
def mass(logits, labels):
    p = jax.nn.softmax(logits).reshape(-1, *logits.shape[-2:]).mean(0)
    return 1 * (p * jax.nn.one_hot(labels, p.shape[-1])).sum(-1)
"""


@pytest.fixture(scope="module")
def paper(tiny, tmp_path_factory):
    """The user's folder, the config, and what the logger was told."""
    folder, logged = tmp_path_factory.mktemp("paper"), {}
    (folder / "paper_own.py").write_text(OWN, "utf-8")
    (folder / "paper_helper.py").write_text(HELPER)
    config = tiny(methods=("deterministic", "paper_own:timid"), metrics=("paper_own:mass",))
    config.tasks.sureness = {"name": "paper_own:sureness"}
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setattr(sys, "dont_write_bytecode", True)  # Edits come within a second.

        def log(name, value, step):
            logged.setdefault(name, {})[step] = value

        assert not uqjax.run(config, folder / "run", quiet=True, log=log).failures
        assert cli.main(["report", str(folder / "run"), "--latex"]) == 0
        yield folder, config, logged


def text(folder):
    return html.unescape((folder / "report.html").read_text("utf-8"))


def compiled(folder):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex: Debian's texlive-latex-recommended has it, with booktabs")
    command = "pdflatex", "-interaction=nonstopmode", "-halt-on-error", "report.tex"
    done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout[-2000:].decode(errors="replace")


def test_the_method_the_task_and_the_metric_are_in_the_report(paper):
    page, found = text(paper[0] / "run"), pd.read_csv(paper[0] / "run/findings.csv")
    assert "For mass on_truth, Plain network is the clear winner (mass on_truth 0." in page
    assert "<th>Mass on_truth</th>" in page
    assert re.search(rf"{re.escape(AWKWARD)}</h2>.*?<th>doubt</th>.*?<td>{NAME}</td>", page, re.S)
    own = found[found.question == "mass on_truth"]
    assert own.standing.tolist() == ["winner", "behind"]
    assert ((own.low < own.value) & (own.value < own.high)).all()
    assert own.value.iloc[1] == pytest.approx(0.5, abs=0.03)


def test_the_terminal_prints_the_pages_summary(paper, capsys, no_report):
    assert cli.main(["report", str(paper[0] / "run")]) == 0
    opening = text(paper[0] / "run").partition("<figure>")[0]
    said = re.findall("<p>(.*)</p>", opening)
    assert len(said) >= 3
    assert capsys.readouterr().out.splitlines()[-len(said) - 1 : -1] == said


def test_the_logger_and_the_report_get_every_seeds_curve(paper):
    folder, _, logged = paper
    stored = StoredRun.read(folder / "run").jobs[0].losses()
    assert len(logged) == 6
    for seed, losses in enumerate(stored):
        assert logged[f"loss/deterministic/seed{seed}"] == dict(enumerate(losses, 1))
        assert losses[-1] < losses[0]
    assert len({losses[0] for losses in stored}) == 3
    assert "Training curves" in text(folder / "run")


def test_curves_survive_a_sweep_an_interruption_and_a_broken_logger(tiny, tmp_path, no_report):
    def curves(folder, rate, **options):
        config = tiny(num_seeds=2, checkpoint_seconds=0.0)
        config.training.learning_rate = rate
        assert not uqjax.run(config, tmp_path / folder, quiet=True, **options).failures
        return [job.losses() for job in StoredRun.read(tmp_path / folder).jobs]

    def stop(name, value, step):
        if step == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        curves("resumed", 0.05, log=stop)
    steps = []
    (resumed,) = curves("resumed", 0.05, log=lambda name, value, step: steps.append(step))
    assert steps == [3, 3, 4, 4]
    with pytest.warns(UserWarning, match="The logger failed"):
        slow, usual = curves("swept", [0.001, 0.05], log=lambda: None)
    np.testing.assert_allclose(usual, resumed, rtol=1e-3)
    assert slow[0][-1] > usual[0][-1]
    with pytest.raises(uqjax.UsageError, match="log takes a function"):
        curves("refused", 0.05, log="tensorboard")


def test_tables_have_intervals_and_only_the_leading_tier_in_bold(paper):
    for name, column in (("findings", 3), ("accuracy_and_calibration", "NLL")):
        lines = (paper[0] / f"run/tables/{name}.tex").read_text().splitlines()
        assert lines[2] == r"\toprule"
        header, plain, own = (re.split(r"(?<!\\)& ", lines[i]) for i in (3, 5, 6))
        column = column if name == "findings" else header.index(f"{column} ")
        assert own[0] == r"a\_b \& 50\% "
        assert re.search(r"\\textbf\{0\.\d+\}.*\[0\.\d+, 0\.\d+\]", plain[column])
        assert re.search(r"\[0\.\d+, 0\.\d+\]", own[column])
        assert "textbf" not in own[column]


def test_figures_are_vectors_as_wide_as_a_column(paper):
    paths = list(paper[0].glob("run/figures/*.pdf"))
    assert {path.stem for path in paths} == {"findings", "reliability", "training"}
    for pdf in (path.read_bytes() for path in paths):
        assert float(re.search(rb"MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) == pytest.approx(3.25 * 72)
        assert b"/Subtype /Image" not in pdf
        assert b"/Type3" not in pdf  # Which conferences refuse.


def test_the_latex_of_a_study_with_awkward_names_compiles(paper, tmp_path):
    compiled(shutil.copytree(paper[0] / "run", tmp_path / "run"))


def test_any_character_stays_text(tmp_path):
    names = [chr(code) + "x" for code in (*range(1, 0x180), *range(0x391, 0x3CA), 0x2192, 0x1F600)]
    tables = [
        Table(["*", "[a]"], [[n, n] for n in names[i : i + 40]], names[i])
        for i in range(0, len(names), 40)
    ]
    for path, contents in latex.files(AWKWARD, [Section(NAME, [r"\input{none}", *tables])]).items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_bytes(contents)
    compiled(tmp_path)


def test_editing_the_metric_retrains_nothing_and_editing_a_helper_does(paper, tmp_path, rounds):
    folder, config, _ = paper
    run = shutil.copytree(folder / "run", tmp_path / "run")
    before, table = StoredRun.read(run).results, (run / "tables/findings.tex").read_text()
    (run / "tables/mine.tex").write_text("mine")
    (folder / "paper_own.py").write_text(OWN.replace("return 1 *", "return 10 *"), "utf-8")
    after = uqjax.run(config, run, quiet=True).results
    assert not rounds
    with pytest.raises(uqjax.UsageError, match="the code of paper_own:mass differs"):
        uqjax.merge(folder / "run", run, output=tmp_path / "merged")
    np.testing.assert_allclose(
        after.value, before.value * np.where(before.metric == "mass", 10, 1), 1e-5
    )
    assert (run / "tables/findings.tex").read_text() != table
    assert (run / "tables/mine.tex").exists()
    (folder / "paper_helper.py").write_text(HELPER.replace("0.02", "1.0"))
    shutil.rmtree(run / "tables")
    sharper = uqjax.run(config, run, quiet=True).results.query("metric == 'mass'")
    assert rounds == [0, 1, 2, 3]
    assert sharper.value.min() > 6


@pytest.mark.filterwarnings("ignore::uqjax.DataWarning")
def test_the_metric_is_a_need(paper, tmp_path, monkeypatch):
    monkeypatch.setattr("uqjax.report.build._sections", lambda *args: ())
    x = np.random.default_rng(0).normal(size=(300, 2))
    options = {"methods": ["deterministic"], "num_seeds": 2, "trials": 1, "epochs": 2}
    found = uqjax.compare(x, x.sum(1) > 0, need="paper_own:mass", workdir=tmp_path, **options)
    need = found.recommendation.loc["mass"]
    assert need.low < need.value < need.high
    assert found.method == need.method == "linear"
    assert StoredRun.read(tmp_path).advice["answer"]["needs"] == ["mass"]
