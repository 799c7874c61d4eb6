"""What a second run into a work directory keeps, redoes and survives."""

import errno
import json
import os

import numpy as np
import pandas as pd
import pytest

import uqjax
from uqjax.store import checkpoints
from uqjax.study import display
from uqjax.study.models import load_model

pytestmark = [pytest.mark.usefixtures("no_figures"), pytest.mark.slow]


def run(config, folder, methods="deterministic"):
    return uqjax.run(config, folder, methods, quiet=True)


def interrupt_at(monkeypatch, last_round):
    def progress(self, done, total):
        if done == last_round:
            raise KeyboardInterrupt

    monkeypatch.setattr(display.Display, "progress", progress)


def damage(checkpoint):
    for path in checkpoint.rglob("*"):
        if path.is_file():
            path.write_bytes(path.read_bytes()[:20])


@pytest.mark.smoke
def test_only_what_changed_is_done_again(config, tmp_path, rounds):
    (tmp_path / "notes.txt").write_text("mine")
    first = run(config, tmp_path).results
    assert rounds == [0, 1, 2, 3]
    pd.testing.assert_frame_equal(run(config, tmp_path).results, first)
    config.tasks.ood = {}
    extended = run(config, tmp_path).results
    assert set(extended.task) == {"clean", "ood"}
    assert len(rounds) == 4
    config.training.learning_rate = 0.01
    assert run(config, tmp_path).results.value.tolist() != extended.value.tolist()
    assert len(rounds) == 8
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_other_data_leaves_no_old_logits_behind(config, tmp_path):
    run(config, tmp_path)
    (tmp_path / "logits/deterministic/seed0/mine.npz").write_text("mine")
    config.dataset.name, config.num_seeds = "toy_manifold", 1
    run(config, tmp_path)
    names = {path.stem for path in tmp_path.glob("logits/*/*/*.npz")}
    assert names == {"mine", "test", *uqjax.data.toy_manifold().ood}


