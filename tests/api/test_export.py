"""An exported function decides as its predictor does, in a process that has only JAX."""

import json
import pickle
import subprocess
import sys

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

import uqjax
from uqjax import methods
from uqjax.api import recipes
from uqjax.cli import main

pytestmark = [pytest.mark.filterwarnings("ignore::uqjax.DataWarning"), pytest.mark.slow]

SERVE = """
import pathlib, pickle, sys
sys.modules.update(uqjax=None, flax=None, pandas=None, tests=None)
import jax
for folder in map(pathlib.Path, sys.argv[1:]):
    function = jax.export.deserialize(bytearray((folder / "model.jaxexport").read_bytes()))
    found = [function.call(x) for x in pickle.loads((folder / "inputs").read_bytes())]
    (folder / "outputs").write_bytes(pickle.dumps(jax.device_get(found)))
"""
RNG = np.random.default_rng(0)
X = RNG.normal(size=(1400, 3)).astype(np.float32)
Y = (X + RNG.gumbel(size=X.shape) / 2).argmax(1)
NEW = X[400:] * RNG.choice([1, 1, 3, 30], (1000, 1))


def dropping(backbone, num_classes, recipe):
    return methods.mc_dropout(backbone, num_classes, recipe, num_samples=3)


def calling_back(backbone, num_classes, recipe):
    plain = methods.deterministic(backbone, num_classes, recipe)

    def predict(model, key, x):
        zeros = jax.pure_callback(
            np.zeros_like, jax.ShapeDtypeStruct(x.shape, x.dtype), jax.lax.stop_gradient(x)
        )
        return plain.predict(model, key, x + zeros)

    return plain._replace(predict=predict)


def outputs(x):
    return {"logits": np.float32(3 * x), "features": np.float32(np.c_[x, x**2])}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("export")
    small = {"num_seeds": 1, "trials": 1, "epochs": 2, "ood": 9 + X[:20], "quiet": True}
    sets = {
        name: outputs(X[i:400:2]) | {"labels": Y[i:400:2]}
        for i, name in enumerate(["train", "test"])
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("uqjax.report.build.write", lambda *args: None)
        patch.setattr("uqjax.api.backbones.attacks_are_affordable", lambda frozen: False)
        patch.setattr(recipes, "BASELINES", ("prior", "linear"))
        own = [f"{__name__}:dropping", f"{__name__}:calling_back"]
        uqjax.compare(X[:400], Y[:400], methods=own, workdir=root / "classifier", **small)
        targets = np.exp(X[:400, 0] + X[400:800, 1] / 4)
        uqjax.compare(X[:400], targets, methods="linear", workdir=root / "regressor", **small)
        uqjax.assess(
            {"m": sets | {"far": outputs(X[:50] / 99 + 3)}}, workdir=root / "guard", quiet=True
        )
    return root


def test_all_three_kinds_agree_with_their_predictors_without_uqjax(root):
    cases = {
        "classifier": ({"method": f"{__name__}:dropping", "module": __name__}, np.asarray),
        "regressor": ({"method": "linear", "alpha": 0.2}, np.asarray),
        "guard": ({"score": "knn"}, lambda x: outputs(x) | {"log_probs": log_softmax(3 * x, 1)}),
    }
    models, folders = [], []
    for name, (options, form) in cases.items():
        models.append(model := uqjax.load(root / name, **options))
        folders.append(folder := uqjax.export(root / name, root / f"{name}.out", **options))
        batches = [jax.tree.map(np.asarray, model.preprocess(form(NEW[:n]))) for n in (1, 1000)]
        (folder / "inputs").write_bytes(pickle.dumps(batches))
    subprocess.run([sys.executable, "-c", SERVE, *folders], check=True)
    for model, folder, (_, form) in zip(models, folders, cases.values(), strict=True):
        for found in pickle.loads((folder / "outputs").read_bytes()):
            table = model.predict(data := form(NEW[: len(found["abstain"])]))
            np.testing.assert_array_equal(found.pop("abstain"), table.abstain)
            if model.classes:
                np.testing.assert_allclose(found["probs"], model.predict_proba(data), atol=1e-5)
                np.testing.assert_array_equal(found["set"], model.predict_sets(data))
            else:
                for name in ("prediction", "low", "high"):
                    np.testing.assert_allclose(found[name], table[name], rtol=1e-5, atol=1e-5)
        assert 0.1 < table.abstain.mean() < 0.9


def test_the_description_is_enough_to_preprocess_and_nan_abstains(root, tmp_path):
    flags = ["--output", str(tmp_path), "--method", "linear", "--alpha", "0.2"]
    assert main(["export", str(root / "classifier"), *flags]) == 0
    about = json.loads((tmp_path / "model.json").read_text(), parse_constant=pytest.fail)
    assert about["classes"] == [0, 1, 2]
    assert (about["promises"]["alpha"], about["promises"]["coverage"]) == (0.2, 0.9)
    x = np.c_[
        *((X[:9, c["name"]] - c["mean"]) / c["scale"] for c in about["preprocessing"]["columns"])
    ]
    np.testing.assert_allclose(x, uqjax.load(root / "classifier", "linear").preprocess(X[:9]), 1e-5)
    function = jax.export.deserialize(bytearray((tmp_path / "model.jaxexport").read_bytes()))
    assert function.platforms == ("cpu", "cuda", "tpu")
    assert function.call(x * np.nan)["abstain"].all()


def test_a_refusal_names_its_cause_and_writes_nothing(root, tmp_path):
    with pytest.raises(uqjax.UsageError, match="calling_back cannot be exported"):
        uqjax.export(
            root / "classifier", tmp_path / "out", f"{__name__}:calling_back", module=__name__
        )
    assert not any(tmp_path.iterdir())
    (tmp_path / "model.json").write_text("mine")
    with pytest.raises(uqjax.UsageError, match=r"another model\.json"):
        uqjax.export(root / "guard", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
