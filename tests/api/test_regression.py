"""Real targets in `assess` and its guard, and in `compare` and its predictor."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest

import uqjax
from uqjax import UsageError, cli
from uqjax.errors import DataWarning
from uqjax.inputs import saved
from uqjax.inputs.preparation import read_problem
from uqjax.metrics import regression

pytestmark = pytest.mark.slow


def examples(size, seed, shift=0.0):
    """Three members near 1e9 that state half of the true scale. They ignore the last feature."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(size, 4)) + np.array([3, 0, 0, shift])
    mean, scale = 1e9 + features[:, 0], np.exp(features[:, 1] / 2)
    return {
        "mean": mean + 0.1 * rng.normal(size=(3, size)),
        "scale": scale / 2,
        "labels": rng.normal(mean, scale),
        "features": features,
    }


@pytest.fixture(scope="module")
def assessed(tmp_path_factory):
    root = tmp_path_factory.mktemp("assessed")
    sets = {"validation": examples(800, 1), "test": examples(800, 2), "far": examples(100, 3, 8)}
    sets["train"] = {name: examples(400, 0)[name] for name in ("features", "labels")}
    for model in ("good", "blunt"):
        (root / model).mkdir()
        for name, arrays in sets.items():
            if model == "blunt" and name != "train":  # A column, and one scale for all.
                arrays = arrays | {"mean": arrays["mean"][0, :, None] + 1, "scale": 0.3}
            np.savez(root / model / name, **arrays)
    folders = [str(root / model) for model in ("good", "blunt")]
    assert cli.main(["assess", *folders, "--workdir", str(root / "out")]) == 0
    return root / "out"


def test_assess_finds_the_better_model_and_measures_it(assessed):
    advice = pd.read_csv(assessed / "recommendation.csv", index_col="need")
    assert list(advice.metric) == ["RMSE", "NLL", "AUROC", "AURC"]
    assert set(advice.drop("ood").method) == {"good"}
    assert advice.value["ood"] > 0.99
    results = pd.read_csv(assessed / "results.csv").query("method == 'good' and task == 'clean'")
    found, test = results.set_index("metric").value, examples(800, 2)
    expected = regression.evaluate(test["mean"], test["scale"], test["labels"])
    for name in ("rmse", "nll", "crps"):
        assert found[name] == pytest.approx(expected[name])
    assert f"hold {found['coverage']:.1%} of the test" in (assessed / "report.html").read_text()


def test_the_guard_keeps_its_promises_on_new_data(assessed, tmp_path, capsys):
    new, guard = examples(5000, 4), uqjax.load(assessed, "good", alpha=0.2, coverage=0.8)
    table = guard.predict(new)
    assert regression.coverage(table.low, table.high, new["labels"]) == pytest.approx(0.8, abs=0.04)
    assert table.abstain.mean() == pytest.approx(0.2, abs=0.04)
    assert guard.predict(examples(50, 5, 8)).abstain.mean() > 0.9

    one = {"mean": new["mean"][:, :1], "scale": new["scale"][:1], "features": new["features"][:1]}
    np.savez(tmp_path / "one.npz", **one)
    capsys.readouterr()
    flags = ["--method=good", "--alpha=0.2"]
    assert cli.main(["predict", str(assessed), str(tmp_path / "one.npz"), *flags]) == 0
    ends = pd.read_csv(io.StringIO(capsys.readouterr().out))[["prediction", "low", "high"]]
    np.testing.assert_allclose(ends, table[list(ends)][:1], rtol=0, atol=1e-4)


def test_the_guard_refuses_what_needs_classes_or_does_not_fit(assessed):
    new, guard = examples(9, 4), uqjax.load(assessed, "good", score="total_variance")
    for call, cause in (
        (lambda: uqjax.load(assessed, risk=0.1), "risk needs classes"),
        (lambda: uqjax.load(assessed, by_class=True), "by_class needs classes"),
        (lambda: guard.predict_sets(new), "predicts numbers"),
        (lambda: guard.predict(new["mean"]), "Name the arrays"),
        (lambda: guard.predict({"logits": np.eye(3) * 5}), "assessed on a mean and a scale"),
        (lambda: guard.predict(new | {"mean": new["mean"][0]}), "1 samples.*and 3"),
        (lambda: guard.predict(new | {"scale": -new["scale"]}), "scale.*is not positive"),
    ):
        with pytest.raises(UsageError, match=cause):
            call()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"scale": None}, "a mean but no scale"),
        ({"scale": np.ones((2, 40))}, "3 samples, but scale has 2"),
        ({"scale": np.ones(3)}, "40 rows of mean, but 3 of scale"),
        ({"mean": np.ones((40, 3))}, "3 rows of mean, but 40 of"),
        ({"labels": np.ones((40, 2))}, "labels: Targets must be one number for each example"),
        ({"labels": np.r_[np.ones(39), np.inf]}, "Target 39 is missing or infinite"),
    ],
)
def test_unusable_outputs_are_named(change, cause):
    with pytest.raises(UsageError, match=cause):
        saved.read({"m": {"test": examples(40, 0) | change}}, 0, [])


