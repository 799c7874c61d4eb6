import html
import io
import json
import os
import pathlib
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import uqjax
from uqjax import DataWarning
from uqjax.cli import main
from uqjax.store.format import read_index

pytestmark = pytest.mark.slow

OPTIONS = {"label": "species", "num_seeds": 2, "trials": 2, "epochs": 20, "quiet": True}


@pytest.fixture(scope="module")
def table(plants):
    return plants.assign(**{"<i>id": [f"=P{i}" for i in range(240)]})


@pytest.fixture(scope="module")
def done(table, tmp_path_factory):
    with pytest.warns(DataWarning, match="Left out '<i>id'"):
        return uqjax.compare(
            table,
            workdir=tmp_path_factory.mktemp("compare"),
            methods="deterministic,mc_dropout",
            **OPTIONS,
        )


@pytest.fixture(scope="module")
def test_rows(done, table):
    splits = pd.read_csv(done.workdir / "splits.csv").query("split == 'test'")
    return table.iloc[splits.sort_values("position")["index"]]


@pytest.fixture
def copy(done, tmp_path):
    return pathlib.Path(shutil.copytree(done.workdir, tmp_path / "copy"))


def mean(results, **cells):
    return results[np.all([results[k] == v for k, v in cells.items()], axis=0)].value.mean()


def test_each_need_gets_a_method_whose_figure_is_in_the_results(done):
    assert not done.failures
    cells = {
        "calibration": {"task": "calibrated", "metric": "nll"},
        "ood": {"task": "ood", "metric": "auroc"},
        "selective": {"metric": "aurc"},
        "robustness": {
            "task": "attack",
            "metric": "accuracy",
            "strength": done.results.query("task == 'attack'").strength.max(),
        },
    }
    assert list(done.recommendation.index) == [*cells, "cost"]
    for need, where in cells.items():
        found = done.recommendation.loc[need]
        expected = mean(done.results, method=found.method, score=found.score, **where)
        assert found.value == pytest.approx(expected, abs=1e-6)
        assert found.low <= found.value <= found.high
    learners = done.results.query("method != 'prior'")
    assert mean(learners, task="clean", metric="accuracy") > 0.9
    sets = set(done.results.query("task == 'ood'").condition)
    assert sets == {"held_out_class", "on_manifold", "off_manifold"}


def test_the_report_explains_itself_and_keeps_names_as_text(copy):
    (copy / "report.html").unlink()
    assert main(["report", str(copy)]) == 0
    page = (copy / "report.html").read_text()
    assert "<i>" not in page
    assert "<b>" not in page
    for part in ("Recommendation", "'<i>id'", "trained again without it", "co-dimension"):
        assert part in html.unescape(page)


def test_a_model_loaded_in_a_new_process_gives_the_stored_logits(copy, test_rows, tmp_path):
    test_rows[test_rows.columns[::-1]].to_csv(tmp_path / "new.csv", index=False)
    code = (
        "import sys, numpy, uqjax; model = uqjax.load('copy', 'mc_dropout', seed=1);"
        "numpy.save('logits.npy', model('new.csv').logits)"
    )
    root = str(pathlib.Path(uqjax.__file__).parent.parent)
    environment = os.environ | {"PYTHONPATH": root}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)
    with np.load(copy / "logits/mc_dropout/seed1/test.npz") as stored:
        np.testing.assert_array_equal(np.load(tmp_path / "logits.npy"), stored["logits"])


def test_predict_writes_classes_and_identifiers_as_text(done, test_rows, tmp_path, capsys):
    test_rows.drop(columns="species").assign(soil="sand").to_csv(tmp_path / "new.csv", sep=";")
    assert main(["predict", str(done.workdir), str(tmp_path / "new.csv")]) == 0
    out, err = capsys.readouterr()
    found = pd.read_csv(io.StringIO(out))
    assert list(found.columns[:4]) == ["<i>id", "class", "confidence", "abstain"]
    assert found["<i>id"].tolist() == ("'" + test_rows["<i>id"]).tolist()
    assert np.mean(found["class"].values == test_rows.species.replace("=cmd()", "'=cmd()")) > 0.9
    np.testing.assert_allclose(found.filter(like="p_").max(axis=1), found.confidence)
    assert "uqjax: warning: Column 'soil'" in err


