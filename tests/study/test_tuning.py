import json

import chex
import jax
import numpy as np
import pytest

import uqjax
from uqjax import methods, metrics, registry
from uqjax.api import recipes
from uqjax.store.fingerprint import key_for
from uqjax.study import models, plan, sweeps
from uqjax.study.config import as_dict
from uqjax.study.jobs import Data
from uqjax.study.method_specs import check_top_level
from uqjax.study.trials import asked, candidates
from uqjax.training import driver, sweep
from uqjax.types import Dataset, Split

pytestmark = pytest.mark.slow

RATES = {"training": {"learning_rate": (1e-3, 1e-1)}}


@pytest.fixture
def config(config, no_figures):
    config.update(methods=("deterministic",), num_seeds=1, trials=2, checkpoint_seconds=0.0)
    config.method = {"deterministic": {"tune": RATES}}
    return config


def tuned(folder):
    [found] = json.loads((folder / "run.json").read_text())["tuning"].values()
    return found


def test_candidates_start_at_the_centre_and_reach_both_halves_of_each_range():
    space = {"a": (1e-4, 1.0), "b": (1.0, 100.0), "c": (0.1, 10.0)}
    trials = candidates(space, 6)
    assert trials[0] == {"a": 0.01, "b": 10, "c": 1}
    assert candidates(space, 20)[:6] == trials
    for name, (low, high) in space.items():
        values = [trial[name] for trial in trials]
        assert low <= min(values) < trials[0][name] < max(values) <= high


def test_a_trials_loss_is_that_of_training_with_its_values(config, tmp_path, monkeypatch):
    tried = [{"training.learning_rate": rate} for rate in (1e30, 0.02)]
    monkeypatch.setattr("uqjax.study.trials.candidates", lambda space, count: tried)
    uqjax.run(config, tmp_path, quiet=True)
    config.training.learning_rate = 0.02
    [job] = plan.plan(check_top_level(as_dict(config)), ["deterministic"])
    data, keys = job.data.dataset, jax.random.split(key_for(0, "deterministic", "tune"))
    model = uqjax.fit(job.method, keys[0], data.train)
    alone = uqjax.predict(job.method, model, keys[1], data.validation.x)
    expected = pytest.approx(metrics.nll(alone.log_probs, data.validation.y), rel=1e-3)
    assert tuned(tmp_path) == {"trials": tried, "nll": [None, expected], "chosen": tried[1]}
    assert (tmp_path / f"checkpoints/deterministic-{job.fingerprint}").exists()


def test_tuning_goes_on_from_its_last_round(config, tmp_path, rounds, monkeypatch):
    def interrupted(*args):
        if len(rounds) == 3:
            raise KeyboardInterrupt
        return counted(*args)

    counted = driver._round
    with monkeypatch.context() as patch:
        patch.setattr(driver, "_round", interrupted)
        with pytest.raises(KeyboardInterrupt):
            uqjax.run(config, tmp_path, quiet=True)
    uqjax.run(config, tmp_path, quiet=True)
    assert rounds == [0, 1, 2, 3] * 2  # The tuning, and then the chosen model.
    uqjax.run(config, tmp_path, quiet=True)
    assert len(rounds) == 8


def test_the_trials_and_every_seed_share_one_program(config, tmp_path, monkeypatch):
    config.update(num_seeds=3, checkpoint_seconds=60.0)
    swept = sweep.swept

    def traced_once(*args):
        method = swept(*args)
        return method._replace(advance=chex.assert_max_traces(method.advance, n=1))

    chex.clear_trace_counter()
    monkeypatch.setattr(sweep, "swept", traced_once)
    monkeypatch.setattr(models, "fit", None)  # It would compile the job's own method.
    assert not uqjax.run(config, tmp_path, quiet=True).failures


def test_a_method_whose_tuning_raises_fails_visibly(config, tmp_path, monkeypatch):
    monkeypatch.setattr(sweeps, "obtain", lambda *_: 1 / 0)
    result = uqjax.run(config, tmp_path, quiet=True)
    assert result.failures == {"deterministic": "In tuning: ZeroDivisionError: division by zero"}
    assert "In tuning" in (tmp_path / "report.html").read_text()


def test_a_factory_that_branches_on_its_setting_is_tuned_trial_by_trial(
    config, tmp_path, monkeypatch
):
    def branching(backbone, num_classes, recipe):
        assert float(recipe.learning_rate) > 0
        return methods.deterministic(backbone, num_classes, recipe)

    monkeypatch.setitem(registry._BUILT_IN["method"], "deterministic", branching)
    assert not uqjax.run(config, tmp_path, quiet=True).failures
    assert None not in tuned(tmp_path)["nll"]


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        ({"tune": {"rate": (0.1, 0.5)}}, "Unknown key"),
        ({"tune": {"training": {"learning_rate": 0.1}}}, "must be a range"),
        ({"tune": {"training": {"learning_rate": (0, 1)}}}, "positive"),
        ({"tune": RATES, "training": {"epochs": [1, 2]}}, "both swept and tuned"),
    ],
)
def test_a_mistake_in_a_range_is_found_before_anything_is_written(config, tmp_path, block, cause):
    config.method.deterministic = block
    with pytest.raises(uqjax.UsageError, match=cause):
        uqjax.run(config, tmp_path / "new")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("name", sorted(set(methods.__all__) - {"ensemble", "from_samples"}))
def test_every_methods_ranges_can_be_traced(name, tmp_path):
    x = np.random.default_rng(0).random((64, 5), np.float32)
    data = Dataset("d", *[Split(x, np.arange(64, dtype=np.int32) % 2)] * 3, 2)
    config = recipes.study_config(data, [name], 4, None) | {"dataset": {"given": True}}
    config = check_top_level(config)
    [job] = plan.plan(config, [name], [Data.of(config["dataset"], data)])
    values = {p if "." in p else f"method.{p}": v for p, v in asked(config, name)[0].items()}
    assert sweeps.swept_group(job, [values], jax.random.key(0)[None], tmp_path, {}) is not None