def test_too_few_groups_promise_less(tmp_path, no_report, capsys):
    sets = {name: examples(240, seed) for seed, name in enumerate(("validation", "test"))}
    sets = {
        k: s | {"groups": np.arange(240) % 6 + 6 * len(k), "features": None}
        for k, s in sets.items()
    }
    uqjax.assess({"m": sets}, workdir=tmp_path)
    said = " ".join("".join(capsys.readouterr()).split())
    assert "too few groups, to promise 90%" in said
    with pytest.warns(DataWarning, match="6 held-out groups cannot promise"):
        assert np.isinf(uqjax.load(tmp_path, coverage=1).predict(sets["test"]).high).all()
    with pytest.raises(UsageError, match="6 independent groups"):
        uqjax.load(tmp_path, alpha=0.1)


def test_a_test_set_that_has_drifted_is_pointed_out(tmp_path, no_report, capsys):
    sets = {name: examples(300, seed) for seed, name in enumerate(("validation", "test"))}
    sets["test"]["labels"] += 2
    uqjax.assess({"m": {k: s | {"features": None} for k, s in sets.items()}}, workdir=tmp_path)
    assert "falls short of the promise" in " ".join("".join(capsys.readouterr()).split())


def houses(size, seed=0):
    rng = np.random.default_rng(seed)
    area, age = rng.uniform(30, 200, size).round(1), rng.uniform(0, 80, size).round(1)
    price = rng.normal(1e9 + 30 * area - 40 * age, 3 * area).round(2)
    return pd.DataFrame({"area": area, "age": age, "price": price})


def test_compare_regresses_and_its_predictor_keeps_its_promise(tmp_path):
    houses(1000).to_csv(path := tmp_path / "houses.csv", index=False, sep=";", decimal=",")
    quick = {"methods": "deterministic", "num_seeds": 1, "trials": 1, "quiet": True}
    result = uqjax.compare(path, label="price", workdir=tmp_path / "out", **quick)
    assert not result.failures
    page = (tmp_path / "out/report.html").read_text()
    for text in ("Regression of", "--task classification", "always answering the mean"):
        assert text in page
    assert result.method != "prior"

    new, tested = houses(3000, 1), pd.read_csv(tmp_path / "out/splits.csv").query("split == 'test'")
    for method in ("deterministic", "boosting"):
        predictor = pickle.loads(pickle.dumps(uqjax.load(result.workdir, method)))
        table, own = predictor.predict(new), predictor.predict(path).iloc[tested["index"]]
        assert list(table)[:4] == ["prediction", "low", "high", "abstain"]
        assert regression.coverage(table.low, table.high, new.price) == pytest.approx(0.9, abs=0.06)
        stored = result.results.query("method == @method and task == 'clean'").set_index("metric")
        error = regression.rmse(own.prediction, houses(1000).price[tested["index"]])
        assert error == pytest.approx(stored.value["rmse"], rel=1e-4)
        assert (own.high - own.low).mean() == pytest.approx(stored.value["width"], rel=1e-4)
    with pytest.raises(UsageError, match="predicts numbers"):
        predictor.predict_proba(new)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"methods": "duq"}, "duq does no regression"),
        ({"need": "robustness"}, "robustness attacks a class"),
        ({"temperature": True}, "which a temperature does not suit"),
    ],
)
def test_compare_refuses_what_needs_classes(options, cause, tmp_path):
    with pytest.raises(UsageError, match=cause):
        uqjax.compare(houses(60), label="price", workdir=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_label_chooses_the_task_unless_it_is_given():
    x, grades, counts = houses(2000)[["area", "age"]], np.arange(2000) % 30, np.arange(2000) % 150
    assert len((problem := read_problem(x, grades)).classes) == 30
    assert "--task regression" in " ".join(problem.notes)
    assert not read_problem(x, grades, task="regression").classes
    assert not read_problem(x, counts + 7).classes
    assert len(read_problem(x, grades / 4, task="classification").classes) == 30


def test_targets_are_read_as_people_write_them():
    frame = houses(100).assign(price=np.linspace(1000, 9000, 100).round(2))
    typed = frame.assign(price=[f"${price:,.2f}" for price in frame.price])
    typed.loc[:2, "price"] = ["", "inf", "unknown"]
    problem = read_problem(typed, label="price", test=typed[60:].assign(age=1.5))
    np.testing.assert_array_equal(problem.dataset.train.y, frame.price[problem.rows["train"]])
    np.testing.assert_array_equal(np.sort(problem.dataset.test.y), frame.price[60:])
    assert "'unknown'" in " ".join(problem.notes)
    assert "Left out 3 rows" in " ".join(problem.notes)


def test_columns_that_give_a_target_away_are_named():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 6)), columns=[*"abcdef"])

    for y, cause in ((frame.a + 2 * frame.c, "'a', 'c' gives"), (np.exp(frame.b), "'b' gives")):
        with pytest.raises(UsageError, match=f"{cause} the label away"):
            read_problem(frame, y)
    assert not read_problem(frame, frame.a + frame.b + frame.c**2).notes
