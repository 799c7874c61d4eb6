"""A method from outside the package is used everywhere by its own description."""

import json

import numpy as np
import pytest

import uqjax
from uqjax import methods
from uqjax.report.sections import maps
from uqjax.selection import criteria
from uqjax.store.stored import StoredRun

pytestmark = pytest.mark.slow

NAME = f"{__name__}:radial"


@uqjax.describe_method("Radial", score="radius", ranges={"sharpness": (0.5, 2.0)})
def radial(backbone, num_classes, recipe, *, sharpness=1.0):
    plain = methods.deterministic(backbone, num_classes, recipe)

    def predict(model, key, x):
        logits = sharpness * plain.predict(model, key, x).logits
        return methods.from_samples(logits, decoy=x[:, 0], radius=(x**2).sum(1))

    return plain._replace(predict=predict)


@pytest.mark.parametrize(("factory", "score"), [(NAME, "radius"), ("duq", "distance")])
def test_a_study_maps_attacks_and_reports_its_score(factory, score, tmp_path, monkeypatch):
    drawn, draw = [], maps._map
    monkeypatch.setattr(maps, "_scores", lambda jobs: "")
    monkeypatch.setattr(maps, "_map", lambda *args: drawn.append(args[2]) or draw(*args))
    config = uqjax.load_config("half_moons:smoke", {"attacks.pgd": None, "attacks.proxy_pgd": None})
    config.tasks = {"ood": {}, "maps": {"resolution": 4}}
    config.method["renamed"] = {"name": factory}
    assert not uqjax.run(config, tmp_path, ["renamed"], quiet=True).failures
    [job] = StoredRun.read(tmp_path).jobs
    assert drawn == [job.arrays("adaptive")["watched"]] == [criteria.ood_score(job)] == [score]


@pytest.mark.filterwarnings("ignore::uqjax.DataWarning")
def test_a_comparison_tunes_it_and_recommends_its_score(tmp_path):
    x = np.random.default_rng(0).normal(size=(80, 2))
    options = {"methods": [NAME], "num_seeds": 1, "trials": 2, "epochs": 2, "quiet": True}
    found = uqjax.compare(x, x.sum(1) > 0, ood=9 + x, workdir=tmp_path, **options)
    tuned = json.loads((tmp_path / "run.json").read_text())["tuning"][NAME]
    assert len({trial["sharpness"] for trial in tuned["trials"]}) == 2
    assert None not in tuned["nll"]
    assert found.recommendation.score["ood"] == "radius"
    assert "Radial" in (tmp_path / "report.html").read_text()
    assert "radius" in uqjax.load(tmp_path, "ood", module=__name__).thresholds
