"""A user's mistake exits 2 with its cause, before any training."""

import dataclasses
import json

import numpy as np
import pytest

import uqjax
from uqjax import cli, data
from uqjax.store import workdir
from uqjax.study.config import as_dict
from uqjax.study.method_specs import specify
from uqjax.types import Split


def refused(capsys, *arguments):
    assert cli.main(list(map(str, arguments))) == 2
    error = capsys.readouterr().err
    assert "Traceback" not in error
    return error


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("toy_manifld", "Did you mean 'toy_manifold'?"),
        ("toy_manifold:smok", "Did you mean 'smoke'?"),
        ("--config=missing.py", "no config file missing.py"),
        ("half_moons --methods=swagg", "Did you mean 'swag'?"),
        ("half_moons --methods=", "No method is named"),
        ("half_moons --method=swag", "Did you mean '--methods'?"),
        ("half_moons --config.num_seed=2", "Did you mean 'num_seeds'?"),
        ("half_moons --config.num_seeds=0", "num_seeds must be"),
        ("half_moons --config.num_seeds=2.5", "num_seeds must be"),
        ("half_moons --config.num_seeds", "needs a value"),
        ("half_moons --config.methods=3", "must list names"),
        ("half_moons --config.training.epoch=2", "Did you mean 'epochs'?"),
        ("half_moons --config.training.epochs=many", "must be a whole number"),
        ("half_moons --config.training.learning_rate=-1", "learning_rate must be positive"),
        ("half_moons --config.training.learning_rate=nan", "learning_rate must be"),
        ("half_moons --config.training=3", "group of settings"),
        ("half_moons --config.method.sngpp.ridge=1", "Did you mean 'sngp'?"),
        ("half_moons --config.method.mc_dropout.rate=1.5", "rate must be"),
        ("half_moons --config.method.swag.parent=swag", "leads back"),
        ("half_moons --config.attacks.pgd.norm=l3", "Unknown norm"),
        ("half_moons --config.attacks.pgd.strengths=-1", "must be"),
        ("half_moons --config.attacks.adaptive.score=mutual_info", "mean 'mutual_information'?"),
        ("half_moons --config.backbone.name=cnn", "needs images"),
        ("half_moons --config.dataset.name=nowhere:load", "Cannot import 'nowhere'"),
        ("half_moons --methods=meib --config.method.meib.alpha=-1", "alpha must be"),
        ("half_moons --methods=vib --config.method.vib.prior_scale=0", "prior_scale must be"),
        ("half_moons --methods=vib --config.method.vib.alpha=[]", "empty sweep"),
        ("half_moons --methods=vib --config.method.vib.alpha=[1,1.0]", "twice"),
    ],
)
def test_a_mistake_in_the_command(arguments, cause, tmp_path, capsys):
    assert cause in refused(capsys, "run", *arguments.split(), "--workdir", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x, y: (x, y + 1), r"test labels must be whole numbers from 0 to 1; row \d+ has 2"),
        (lambda x, y: (x, y + 0.5), "test labels must be whole numbers"),
        (lambda x, y: (x, y[1:]), "test split has 32 inputs"),
        (lambda x, y: (x[:0], y[:0]), "no test inputs"),
        (lambda x, y: (x[:, :1], y), r"test inputs have shape \(1,\)"),
        (lambda x, y: (np.uint8(abs(x)), y), "Divide images by 255"),
        (lambda x, y: (np.where(np.arange(32)[:, None] == 3, np.nan, x), y), "test input 3 is not"),
    ],
)
def test_a_mistake_in_a_users_data_set(config, tmp_path, rounds, spoil, cause):
    moons = data.half_moons(num_test=32)
    spoilt = dataclasses.replace(moons, test=Split(*spoil(*moons.test)))
    with pytest.raises(ValueError, match=cause):
        uqjax.run(config, tmp_path, dataset=spoilt)
    assert not rounds


def test_an_override_may_hold_a_space(capsys):
    sweep = "--config.training.learning_rate=[0.1, -1]"
    assert "must be positive" in refused(capsys, "run", "--config=half_moons", sweep)


def test_an_attack_that_the_study_switches_off_is_off_for_every_method():
    config = as_dict(uqjax.load_config("mnist:paper", {"attacks.proxy_pgd": None}))
    assert set(specify(config, "swag")[""]["attacks"]) == {
        "pgd",
        "adaptive_knn",
        "adaptive_mahalanobis",
    }


def test_a_work_directory_that_cannot_be_written(tmp_path, capsys, rounds):
    (tmp_path / "file").write_text("mine")
    assert "Cannot write" in refused(
        capsys, "run", "half_moons", "--workdir", tmp_path / "file/run"
    )
    assert not rounds


def test_files_that_uqjax_did_not_write_are_not_replaced(config, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(ValueError, match=r"results\.csv, which uqjax would replace"):
        uqjax.run(config, tmp_path)
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_a_busy_work_directory(config, tmp_path):
    with (
        workdir.claim(tmp_path, workdir.Owner("study", "tiny")),
        pytest.raises(ValueError, match="Another run"),
    ):
        uqjax.run(config, tmp_path)


def test_a_newer_format_is_refused_by_name(tmp_path, capsys):
    (tmp_path / "run.json").write_text(json.dumps({"uqjax_format_version": 99}))
    assert "format version 99" in refused(capsys, "run", "half_moons", "--workdir", tmp_path)
    assert "format version 99" in refused(capsys, "report", tmp_path)


def test_a_report_of_no_study(tmp_path, capsys):
    assert "not a work directory" in refused(capsys, "report", tmp_path)


@pytest.mark.parametrize("fault", ["uqjax.study.jobs.check_dataset", "uqjax.geometry.describe"])
def test_a_fault_of_ours_is_no_usage_error_and_keeps_its_traceback(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(fault, lambda *_: int("ours"))
    with pytest.raises(ValueError, match="ours") as caught:
        cli.main(["run", "half_moons:smoke", "--methods=deterministic", f"--workdir={tmp_path}"])
    assert not isinstance(caught.value, uqjax.UsageError)


def test_methods_are_not_ranked_on_different_held_out_classes(config, tmp_path):
    moons = data.half_moons()
    splits = {name: getattr(moons, name) for name in ("train", "validation", "test")}
    three = {name: Split(x, np.arange(len(x)) % 3) for name, (x, _) in splits.items()}
    config.tasks = {"held_out_class": {"label": [0, 1]}}
    with pytest.raises(uqjax.UsageError, match="one held-out class"):
        uqjax.run(config, tmp_path, dataset=dataclasses.replace(moons, num_classes=3, **three))


@pytest.mark.parametrize("tuned", ["deterministic", "dropout"])
def test_neither_a_parent_nor_its_child_is_tuned(config, tmp_path, tuned):
    blocks = {"deterministic": {}, "dropout": {"parent": "deterministic"}}
    blocks[tuned]["tune"] = {"training": {"learning_rate": (1e-3, 0.1)}}
    config.update(methods=("dropout",), method=blocks)
    with pytest.raises(uqjax.UsageError, match="neither can be tuned"):
        uqjax.run(config, tmp_path)