def test_an_edited_file_is_run_as_it_is_now(config, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    config.backbone = {"name": "edited_backbone:build"}
    values = []
    for width in (8, 16):
        text = f"from uqjax.nets import MLP\nbuild = lambda: MLP(({width},))\n"
        (tmp_path / "edited_backbone.py").write_text(text)
        values.append(run(config, tmp_path / "run").results.value.tolist())
    assert values[0] != values[1]


def test_adding_a_method_shifts_nothing(config, tmp_path):
    run(config, tmp_path / "apart", "duq")
    apart, together = run(config, tmp_path / "apart"), run(config, tmp_path / "together", None)
    pd.testing.assert_frame_equal(apart.results, together.results)
    assert list(together.results.method.unique()) == ["deterministic", "duq"]


def test_a_method_that_diverges_fails_alone(config, tmp_path):
    config.method = {"deterministic": {"training": {"optimizer": "sgd", "learning_rate": 1e30}}}
    result = run(config, tmp_path, None)
    assert "diverged" in result.failures["deterministic"]
    assert set(result.results.method) == {"duq"}
    assert np.isfinite(result.results.value).all()
    assert "deterministic failed" in (tmp_path / "report.html").read_text()


def test_a_sweep_trains_together_and_equals_its_variants_apart(config, tmp_path, rounds):
    config.training.optimizer = "sgd"
    alone = run(config, tmp_path / "alone").results
    rounds.clear()
    config.training.learning_rate = [0.05, 1e30, 0.2]
    swept = run(config, tmp_path / "swept")
    assert rounds == [0, 1, 2, 3, 0]  # All three at once; then the diverging one, for its message.
    assert list(swept.failures) == ["deterministic (learning_rate=1e+30)"]
    values = swept.results.groupby("variant").value
    np.testing.assert_allclose(values.get_group("learning_rate=0.05"), alone.value, atol=1e-4)
    assert not np.allclose(values.get_group("learning_rate=0.2"), alone.value, atol=1e-2)


def test_temperature_is_fitted_on_validation_data_and_loads_with_the_model(
    config, tmp_path, rounds
):
    config.method = {"deterministic": {"also": {"temperature": [True]}}}
    results = (
        run(config, tmp_path).results.set_index(["variant", "metric", "seed"]).value.sort_index()
    )
    assert rounds == [0, 1, 2, 3]
    plain, scaled = results[""], results["temperature=True"]
    assert (scaled["validation_nll"] < plain["validation_nll"]).all()
    assert (scaled["accuracy"] == plain["accuracy"]).all()
    x = uqjax.data.half_moons(num_test=32).test.x
    for record in json.loads((tmp_path / "run.json").read_text())["jobs"]:
        with np.load(tmp_path / record["logits"] / "seed1/test.npz") as stored:
            loaded = uqjax.predict(*load_model(tmp_path, record, seed=1), x)
            np.testing.assert_array_equal(loaded.logits, stored["logits"])


def test_a_child_starts_from_its_parents_model(config, tmp_path):
    frozen = {"learning_rate": 1e-12, "epochs": 1}
    config.method = {
        "child": {"name": "deterministic", "parent": "deterministic", "training": frozen}
    }
    results = run(config, tmp_path, "child,deterministic").results
    nll = results[results.metric == "nll"].groupby("method").value
    np.testing.assert_allclose(nll.get_group("child"), nll.get_group("deterministic"), atol=1e-6)
    assert nll.get_group("child").nunique() == 2


def test_a_child_does_not_train_beside_a_variant_that_has_no_parent(config, tmp_path):
    idle = {"learning_rate": 1e-12, "epochs": 1}
    also = {"parent": ["deterministic"]}
    config.method = {"child": {"name": "deterministic", "training": idle, "also": also}}
    results = run(config, tmp_path, "child,deterministic").results
    nll = results.query("metric == 'nll'")
    child = nll[nll.variant.str.contains("parent", na=False)].value
    np.testing.assert_allclose(child, nll[nll.method == "deterministic"].value, atol=1e-6)


@pytest.mark.parametrize(("damaged", "redone"), [(False, [2, 3]), (True, [1, 2, 3])])
def test_training_goes_on_from_the_last_sound_checkpoint(
    config, tmp_path, rounds, monkeypatch, capsys, damaged, redone
):
    config.checkpoint_seconds = 0
    unbroken = run(config, tmp_path / "unbroken").results
    with monkeypatch.context() as patch:
        interrupt_at(patch, 3)
        with pytest.raises(KeyboardInterrupt):
            run(config, tmp_path / "broken")
    if damaged:
        damage(next(tmp_path.glob("broken/checkpoints/*/*/round-2")))
    rounds.clear()
    resumed = uqjax.run(config, tmp_path / "broken", "deterministic").results
    pd.testing.assert_frame_equal(resumed, unbroken, check_exact=True)
    assert rounds == redone
    assert ("is damaged" in capsys.readouterr().out) == damaged


@pytest.mark.parametrize("error", [ImportError, MemoryError])
def test_a_sound_checkpoint_survives_a_fault_of_the_machine(config, tmp_path, monkeypatch, error):
    run(config, tmp_path)
    config.tasks.ood = {}

    def fail(*_):
        raise error

    monkeypatch.setattr(
        checkpoints, "_checkpointer" if error is ImportError else "fingerprint", fail
    )
    assert error.__name__ in run(config, tmp_path).failures["deterministic"]
    assert list(tmp_path.glob("checkpoints/*/*/model"))


def test_a_damaged_result_is_computed_again(config, tmp_path, rounds):
    first = run(config, tmp_path).results
    next(tmp_path.glob("results/*/clean-seed0-*")).write_bytes(b"PK")
    pd.testing.assert_frame_equal(run(config, tmp_path).results, first)
    assert len(rounds) == 4


@pytest.mark.parametrize("failing", ["results", "checkpoints"])
def test_a_full_disk_loses_nothing(config, tmp_path, monkeypatch, failing):
    run(config, tmp_path)
    earlier = (tmp_path / "results.csv").read_bytes()

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(
            *((os, "fsync") if failing == "results" else (checkpoints, "_checkpointer")), full
        )
        with pytest.raises(OSError, match=r"No space left on device\. Finished results are kept"):
            run(config, tmp_path, "duq")
    assert (tmp_path / "results.csv").read_bytes() == earlier
    assert set(run(config, tmp_path, "duq").results.method) == {"deterministic", "duq"}


def test_editing_a_comment_invalidates_nothing(config, tmp_path, monkeypatch, rounds):
    monkeypatch.syspath_prepend(tmp_path)
    config.backbone = {"name": "commented_backbone:build"}
    code = "from uqjax.nets import MLP\nbuild = lambda: MLP((8,))\n"
    for text in (code, f'"""A backbone."""\n\n# It is small.\n{code}'):
        (tmp_path / "commented_backbone.py").write_text(text)
        run(config, tmp_path / "run")
    assert rounds == [0, 1, 2, 3]
    assert len(list(tmp_path.glob("run/results/*/*"))) == 2
