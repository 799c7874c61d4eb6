"""A comparison in each released format still predicts. Never regenerate these fixtures."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest

import uqjax
from uqjax import cli

pytestmark = pytest.mark.slow


@pytest.fixture
def workdir(repository, tmp_path):
    shutil.unpack_archive(repository / "tests/api/format_1.tar.xz", tmp_path, filter="data")
    return tmp_path / "format_1"


@pytest.mark.smoke
def test_its_model_predicts_as_it_did(workdir):
    found = uqjax.load(workdir, "deterministic").predict(workdir / "new.csv")
    expected = pd.read_csv(workdir / "predicted.csv", dtype={"patient_id": str})
    pd.testing.assert_frame_equal(found[list(expected)], expected, check_dtype=False, atol=1e-2)
    assert list(found.patient_id) == ["007", "0420"]


def test_its_report_is_drawn(workdir):
    assert cli.main(["report", str(workdir)]) == 0
    assert "Recommendation" in (workdir / "report.html").read_text()


@pytest.mark.filterwarnings("ignore::uqjax.DataWarning")
def test_comparing_again_trains_nothing_and_keeps_every_result(repository, tmp_path, monkeypatch):
    """This one has tuning, copies of rows and a held-out class, whose models were not stored."""
    archive = repository / "tests/api/format_1_held_out.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    folder = tmp_path / "format_1_held_out"
    before = pd.read_csv(folder / "results.csv")
    advised = pd.read_csv(folder / "recommendation.csv", index_col="need").value[:4]
    monkeypatch.setattr("uqjax.training.driver._advance", None)
    options = {"methods": "deterministic", "num_seeds": 1, "trials": 2, "epochs": 3, "quiet": True}
    found = uqjax.compare(folder / "table.csv", workdir=folder, **options)
    assert not found.failures
    pd.testing.assert_frame_equal(pd.read_csv(folder / "results.csv"), before)
    np.testing.assert_allclose(found.recommendation.value[:4], advised, atol=1e-6)
    assert len(uqjax.load(folder).predict(folder / "table.csv"))


@pytest.fixture
def format_2(repository, tmp_path):
    for name in ("format_2", "format_2_groups"):
        shutil.unpack_archive(repository / f"tests/api/{name}.tar.xz", tmp_path, filter="data")
    return tmp_path / "format_2"


@pytest.mark.filterwarnings("ignore::uqjax.DataWarning")
@pytest.mark.parametrize(
    ("run", "methods", "new"),
    [
        ("format_2/classes", ("deterministic", "linear", "boosting"), "new.csv"),
        ("format_2/regression", ("deterministic", "linear", "boosting"), "new.csv"),
        ("format_2/guard", ("net",), "new.npz"),
        ("format_2_groups/grouped", ("deterministic",), "new.csv"),
        ("format_2_groups/calibrated", ("net",), "new.npz"),
        ("format_2_groups/real", ("net",), "new_real.npz"),
    ],
)
def test_format_2_keeps_its_answers_and_scores_and_is_drawn(format_2, run, methods, new):
    """Sets and intervals follow today's rules, from the stored validation outputs."""
    folder = format_2.parent / run
    for method in methods:
        found = uqjax.load(folder, method).predict(folder.parent / new)
        found = pd.read_csv(io.StringIO(found.to_csv(index=False)))
        expected = pd.read_csv(f"{folder}_{method}.csv")
        if "calibrated_max_softmax" in expected:
            expected["max_softmax"] = expected.pop("calibrated_max_softmax")
        kept = expected.columns.difference(["set", "set_size", "low", "high"])
        pd.testing.assert_frame_equal(found[kept], expected[kept], rtol=1e-3, atol=1e-2)
        assert set(expected) < set(found)
    assert cli.main(["report", str(folder)]) == 0
    assert (folder / "report.html").is_file()


@pytest.mark.filterwarnings("ignore::uqjax.DataWarning")
@pytest.mark.parametrize("kind", ["classes", "regression"])
def test_format_2_is_compared_again_without_training(format_2, kind, monkeypatch):
    before = (format_2 / kind / "results.csv").read_bytes()
    monkeypatch.setattr("uqjax.training.driver._advance", None)
    options = {"methods": "deterministic", "num_seeds": 1, "trials": 1, "epochs": 3, "quiet": True}
    table = format_2 / f"{kind}.csv"
    assert not uqjax.compare(table, label="outcome", workdir=format_2 / kind, **options).failures
    assert (format_2 / kind / "results.csv").read_bytes() == before


@pytest.mark.filterwarnings("ignore::uqjax.DataWarning")
@pytest.mark.parametrize(
    ("run", "new"), [("classes", "new.csv"), ("regression", "new.csv"), ("guard", "new.npz")]
)
def test_format_3_keeps_its_whole_table(repository, tmp_path, run, new):
    shutil.unpack_archive(repository / "tests/api/format_3.tar.xz", tmp_path, filter="data")
    folder = tmp_path / "format_3"
    for method in ["net"] if run == "guard" else ["deterministic", "linear", "boosting"]:
        found = uqjax.load(folder / run, method).predict(folder / new).to_csv(index=False)
        tables = map(pd.read_csv, (io.StringIO(found), folder / f"{run}_{method}.csv"))
        pd.testing.assert_frame_equal(*tables, rtol=1e-3, atol=1e-2)
