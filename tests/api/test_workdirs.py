"""No run loses or swaps another's files, and a work directory alone runs no outside code."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest

import uqjax
from uqjax import UsageError, cli

pytestmark = [pytest.mark.filterwarnings("ignore::uqjax.DataWarning"), pytest.mark.slow]
QUICK = {"methods": "prior", "num_seeds": 1, "trials": 1, "quiet": True}
METHOD = """
import uqjax

def mine(backbone, num_classes, recipe):
    return uqjax.methods.deterministic(backbone, num_classes, recipe)
"""


def frame(seed):
    a, b, e = np.random.default_rng(seed).normal(size=(3, 100))
    return pd.DataFrame({"a": a, "b": b, "y": a + b + e > 0})


def outputs(folder, seed):
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    np.savez(folder / "test.npz", logits=rng.normal(size=(60, 2)), labels=rng.integers(2, size=60))
    return folder


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("uqjax.api.recipes.BASELINES", ("prior", "linear"))


def test_each_comparison_keeps_its_own_folder(no_report):
    first, second, again = (uqjax.compare(frame(seed), **QUICK).workdir for seed in (0, 1, 0))
    assert first == again != second
    with pytest.raises(UsageError, match=r"holds another comparison.*--overwrite"):
        uqjax.compare(frame(1), workdir=first, **QUICK)
    with pytest.raises(UsageError, match="holds an earlier comparison"):
        uqjax.run("half_moons:smoke", first)
    uqjax.compare(frame(1), workdir=first, overwrite=True, **QUICK)
    pd.testing.assert_frame_equal(*(uqjax.load(each).predict(frame(2)) for each in (first, second)))


def test_each_assessment_keeps_its_own_folder_and_deletes_only_its_own_files(tmp_path, no_report):
    v1, v2 = (outputs(tmp_path / f"v{i}/outputs", i) for i in (1, 2))
    first, second = (uqjax.assess(each, quiet=True).workdir for each in (v1, v2))
    assert first != second
    old, mine = [*first.glob("results/*/*.npz")], first / "results/mine/keep.npz"
    mine.parent.mkdir()
    mine.write_text("mine")
    with pytest.raises(UsageError, match="holds another assessment"):
        uqjax.assess(v2, workdir=first)
    uqjax.assess(v2, workdir=first, overwrite=True, quiet=True)
    assert mine.read_text() == "mine"
    assert {path.exists() for path in old} == {False}


def test_later_seeds_join_the_earlier_ones(no_report):
    config = uqjax.load_config("half_moons:smoke", {"num_seeds": 2})
    config.tasks, config.attacks = {"clean": {}}, {}
    for config.first_seed in (0, 2):
        found = uqjax.run(config, "run", ["deterministic"], quiet=True)
    assert set(found.results.seed) == {0, 1, 2, 3}


def test_outside_code_runs_only_if_the_caller_names_it_and_it_is_unchanged(
    tmp_path, no_report, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    (path := tmp_path / "own_net.py").write_text(METHOD)
    folder = uqjax.compare(frame(0), **QUICK | {"methods": "own_net:mine", "epochs": 1}).workdir
    del sys.modules["own_net"]
    with pytest.raises(UsageError, match="--module own_net"):
        uqjax.load(folder, "own_net:mine")
    assert uqjax.compare(frame(0), **QUICK, epochs=1).workdir == folder
    assert "own_net" not in sys.modules
    path.write_text(METHOD + "\n# A remark.\nunused = 1\n")
    assert len(uqjax.load(folder, "own_net:mine", module="own_net").predict(frame(1))) == 100
    path.write_text(METHOD.replace("deterministic", "dropout"))
    with pytest.raises(UsageError, match="own_net:mine has changed since"):
        uqjax.load(folder, "own_net:mine", module="own_net")


def test_a_damaged_file_is_named_and_the_report_stays(tmp_path, capsys):
    whole = uqjax.assess(outputs(tmp_path / "m", 0), quiet=True).workdir
    [job] = json.loads((whole / "run.json").read_text())["jobs"]
    for index, name in enumerate(
        ("config.json", "results.csv", "advice.json", job["results"]["0"]["clean"])
    ):
        folder = shutil.copytree(whole, tmp_path / str(index))
        lines = (folder / name).read_bytes().splitlines(keepends=True)
        (folder / name).unlink()
        if not name.endswith("npz"):
            (folder / name).write_bytes(b"".join(lines[: len(lines) // 2]))
        assert cli.main(["report", str(folder)]) == 2
        assert f"{name} is missing or damaged" in capsys.readouterr().err
        assert (folder / "report.html").read_bytes() == (whole / "report.html").read_bytes()
