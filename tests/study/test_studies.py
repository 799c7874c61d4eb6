"""Penrod et al.'s studies, from the command line to the report."""

import importlib
import re
import sys

import numpy as np
import pandas as pd
import pytest

import uqjax
from uqjax import cli, metrics
from uqjax.study import forecast, plan
from uqjax.study.config import as_dict
from uqjax.study.method_specs import check_top_level

pytestmark = pytest.mark.slow

SIX = {"deep_ensemble", "mc_dropout", "swag", "duq", "sngp"}


@pytest.fixture(scope="module")
def toy(tmp_path_factory, repository):
    workdir = tmp_path_factory.mktemp("toy")
    config = f"--config={repository}/experiments/toy_manifold.py:smoke"
    assert cli.main(["run", config, f"--workdir={workdir}"]) == 0
    return workdir


def test_the_work_directory_keeps_the_contract(toy):
    header = "dataset,method,variant,seed,task,condition,strength,score,metric,value\n"
    assert (toy / "results.csv").read_text().startswith(header)
    results = pd.read_csv(toy / "results.csv")
    assert set(results.method) == SIX | {"deterministic", "bnn_hmc"}
    assert set(results.task) == {"clean", "ood", "selective", "perturbation", "attack"}
    assert np.isfinite(results.value).all()
    assert not results.duplicated(list(results.columns[:-1])).any()
    assert not len(results.query("method == 'deterministic' and score == 'pairwise_kl'"))
    claims = pd.read_csv(toy / "claims.csv")
    assert list(claims.columns) == ["claim", "verdict", "evidence"]
    assert list(claims.verdict) == ["unclear"] * 9  # It has one seed.
    assert list(claims.evidence.str.contains("not converged")) == [0, 1, 0, 1, 1, 0, 1, 1, 1]
    measured = claims.evidence.str.extract(r": (\S+) \[(\S+), (\S+)\].*This one seed").dropna()
    value, low, high = measured.to_numpy(float).T
    assert len(value) == 8  # The ninth is about the spread over seeds.
    assert ((low <= value) & (value <= high) & (low < high)).all()
    rows = results.query("method == 'deep_ensemble' and task == 'ood' and score == 'pairwise_kl'")
    off = rows[rows.condition.str.startswith("off") & (rows.metric == "auroc")]
    assert value[0] == pytest.approx(off.value.min(), abs=1e-3)


def test_the_stored_logits_give_the_reported_numbers(toy):
    rows = pd.read_csv(toy / "results.csv").query("method == 'deep_ensemble'")
    test, ood = (
        np.load(toy / f"logits/deep_ensemble/seed0/{n}.npz") for n in ("test", "off_manifold_2")
    )
    nll = rows.query("task == 'clean' and metric == 'nll'").value.item()
    assert metrics.nll(test["logits"], test["labels"]) == pytest.approx(nll, abs=1e-5)
    auroc = rows.query(
        "condition == 'off_manifold_2' and score == 'pairwise_kl' and metric == 'auroc'"
    )
    expected = metrics.auroc(
        metrics.pairwise_kl(test["logits"]), metrics.pairwise_kl(ood["logits"])
    )
    assert auroc.value.item() == pytest.approx(expected, abs=2e-3)


def test_the_report_is_self_contained_and_is_redrawn_from_stored_results(toy):
    page = (toy / "report.html").read_text()
    assert re.findall("<h2[^>]*>([^<]*)", page)[0] == "Findings"
    assert "R-hat" in page
    assert (
        page.count('src="data:image/png')
        == page.count("src=")
        == len(list(toy.glob("figures/*.png")))
        > 5
    )
    (toy / "report.html").unlink()
    assert cli.main(["report", str(toy)]) == 0
    assert (toy / "report.html").read_text() == page


def test_several_studies_are_drawn_side_by_side(toy, tmp_path):
    uqjax.run("half_moons:smoke", tmp_path / "moons", ["deterministic", "vib", "meib"], quiet=True)
    assert cli.main(["report", str(tmp_path / "moons"), str(toy)]) == 0
    page = (tmp_path / "comparison/report.html").read_text()
    assert all(name in page for name in ("half_moons", "toy_manifold", "MEIB", "SNGP"))
    assert (tmp_path / "comparison/figures/comparison.png").is_file()
    assert cli.main(["report", str(tmp_path / "moons"), str(toy), f"--output={toy}"]) == 2


@pytest.mark.smoke
def test_a_study_runs_under_a_kernels_flags_and_names_stay_text(config, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["kernel", "-f", "k.json"])
    importlib.reload(importlib.import_module("experiments.run"))
    importlib.reload(importlib.import_module("experiments.toy_manifold"))
    name = r"=<b>$\nope$</b>"
    config.update(
        methods=(name,), method={name: {"name": "deterministic"}}, tasks={"clean": {}, "maps": {}}
    )
    result = uqjax.run(config, tmp_path)
    assert not result.failures
    assert set(result.results.method) == {name}
    assert f",'{name}," in (tmp_path / "results.csv").read_text()
    assert "<b>" not in (tmp_path / "report.html").read_text()


def test_a_failed_method_exits_1(tmp_path, capsys, no_figures):
    diverge = ["--config.training.optimizer=sgd", "--config.training.learning_rate=1e30"]
    assert (
        cli.main(
            [
                "run",
                "half_moons:smoke",
                f"--workdir={tmp_path}",
                "--methods=deterministic",
                *diverge,
            ]
        )
        == 1
    )
    assert "diverged" in capsys.readouterr().out


def test_a_long_study_first_estimates_its_time(config, tmp_path, capsys, no_figures):
    config.estimate_time = True
    uqjax.run(config, tmp_path, "deterministic")
    assert re.search(
        r"will take about \d.*Estimated training time.*trained in", capsys.readouterr().out, re.S
    )


def test_the_estimate_does_not_take_the_start_of_a_round_for_training(config, monkeypatch):
    config.training.batch_size = 2
    settings = check_top_level(as_dict(config))
    (job,) = plan.plan(settings, ["deterministic"], [])
    size = len(job.data.dataset.train.y)
    monkeypatch.setattr(forecast, "_round_seconds", lambda _, data: 0.1 + 2 * len(data.y) / size)
    expected = 2.1 * job.method.num_rounds * 3
    assert forecast._training_seconds(job, 3) == pytest.approx(expected, rel=0.1)


def test_mnist_smoke_on_the_real_files(data_dir, tmp_path):
    result = uqjax.run("mnist:smoke", tmp_path, quiet=True)
    assert not result.failures
    attacked = result.results.query("condition == 'proxy_pgd' and metric == 'l2'")
    assert set(attacked.method) == SIX | {"deterministic", "bnn_vi", "bnn_sghmc"}
    assert {"fashion_mnist", "rotation", "noise", "pgd"} <= set(result.results.condition)
    assert "Table 2" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "figures/gallery_proxy_pgd.png").is_file()
