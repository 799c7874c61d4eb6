"""The estimators beside scikit-learn's own checks and tools, and the assessment of its models."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, model_selection
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

import uqjax
from uqjax.api import fitting
from uqjax.errors import DataWarning, UsageError
from uqjax.estimators import Classifier, Regressor, outputs

pytestmark = [pytest.mark.filterwarnings("ignore::uqjax.DataWarning"), pytest.mark.slow]


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_scikit_learns_own_checks_pass(kind):
    check_estimator(kind("linear"), on_skip=None)  # A network would compile for every shape.


def test_a_second_fit_compiles_nothing_and_no_folder_is_left(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    x, y = datasets.load_breast_cancer(return_X_y=True)
    Classifier(epochs=10).fit(x[:400], y[:400]).predict(x[400:])
    with jax.log_compiles():
        model = Classifier(epochs=10, random_state=1).fit(x[:-401:-1], y[:-401:-1])
        assert model.score(x[:169], y[:169]) > 0.9
        copy = pickle.loads(pickle.dumps(model))
        np.testing.assert_array_equal(copy.predict_proba(x), model.predict_proba(x))
    assert "Compiling" not in caplog.text
    assert not any(tmp_path.iterdir())


def test_a_frame_keeps_its_categories_gaps_index_and_class_names(plants):
    x, y = plants.drop(columns="species").set_index(plants.index * 7), plants.species
    grid = {"classifier__method": ["prior", "linear"]}
    search = model_selection.GridSearchCV(make_pipeline(Classifier()), grid, cv=2).fit(x, y)
    model = search.best_estimator_[-1]
    table = model.predict_table(x)
    assert model.method == "linear"
    assert table.index.equals(x.index)
    assert table["class"].tolist() == model.predict(x).tolist()
    assert table.set_size.tolist() == model.predict_sets(x).sum(1).tolist()
    assert "'width'" in model.predict_table(x[:1].assign(width=1e6)).reason.item()


def test_intervals_cover_at_their_level():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(8000, 2))
    y = 3 * x[:, 0] + rng.normal(size=8000)
    low, high = Regressor("linear", alpha=0.2).fit(x[:4000], y[:4000]).predict_interval(x[4000:]).T
    assert np.mean((low <= y[4000:]) & (y[4000:] <= high)) == pytest.approx(0.8, abs=0.05)
    assert np.mean(high - low) == pytest.approx(2 * 1.2816, rel=0.12)


def test_thresholds_come_from_groups_that_were_not_trained_on(visits, monkeypatch):
    seen, encoded, fit_policy = [], fitting._encoded, fitting.fit_policy
    monkeypatch.setattr(fitting, "_encoded", lambda *a: seen.append(a[1]) or encoded(*a))
    monkeypatch.setattr(
        fitting, "fit_policy", lambda *a, **k: seen.append(a[0]) or fit_policy(*a, **k)
    )
    Classifier("linear").fit(visits[["dose", "pulse"]], visits.label, groups=visits.patient)
    train, held_out = seen
    assert set(train // 6) == set(range(60)) - set(held_out.groups)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Regressor("duq"), "does no regression"),
        (Classifier("deep_ensembel"), "deep_ensemble"),
        (Classifier(settings={"sise": 2}), "size"),
        (Classifier(settings={"size": [2, 3]}), "GridSearchCV"),
        (Classifier(alpha=2), "alpha"),
    ],
)
def test_a_wrong_parameter_is_named_before_training(model, message, rounds):
    with pytest.raises(UsageError, match=message):
        model.fit(np.arange(40.0)[:, None], np.arange(40) % 2)
    assert not rounds


@pytest.mark.parametrize("names", [["b", "=a", "ç"], [3, 1, 2]])
@pytest.mark.usefixtures("no_report")
def test_a_pipeline_gets_a_guard_in_its_own_class_names(names, tmp_path):
    x, codes = datasets.make_blobs(1200, 4, cluster_std=4, random_state=0)
    y, far = np.array(names)[codes], 5 * x[:100]
    fitted = make_pipeline(StandardScaler(), LogisticRegression()).fit(x[:300], y[:300])
    options = {"ood": {"far": far}, "train": x[:300], "workdir": tmp_path, "quiet": True}
    assert not uqjax.assess_estimator(fitted, x[300:], y[300:], **options).failures
    guard, found = uqjax.load(tmp_path), outputs(fitted, x)
    np.testing.assert_allclose(found["features"], fitted[0].transform(x), rtol=1e-6)
    assert guard.classes == tuple(sorted(names))
    assert np.mean(guard.predict(found)["class"] == fitted.predict(x)) > 0.95
    # The model is surest of these, so only its features can give them away.
    assert guard.predict(outputs(fitted, far)).abstain.mean() > 0.9


@pytest.mark.usefixtures("no_report")
def test_features_that_are_too_wide_are_left_out_aloud(tmp_path):
    texts = pd.Series([" ".join(f"w{i}x{j}" for j in range(50)) for i in range(100)])
    y = np.arange(100) % 2
    fitted = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, y)
    with pytest.warns(DataWarning, match="only the probabilities"):
        assert not uqjax.assess_estimator(fitted, texts, y, workdir=tmp_path, quiet=True).failures


@pytest.mark.parametrize(
    ("model", "ood", "message"),
    [
        (LogisticRegression(), None, "is not fitted. Call its fit"),
        (make_pipeline(StandardScaler(), LogisticRegression()), None, "is not fitted"),
        (LinearSVC().fit([[0], [1]], [0, 1]), None, "CalibratedClassifierCV"),
        (LogisticRegression(), {"training": [[2]]}, "another name"),
        (LogisticRegression(), [[2]], "Name each OoD set"),
    ],
)
def test_what_cannot_be_assessed_is_told_what_to_do(model, ood, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        uqjax.assess_estimator(model, [[0], [1]], [0, 1], ood=ood, workdir=tmp_path / "run")
    assert not any(tmp_path.iterdir())
