import json
import shutil

import numpy as np
import pytest

import uqjax
from uqjax import cli
from uqjax.store import pieces
from uqjax.store.stored import StoredRun

pytestmark = pytest.mark.slow

BOTH = {"methods": ("deterministic", "mc_dropout"), "tasks": {"clean": {}, "ood": {}}}


@pytest.fixture(scope="module", autouse=True)
def no_drawing():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("uqjax.report.canvas.Canvas.rendered", lambda self: b"")
        patch.setattr("uqjax.report.build._sections", lambda *args: ())
        yield


@pytest.fixture(scope="module")
def made(tiny, tmp_path_factory, no_drawing):
    root = tmp_path_factory.mktemp("runs")
    for name, first, count in (("a", 0, 2), ("b", 2, 2), ("all", 0, 4)):
        uqjax.run(tiny(first_seed=first, num_seeds=count, **BOTH), root / name, quiet=True)
    return root


@pytest.fixture
def runs(made, tmp_path, monkeypatch):
    """Copies of seeds 0-1 as `a`, 2-3 as `b` and 0-3 as `all`, in the working directory."""
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "runs"))
    return tmp_path / "runs"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def edit(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value))


def assert_equal(first, second):
    for name in ("results.csv", "findings.csv", "claims.csv"):
        assert (first / name).read_text() == (second / name).read_text()
    ours, theirs = ([job.losses() for job in StoredRun.read(f).jobs] for f in (first, second))
    assert ours == theirs
    assert np.shape(ours) == (2, 4, 4)


def test_two_halves_are_the_whole_and_nothing_is_trained_again(runs, tiny, rounds, capsys):
    before = [contents(runs / name) for name in "ab"]
    assert cli.main(["merge", "b", "a", "--output", "out"]) == 0
    assert "Report: out/report.html" in capsys.readouterr().out
    assert [contents(runs / name) for name in "ab"] == before
    assert_equal(runs / "out", runs / "all")
    more = BOTH | {"tasks": BOTH["tasks"] | {"selective": {}}}
    assert not uqjax.run(tiny(num_seeds=4, **more), "out", quiet=True).failures
    assert not rounds


def test_methods_join_and_a_seed_with_equal_results_counts_once(runs, tiny):
    for name in BOTH["methods"]:
        uqjax.run(tiny(num_seeds=2, **BOTH), name, [name], quiet=True)
    uqjax.merge("mc_dropout", "b", "deterministic", "b", output="out", quiet=True)
    assert_equal(runs / "out", runs / "all")


def test_a_run_from_before_a_config_key_existed_joins_one_that_leaves_it_empty(runs):
    edit(runs / "a/config.json", lambda config: config.pop("proxy_backbone"))
    uqjax.merge("a", "b", output="out", quiet=True)
    assert_equal(runs / "out", runs / "all")


def test_a_seed_that_failed_is_not_left_out_in_silence(runs):
    edit(runs / "b/run.json", lambda index: index["jobs"][1].update(status="failed", error="NaN"))
    merged = uqjax.merge("a", "b", output="out", quiet=True)
    assert merged.failures == {"mc_dropout": "NaN"}
    assert set(merged.results.method) == {"deterministic"}
    assert not uqjax.merge("b", "all", output="mended", quiet=True).failures


def refused(runs, message, *folders, output="out"):
    before = contents(runs)
    with pytest.raises(uqjax.UsageError, match=message):
        uqjax.merge(*folders, output=output)
    assert contents(runs) == before


def first_job(**changes):
    return lambda index: index["jobs"][0].update(changes)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config", lambda c: c["training"].update(epochs=5), "training.epochs is 4 in the first"),
        ("config", lambda c: c["method"].update(mc_dropout={"rate": 0.5}), "mc_dropout.rate is"),
        ("config", lambda c: c.update(name="other"), "config.name is 'tiny'"),
        ("run", lambda i: i["jobs"][0]["settings"].update(temperature=True), "settings.temper"),
        ("run", first_job(fingerprint="0"), "deterministic was trained by other code"),
        ("run", first_job(data="0"), "holds other examples"),
        ("run", first_job(status="unfinished"), "b is unfinished"),
        ("run", lambda index: index.update(precision="highest"), "precision"),
        ("run", lambda index: index.update(kind="comparison"), "only studies merge"),
        ("run", lambda index: index.update(uqjax_format_version=2), "older uqjax"),
    ],
)
def test_the_first_difference_is_named(runs, file, change, message):
    edit(runs / f"b/{file}.json", change)
    refused(runs, message, "a", "b")


def test_other_data_under_the_same_settings_is_refused(runs, tiny):
    for seed in (0, 1):
        data = uqjax.data.half_moons(num_train=64, num_validation=32, num_test=200, seed=seed)
        uqjax.run(tiny(first_seed=seed, num_seeds=1), f"{seed}", dataset=data, quiet=True)
    refused(runs, "holds other examples", "0", "1")


def test_the_same_seed_with_other_results_is_refused(runs):
    old = repr(pieces.read(next(runs.glob("a/results/deterministic/clean-seed1-*"))).rows[1].value)
    (runs / "a/results.csv").write_text((runs / "a/results.csv").read_text().replace(old, "7.0"))
    refused(runs, rf"deterministic, seed 1: clean \w+ is 7.0 in the first and {old}", "a", "all")


def test_methods_on_other_splits_of_the_data_are_refused(runs):
    for name, kept in (("a", 0), ("b", 1)):
        edit(
            runs / f"{name}/run.json",
            lambda i, k=kept: i.update(jobs=[i["jobs"][k] | {"overlap": 0.1}]),
        )
    refused(runs, "all methods need the same", "a", "b")


def test_no_input_and_no_other_folder_is_written_over(runs):
    (runs / "notes").mkdir()
    (runs / "notes/results.csv").write_text("mine")
    for output, message in {
        "a": "must not",
        "b/x": "must not",
        "all": "holds",
        "notes": "holds",
    }.items():
        refused(runs, message, "a", "b", output=output)
    refused(runs, "at least two", "a")
    refused(runs, "not a work directory", "a", "notes")
    next(runs.glob("b/results/*/*")).unlink()
    refused(runs, "missing or damaged", "a", "b")
