"""Whole studies and comparisons on storage that fails, and in a bucket."""

import functools
import os
import threading

import numpy as np
import pandas as pd
import pytest

import uqjax
from uqjax import cli, study
from uqjax.report import build as report
from uqjax.store.paths import locate
from uqjax.study import plan
from uqjax.training import threads

pytestmark = pytest.mark.slow

CONFIG = {
    "num_seeds": 1,
    "checkpoint_seconds": 0,
    "dataset": {"name": "half_moons", "num_train": 64, "num_validation": 32, "num_test": 32},
    "backbone": {"name": "mlp", "features": (8,)},
    "training": {"learning_rate": 0.05, "epochs": 3},
    "methods": ("deterministic", "again"),
    "method": {"again": {"name": "deterministic"}},
    "tasks": {"clean": {}},
}
FAULT_SEEDS = int(os.environ.get("UQJAX_FAULT_SEEDS", 3))


@pytest.fixture(scope="module", autouse=True)
def quick():
    """Leaves out the report's sections, and compiles each method once for all these runs."""
    built, build = {}, plan.build_method

    def once(*args):
        return built.setdefault(repr(args), build(*args))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(report, "_SECTIONS", dict.fromkeys(report._SECTIONS, ()))
        patch.setattr(plan, "build_method", once)
        yield


def run(workdir, **settings):
    result = uqjax.run(study.new_config(**CONFIG | settings), workdir, quiet=True)
    assert not result.failures
    return (result.workdir / "results.csv").read_bytes()


@pytest.fixture(scope="module")
def unbroken(quick, tmp_path_factory):
    return run(tmp_path_factory.mktemp("unbroken"))


@pytest.mark.parametrize("seed", range(FAULT_SEEDS))
def test_faults_in_5_percent_of_operations_change_nothing(unbroken, storage, rounds, seed):
    storage.at_random(0.05, seed)
    run(storage.root, tasks={"cost": {"num_examples": 8}})
    assert run(storage.root) == unbroken  # Another task, so the finished models are read.
    assert sorted(rounds) == [0, 0, 1, 1, 2, 2]
    assert storage.count > 10


def test_an_outage_stops_the_run_and_costs_no_model(unbroken, drive, rounds):
    run(drive.root, tasks={"selective": {}})
    drive.fails = lambda call, path: "/model/" in path
    with pytest.raises(OSError, match=r"Input/output error\. Finished results are kept"):
        run(drive.root)
    del drive.fails
    assert run(drive.root) == unbroken
    assert len(rounds) == 6


def test_a_run_in_a_bucket_is_killed_and_goes_on_with_an_empty_disk(
    unbroken, bucket, rounds, monkeypatch
):
    def killed(call, path):
        if len(rounds) == 5 and (path.endswith("round-2/_METADATA") or dead) and call == "write":
            dead.append(call)
        if dead and call != "read":  # Nothing is tidied up, and the lock stays.
            raise SystemExit if threading.current_thread() is threading.main_thread() else OSError

    monkeypatch.setattr(threads, "usable_cores", lambda: 1)
    dead, bucket.fails = [], killed
    with pytest.raises(SystemExit):
        run(bucket.root)
    del bucket.fails
    assert (locate(bucket.root) / ".lock").read_bytes()
    assert run(bucket.root) == unbroken
    assert rounds == [0, 1, 2, 0, 1, 1, 2]
    del bucket.objects["bucket/runs [1]/report.html"]
    assert cli.main(["report", bucket.root]) == 0
    assert b"<html" in bucket.objects["bucket/runs [1]/report.html"]
    assert not os.listdir()  # noqa: PTH208


def test_a_comparison_is_stored_and_loaded_under_any_name(storage, rounds, tmp_path):
    x, y = uqjax.data.half_moons(num_train=200).train
    options = {"methods": "deterministic", "num_seeds": 1, "trials": 1, "epochs": 2, "quiet": True}
    compare = functools.partial(uqjax.compare, x, y, workdir=storage.root, **options)
    result, trained = compare(), len(rounds)
    pd.testing.assert_frame_equal(compare().results, result.results)
    assert len(rounds) == trained
    np.save(tmp_path / "new.npy", x[:5])
    command = ["predict", str(storage.root), str(tmp_path / "new.npy"), "--method=deterministic"]
    assert cli.main([*command, f"--output={tmp_path / 'out.csv'}"]) == 0
    expected = uqjax.load(result.workdir, "deterministic").predict(x[:5])
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "out.csv").confidence, expected.confidence, 1e-3
    )


@pytest.mark.parametrize("refused", ["list", "write"])
def test_missing_credentials_exit_2_before_training(bucket, rounds, capsys, refused):
    def refuse(call, path):
        if call == refused:
            raise Exception("Anonymous caller does not have access, 401")

    bucket.fails = refuse
    assert cli.main(["run", "half_moons:smoke", "--workdir", bucket.root]) == 2
    assert "401. Check that the bucket exists" in capsys.readouterr().err
    assert not rounds


def test_a_hundred_seeds(tmp_path, rounds):
    settings = {"num_seeds": 100, "checkpoint_seconds": 120, "methods": ("deterministic",)}
    run(tmp_path, **settings, tasks={})
    trained = len(rounds)
    (tmp_path / "logits/deterministic/seed99/.fingerprint").unlink()
    run(tmp_path, **settings, tasks={})
    assert len(rounds) == trained
    assert len(list(tmp_path.glob("logits/deterministic/seed*/test.npz"))) == 100
