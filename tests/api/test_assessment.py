"""`uqjax assess` on saved outputs, and the guard that it leaves."""

import io
import re
import shutil
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013

import uqjax
from uqjax import UsageError, cli, detectors, metrics
from uqjax.detectors import named
from uqjax.errors import DataWarning
from uqjax.inputs import saved
from uqjax.report.sections import calibration, detection

HOSTILE = "=<b>$x$"
MEANS = 2.5 * np.eye(3, 8) + 1


def examples(size, seed, shift=0.0):
    """A model that is three times too sure. Its logits ignore the direction that `shift` takes."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=size)
    features = MEANS[labels] + rng.normal(size=(size, 8)) + shift * np.eye(8)[7]
    logits = 3 * (features @ MEANS.T - np.square(MEANS).sum(1) / 2)
    return {"logits": logits.astype(np.float32), "labels": labels, "features": features}


def model():
    sets = {"train": examples(600, 0), "validation": examples(600, 1), "test": examples(800, 2)}
    sets["test"]["labels"][[sets["test"]["logits"].max(1).argmax()]] += 1
    sets["test"]["labels"] %= 3
    return sets | {"007": examples(200, 3, shift=-8)}


def without(arrays, *names):
    return {name: array for name, array in arrays.items() if name not in names}


def save(folder, sets):
    folder.mkdir(parents=True)
    for name, arrays in sets.items():
        np.savez(folder / f"{name}.npz", **arrays)
    return str(folder)


@pytest.fixture(scope="module")
def assessed(tmp_path_factory):
    """A good model with features, and a noisy copy without. Their folders are then deleted."""
    root, rng = tmp_path_factory.mktemp("assessed"), np.random.default_rng(9)
    noisy = {
        name: without(s, "features") | {"logits": s["logits"] + rng.normal(0, 9, s["logits"].shape)}
        for name, s in model().items()
    }
    folders = save(root / "in" / HOSTILE, noisy), save(root / "in/good", model())
    assert cli.main(["assess", *folders, "--workdir", str(root / "out")]) == 0
    shutil.rmtree(root / "in")
    return root / "out"


@pytest.fixture
def assess(tmp_path, monkeypatch):
    """Assesses one model from memory, without the figures. Returns the result and the warnings."""
    monkeypatch.setattr(calibration, "_reliability", lambda *args: "")
    monkeypatch.setattr(detection, "sections", lambda run: ())

    options = {"workdir": tmp_path / "out", "overwrite": True, "quiet": True}

    def run(sets, **others):
        with warnings.catch_warnings(record=True, action="always") as caught:
            result = uqjax.assess({"m": sets, **others}, **options)
        assert all(each.category is DataWarning for each in caught)
        return result, " ".join(str(each.message) for each in caught)

    return run


def value(results, **cells):
    return results.loc[np.all([results[k] == v for k, v in cells.items()], 0), "value"].item()


@pytest.mark.smoke
def test_the_better_model_its_calibrator_and_its_score_are_found(assessed):
    advice = pd.read_csv(assessed / "recommendation.csv", index_col="need")
    assert list(advice.index) == ["accuracy", "calibration", "ood", "selective"]
    assert set(advice.method) == {"good"}
    assert set(advice.verdict) == {"clear winner"}
    assert advice.score["calibration"] == "temperature"
    assert advice.score["ood"] in named.OF_FEATURES
    assert advice.value["ood"] > 0.99

    results, sets = pd.read_csv(assessed / "results.csv", dtype={"condition": str}), model()
    test, own = (sets["test"]["logits"], sets["test"]["labels"]), results[results.method == "good"]
    for name in ("accuracy", "nll", "ece"):
        assert value(own, task="clean", metric=name) == approx(getattr(metrics, name)(*test))
    second = [array[test[1] == 2] for array in test]
    assert value(own, task="by_class", condition="2", metric="accuracy") == metrics.accuracy(
        *second
    )
    splits = pd.read_csv(assessed / "splits.csv", dtype={"set": str})
    rows = splits.query("method == 'good' and set == '007' and split == 'test'").row
    knn = detectors.knn(sets["train"]["features"])
    expected = metrics.auroc(knn(sets["test"]["features"]), knn(sets["007"]["features"][rows]))
    assert len(rows) == 100
    assert value(own, condition="007", score="knn", metric="auroc") == approx(expected)
    assert set(named.NAMES) < set(own.score)

    first = pd.read_csv(assessed / "mistakes.csv").query("method == 'good'").iloc[0]
    assert (first.row, first.suspect) == (test[0].max(1).argmax(), True)


def test_the_report_keeps_names_as_text_and_is_redrawn_the_same(assessed):
    page = (assessed / "report.html").read_text()
    assert "=&lt;b&gt;$x$" in page
    assert "<b>" not in page
    assert f"'{HOSTILE}" in (assessed / "results.csv").read_text()
    for text in ("Lead of the chosen", "likeliest label errors", "With features", "on 007"):
        assert text in page
    share = uqjax.load(assessed, "good").predict(model()["test"]).abstain.mean()
    assert f"answers {1 - share:.0%} of the test rows" in page
    assert "abstains on 100.0% of 007" in page
    assert "seed" not in re.sub(r"<img.*?>", "", page)
    assert cli.main(["report", str(assessed)]) == 0
    assert (assessed / "report.html").read_text() == page
    for path in assessed.rglob("*.npz"):
        dict(np.load(path, allow_pickle=False))
    assert {p.suffix for p in assessed.rglob("*.*")} <= {
        "",
        ".npz",
        ".json",
        ".csv",
        ".html",
        ".png",
    }


def test_the_guard_keeps_its_promises_on_new_data(assessed):
    new, guard = examples(20_000, 4), uqjax.load(assessed, alpha=0.02, coverage=0.8)
    table = guard.predict(new)
    assert list(table)[:6] == ["class", "confidence", "abstain", "reason", "set", "set_size"]
    assert table.abstain.mean() == approx(0.2, abs=0.04)
    assert guard.predict(examples(200, 5, shift=-8)).abstain.mean() > 0.99
    probs, sets = guard.predict_proba(new["logits"]), guard.predict_sets(new["logits"])
    assert (
        metrics.ece(np.log(probs), new["labels"])
        < 0.015
        < metrics.ece(new["logits"], new["labels"]) / 3
    )
    assert probs == approx(table[["p_0", "p_1", "p_2"]].to_numpy())
    assert metrics.set_coverage(sets, new["labels"]) == approx(0.98, abs=0.012)
    assert table["set"][(sets == [1, 0, 1]).all(1)].unique().tolist() == ["{0, 2}"]
    by_class = uqjax.load(assessed, "good", alpha=0.05, by_class=True).predict_sets(new)
    assert all(by_class[new["labels"] == c, c].mean() > 0.92 for c in range(3))
    alone = guard.predict(new["logits"][7:8], new["features"][7:8])
    pd.testing.assert_frame_equal(alone, table[7:8].reset_index(drop=True))
    careful = uqjax.load(assessed, risk=0.05).predict(new)
    assert 0.3 < np.mean(~careful.abstain) < 1
    assert np.mean((careful["class"] != new["labels"])[~careful.abstain]) < 0.05


def test_the_predict_command_and_the_guards_refusals(assessed, tmp_path, capsysbinary):
    new = examples(9, 4)
    np.savez(tmp_path / "new.npz", **new)
    command = ["predict", str(assessed), str(tmp_path / "new.npz"), "--alpha", "0.01", "--by-class"]
    assert cli.main(command) == 0
    table = pd.read_csv(io.BytesIO(capsysbinary.readouterr().out), keep_default_na=False)
    expected = uqjax.load(assessed, alpha=0.01, by_class=True).predict(new)
    pd.testing.assert_frame_equal(table, expected, check_dtype=False)
    guard = uqjax.load(assessed)
    for data, message in [
        (new["logits"], "which needs features"),
        (new | {"features": new["features"][:, :5]}, r"5 features in the new.* 8 in .*test.npz"),
        (new | {"logits": new["features"], "labels": None}, "8 classes"),
        (new | {"logits": np.full((9, 3), np.nan)}, "row 0 holds NaN"),
    ]:
        with pytest.raises(UsageError, match=message):
            guard.predict(data)
    assert len(uqjax.load(assessed, HOSTILE).predict(new["logits"])) == 9


def test_test_data_has_no_say_in_any_choice(assess):
    sets = {name: without(arrays, "features") for name, arrays in model().items()}
    sets["validation"]["logits"] = sets["validation"]["logits"] + [9, 0, 0]
    result, _ = assess(sets)
    # Only validation data has the bias, so the calibrator that it chooses does harm.
    assert result.recommendation.score["calibration"] in ("vector", "platt")
    page = (result.workdir / "report.html").read_text()
    assert "falls short of the promise" not in page
    sets["validation"] = without(examples(600, 1), "features")
    sets["test"]["logits"] = sets["test"]["logits"] + [19, 0, 0]
    again, _ = assess(sets)
    assert again.recommendation.score["calibration"] == "temperature"
    assert "falls short of the promise" in (result.workdir / "report.html").read_text()
    assert len({path.parent for path in result.workdir.glob("guards/*/*")}) <= 1


def test_a_lone_test_set_is_split_by_group_and_serves_the_detectors(assess):
    test = examples(900, 2) | {"groups": np.array([f"p{i // 10}" for i in range(900)], object)}
    result, said = assess({"test": test})
    assert "the test set is split" in said
    assert "set aside to fit the detectors" in said
    splits = pd.read_csv(result.workdir / "splits.csv")
    assert sorted(splits.row) == list(range(900))
    assert splits.groupby(splits.row // 10).split.nunique().max() == 1
    rows = splits.row[splits.split == "test"]
    expected = metrics.nll(test["logits"][rows], test["labels"][rows])
    assert value(result.results, task="clean", metric="nll") == approx(expected)
    assert "With OoD sets" in (result.workdir / "report.html").read_text()
    assert list(uqjax.load(result.workdir).thresholds) == ["max_softmax", "knn"]


def test_without_labels_there_is_still_detection(assess):
    sets = {name: without(arrays, "labels") for name, arrays in model().items()}
    result, _ = assess(sets | {"train": {"features": sets["train"]["features"]}})
    assert list(result.recommendation.index) == ["ood"]
    assert "vim" in set(result.results.score)
    guard = uqjax.load(result.workdir)
    assert guard.predict(sets["007"]).abstain.mean() > 0.95
    with pytest.raises(UsageError, match="no held-out labels"):
        guard.predict_sets(sets["test"])


def test_an_ensemble_has_a_detector_for_each_member(assess):
    def members(arrays):
        stacked = {k: np.stack([arrays[k], arrays[k] ** 2 / 9]) for k in ("logits", "features")}
        return arrays | stacked

    sets = {name: members(arrays) for name, arrays in model().items()}
    result, said = assess(sets)
    assert "gives no vim, react, scale. The logits are not linear" in said
    train, test = sets["train"], sets["test"]
    pairs = zip(train["features"], test["features"], strict=True)
    expected = np.mean([detectors.mahalanobis(h, train["labels"])(x) for h, x in pairs], 0)
    guard = uqjax.load(result.workdir, score="mahalanobis")
    assert guard(test).scores["mahalanobis"] == approx(expected)


def test_probabilities_zeros_and_flawless_models(assess):
    test = without(examples(300, 2), "features")
    probs = np.round(np.exp(metrics.predictive_log_probs(test["logits"])), 3)
    with pytest.raises(UsageError, match="Call the array probs"):
        assess({"test": test | {"logits": probs}})
    result, said = assess({"test": {"probs": probs, "labels": test["labels"], "label": probs}})
    assert "label is not used" in said
    assert value(result.results, task="clean", metric="nll") == np.inf
    assert np.isfinite(result.recommendation.value["calibration"])
    assert "energy" not in set(result.results.score)
    result, said = assess({"test": test | {"labels": test["logits"].argmax(1)}})
    assert result.recommendation.score["calibration"] == "none"


def test_rows_that_two_splits_share_are_refused():
    sets, notes = model(), []
    saved.read({"m": sets}, 0, notes)
    assert notes == []
    whole = {k: np.concatenate([v, sets["validation"][k][:300]]) for k, v in sets["train"].items()}
    with pytest.raises(ValueError, match="50% of the rows of m/validation are also in m/train"):
        saved.read({"m": sets | {"train": whole}}, 0, notes)
    coarse = {k: without(s, "features") | {"logits": s["logits"] // 20} for k, s in sets.items()}
    assert saved.read({"m": coarse}, 0, notes)["m"].validation.name == "validation"


@pytest.mark.parametrize("seed", range(5))
def test_other_examples_behind_sorted_labels_draw_a_warning(seed):
    def sorted_test(seed, noise=0):
        found = examples(1200, seed)
        rows = np.concatenate([np.flatnonzero(found["labels"] == c)[:300] for c in range(3)])
        logits = found["logits"][rows] + np.random.default_rng(7).normal(0, noise, (900, 3))
        return {"test": {"logits": logits, "labels": found["labels"][rows]}}

    for other, warns in ((sorted_test(seed, noise=15), False), (sorted_test(seed + 9), True)):
        saved.read({"a": sorted_test(seed), "b": other}, 0, notes := [])
        assert any("a/test and b/test do not agree" in note for note in notes) == warns


def changed(name, **arrays):
    sets = model()
    return sets | {name: sets[name] | arrays}


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        (changed("007", logits=np.ones((200, 4))), "test.npz has 3 classes, but .*/007.npz has 4"),
        (changed("train", features=np.ones((600, 5))), "test.npz has 8 features.*train.npz has 5"),
        (changed("test", labels=np.zeros(799)), "test.npz has 800 rows of logits, but 799 of lab"),
        (changed("test", labels=np.full(800, 3)), "label of row 0 is 3.* from 0 to 2"),
        (changed("test", labels=np.full(800, "cat")), "row 0 is 'cat'. Give class numbers"),
        (changed("test", logits=np.ones(800)), r"binary model's logit z as the row \[0, z\]"),
        (changed("test", groups=np.full(800, None)), "pickled"),
        (changed("007", features=np.full((200, 8), np.inf)), "007.npz: features: row 0"),
        (changed("train", features=np.full((600, 8), np.nan)), "train.npz: features: row 0"),
        (changed("test", labels=model()["test"]["labels"][::-1]), "a/test.npz and .*b/test.npz"),
        (model() | {"007": examples(99, 3)}, "a/007.npz and .*b/007.npz have 200 and 99 rows"),
        (without(model(), "test"), "b has no test.npz"),
        ({"test": {"a": np.ones((5, 3)), "b": np.ones((5, 3))}}, "no array called logits"),
    ],
)
def test_bad_files_are_named_and_an_earlier_assessment_stays(sets, message, assessed, tmp_path):
    folders = [save(tmp_path / "a", model()), save(tmp_path / "b", sets)]
    before = (assessed / "advice.json").read_bytes()
    with pytest.raises(UsageError, match=message):
        uqjax.assess(
            folders[::-1] if "row 0" in message else folders, workdir=assessed, overwrite=True
        )
    assert (assessed / "advice.json").read_bytes() == before
    assert uqjax.load(assessed).name == "good"


def test_input_past_the_limits_is_refused_by_its_header(tmp_path):
    (tmp_path / "big").mkdir()
    with zipfile.ZipFile(tmp_path / "big/test.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("logits.npy", "w") as file:
            np.save(file, np.zeros((2**22 + 1, 2), np.int8))
        archive.getinfo("logits.npy").CRC ^= 1  # Loading it would fail with another message.
    with pytest.raises(UsageError, match="4,194,305 rows, and the limit is 4,194,304"):
        uqjax.assess(tmp_path / "big", workdir=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("no_report")
def test_a_labelled_shift_is_scored_and_is_no_ood_set(tmp_path):
    sets = {name: without(each, "features") for name, each in model().items() if name != "train"}
    moved = without(examples(300, 4), "features")
    moved["logits"][:100] = np.roll(moved["logits"][:100], 1, axis=1)
    results = uqjax.assess(
        {"m": sets | {"shift_roll": moved}}, workdir=tmp_path, quiet=True
    ).results
    shifted = results.query("task == 'shift' and metric == 'accuracy' and strength == 1")
    expected = np.mean(moved["logits"].argmax(1) == moved["labels"])
    assert shifted.value.item() == approx(expected)
    assert set(results.query("task == 'ood'").condition) == {"007"}