def test_a_predictor_answers_the_share_of_held_out_rows_that_was_asked_for(done, table):
    rows = table.iloc[
        pd.read_csv(done.workdir / "splits.csv").query("split == 'calibration'")["index"]
    ]
    found = uqjax.load(done.workdir, "deterministic", coverage=0.75).predict(rows)
    assert (~found.abstain).sum() == np.ceil(0.75 * (len(rows) + 1))
    assert found.index.equals(rows.index)


def test_predict_takes_the_table_flags_and_evaluate_takes_its_output(
    done, test_rows, tmp_path, capsys
):
    options = {"sep": "~", "decimal": ",", "encoding": "utf-16-le", "index": False}
    new, out = str(tmp_path / "new.csv"), str(tmp_path / "out.csv")
    test_rows.to_csv(new, **options)
    flags = ["--sep", "~", "--decimal", ",", "--encoding", "utf-16-le", "--header"]
    assert main(["predict", *flags, str(done.workdir), new, "--output", out]) == 0
    expected = uqjax.load(done.workdir, None).predict(test_rows)
    np.testing.assert_allclose(pd.read_csv(out).confidence, expected.confidence, 1e-6)
    test_rows.to_csv(new, index=False)
    assert main(["evaluate", out, "--probs", "--labels", new, "--label", "species", "--json"]) == 0
    accuracy = json.loads(capsys.readouterr().out)["accuracy"]
    assert accuracy == pytest.approx(np.mean(expected["class"] == test_rows.species))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--method", "duq"], "Choices: boosting, calibration, cost, deterministic"),
        (["--seed", "7"], "seeds are [0, 1]"),
        (["--coverage", "90"], "at most 1"),
        (["--risk", "0.001"], "24 held-out rows cannot show"),
        (["--score", "distance"], "Unknown score"),
        (["--output", "data.csv"], "would replace the data"),
    ],
)
def test_predict_refuses_with_the_cause(done, flags, cause, capsys):
    assert main(["predict", str(done.workdir), "data.csv", *flags]) == 2
    assert cause in capsys.readouterr().err


def test_another_spelling_of_the_table_reuses_all_work_and_keeps_other_methods(
    done, copy, table, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("uqjax.training.driver._advance", None)
    table.to_csv(tmp_path / "other.csv", sep=";", decimal=",", encoding="cp1252", index=False)
    flags = "--label species --num-seeds 2 --trials 2 --epochs 20 --methods mc_dropout"
    assert (
        main(["compare", str(tmp_path / "other.csv"), "--workdir", str(copy), *flags.split()]) == 0
    )
    for name in ("results.csv", "recommendation.csv"):
        assert (copy / name).read_bytes() == (done.workdir / name).read_bytes()
    out = capsys.readouterr().out
    assert "For calibration" in out
    assert "tuned in" not in out


@pytest.mark.filterwarnings("ignore::uqjax.DataWarning")
def test_given_ood_rows_take_the_place_of_made_ones(copy, table):
    far = table.drop(columns="species").assign(width=table.width + 5000)
    found = uqjax.compare(table, ood=far, workdir=copy, methods="deterministic", **OPTIONS)
    assert set(found.results.query("task == 'ood'").condition) == {"given"}
    with pytest.raises(ValueError, match=r"In the OoD data.*missing: 'width'"):
        uqjax.compare(table, ood=far.drop(columns="width"), workdir=copy, **OPTIONS)


def test_preprocessing_from_other_data_is_never_applied_to_the_models(done, copy):
    index = (copy / "run.json").read_text()
    data = read_index(copy)["jobs"][0]["data"]
    (copy / "run.json").write_text(index.replace(data, "0" * 12))
    with pytest.raises(ValueError, match="no finished comparison"):
        uqjax.load(copy)


def test_compare_exits_2_and_writes_nothing_on_a_mistake(plants, tmp_path, capsys):
    plants.to_csv(tmp_path / "t.csv", index=False)
    command = ["compare", str(tmp_path / "t.csv"), "--workdir", str(tmp_path / "w")]
    for flags, cause in (
        (["--sep", ";", "--label", "species"], "no column 'species'"),
        (["--label", "kind"], "'soil', 'species'"),
        (["--methods", "dqu"], "Did you mean 'duq'"),
        (["--methods", "pfe"], "retrieval"),
        (["--ood", str(tmp_path / "none.csv")], "no file"),
    ):
        assert main(command + flags) == 2
        assert cause in capsys.readouterr().err
        assert not (tmp_path / "w").exists()
    (tmp_path / "splits.csv").write_text("mine")
    assert main([*command[:3], str(tmp_path)]) == 2
    assert (tmp_path / "splits.csv").read_text() == "mine"
