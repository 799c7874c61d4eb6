import functools
import gc
import importlib.metadata
import os
import pathlib
import shutil
import signal
import tempfile

import jax
import numpy as np
import pandas as pd
import pytest

jax.config.update("jax_numpy_rank_promotion", "raise")
gc.set_threshold(100_000)  # Tracing makes many objects, and few of them are garbage.


def pytest_addoption(parser):
    parser.addoption("--require-peers", action="store_true", help="fail where a peer is missing")


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    for item in items:
        if "peer" in item.fixturenames:
            item.add_marker("peer")
    # Files with slow tests start first, so that no worker is left alone with one at the end.
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)
    gc.freeze()


def pytest_configure(config):
    """Gives the workers, and the commands that tests start, one fresh compilation cache."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="uqjax-tests-")
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.fixture(scope="module", autouse=True)
def few_programs():
    """Each compiled program maps memory, and a process dies at Linux's 65,530 mappings."""
    maps = pathlib.Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data sets; tests that ask for it skip where there is none."""
    if not os.environ.get("UQJAX_DATA_DIR"):
        pytest.skip("needs real data or pretrained weights: set UQJAX_DATA_DIR")
    return pathlib.Path(os.environ["UQJAX_DATA_DIR"])


@pytest.fixture(scope="session")
def peer(pytestconfig):
    """Imports a library to compare with. Without it a test skips, unless `--require-peers`."""
    required = pytestconfig.getoption("--require-peers")
    load = importlib.import_module if required else pytest.importorskip

    def peer(name):
        if name.partition(".")[0] in ("timm", "torchmetrics"):
            allow_torchvision(load("torch"))
        return load(name)

    return peer


@functools.cache
def allow_torchvision(torch):
    """Some peers import torchvision, whose operators for a GPU do not load beside a CPU's PyTorch.

    No test uses them, and declaring these two is enough for the import to succeed.
    """
    found = importlib.metadata.distributions(name="torchvision")
    if torch.__version__.endswith("+cpu") and not any(d.version.endswith("+cpu") for d in found):
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")


@pytest.fixture(scope="session")
def plants():
    """Three species, told apart by two measurements, with gaps and a column of text."""
    rng = np.random.default_rng(0)
    y = np.arange(240) % 3
    length = 10 + 4 * np.cos(2.1 * y) + rng.normal(size=240)
    width = 500 + 400 * np.sin(2.1 * y) + 100 * rng.normal(size=240)
    return pd.DataFrame(
        {
            "länge": length.round(2),
            "width": width.round(1),
            "area": (length * width / 100).round(2),
            "age": np.where(rng.random(240) < 0.1, np.nan, rng.integers(1, 9, 240)),
            "soil": rng.choice(["clay", "tourbe à eau"], 240),
            "species": np.array(["=cmd()", "<b>$x^$</b>", "rosé"])[y],
        }
    )


@pytest.fixture(scope="session")
def visits():
    """Six visits of each of 60 patients, one patient after another. A fifth of them are ill."""
    rng, patient = np.random.default_rng(0), np.arange(360) // 6
    dose = rng.normal(size=360) + 0.5 * rng.normal(size=60)[patient]
    return pd.DataFrame(
        {
            "patient": [f"P{each}" for each in patient],
            "day": pd.date_range("2020-01-01", periods=360).strftime("%Y-%m-%d"),
            "dose": dose.round(2),
            "pulse": rng.normal(70, 9, 360).round(1),
            "label": np.where(2.5 * dose + rng.logistic(size=360) > 2.6, "ill", "well"),
        }
    )


@pytest.fixture
def no_report(monkeypatch):
    """Drawing is most of a small run's time."""
    monkeypatch.setattr("uqjax.report.build.write", lambda *args: None)


@pytest.fixture
def rounds(monkeypatch):
    """The index of every round that is trained."""
    from uqjax.training import driver

    seen, advance = [], driver._round

    def counted(*args):
        seen.append(args[-1])
        return advance(*args)

    monkeypatch.setattr(driver, "_round", counted)
    return seen


@pytest.fixture
def ctrl_c():
    """Where tests run in the background, Ctrl-C is ignored, and a child would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="session")
def repository():
    """The root of the checkout."""
    return pathlib.Path(__file__).resolve().parent.parent


@pytest.fixture
def made_up(tmp_path):
    """Makes a stored run of `{method: [(split, row, statistic, arrays [seeds, N], chance)]}`.

    `arrays` are each method's arrays of the task `cost`, and `attacks` its blocks of the config.
    """
    from tests.made_up import stored_job, stored_run
    from uqjax.stats import Outcomes
    from uqjax.store import pieces

    def job(method, measures, arrays, attacks):
        rows, results = [], {}
        for seed in range(len(measures[0][3][0])):
            measured = []
            for split, row, statistic, each, chance in measures:
                groups = [None] * (1 + (statistic == "auroc"))
                found = Outcomes(statistic, [array[seed] for array in each], groups, chance)
                measured.append((split, row.of(row.metric, found.value(), found)))
            tested = [row for split, row in measured if split == "test"]
            rows += [(seed, r.task, r.condition, r.strength, r.score, *r[1:3]) for r in tested]
            results[str(seed)] = {"cost": f"{method}{seed}.npz"}
            pieces.write(tmp_path / f"{method}{seed}.npz", pieces.Piece(tested, arrays, measured))
        return stored_job(method, rows, {"attacks": attacks}, folder=tmp_path, results=results)

    def run(methods, arrays=None, attacks=None, kind="study"):
        arrays, attacks = arrays or {}, attacks or {}
        jobs = [job(m, each, arrays.get(m, {}), attacks.get(m, {})) for m, each in methods.items()]
        return stored_run(jobs, kind=kind)

    return run
