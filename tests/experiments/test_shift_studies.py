"""`mnist_shift` and `cifar10` from the command to the report, and `cifar10:paper` on paper."""

import jax
import numpy as np
import pandas as pd
import pytest

from uqjax import cli, study
from uqjax.nets.resnet import crop_and_flip
from uqjax.study import method_specs, plan, runner
from uqjax.study.jobs import Data
from uqjax.types import Dataset, Split

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)


def run(name, folder, *flags):
    assert cli.main(["run", name, f"--workdir={folder}", *flags]) == 0
    return pd.read_csv(folder / "results.csv"), (folder / "report.html").read_text()


def test_mnist_shift_scores_the_promises_at_each_severity(data_dir, tmp_path):
    results, page = run("mnist_shift:smoke", tmp_path, "--methods=temperature")
    rows = results[results.task == "shift"]
    assert {"accuracy", "brier", "ece", "coverage", "answered", "auroc"} <= set(rows.metric)
    assert set(rows.strength[rows.condition == "rotation"]) == {0, 30, 90}
    assert "Where coverage breaks" in page
    assert "Ovadia et al. (2019)" in page
    assert (tmp_path / "figures/shift.png").is_file()
    assert "Its ECE under rotation: 0." in (tmp_path / "claims.csv").read_text()


def test_the_cifar_resnet_learns_at_smoke_size(data_dir, tmp_path):
    if not (data_dir / "cifar").is_dir():
        pytest.skip("needs CIFAR in UQJAX_DATA_DIR")
    results, page = run("cifar10:smoke", tmp_path)
    assert results.query("task == 'clean' and metric == 'accuracy'").value.item() > 0.2
    assert {"near", "far"} == {c.split("/")[0] for c in results.condition[results.task == "ood"]}
    assert all(words in page for words in ("FPR95 on each group", "Beside OpenOOD", "0.9064"))


def test_the_paper_preset_lowers_for_a_tpu():
    config = runner.settings_of(study.load_config("cifar10:paper"))
    method = plan.build_method(method_specs.specify(config, "deterministic")[""], 10, (0.0, 1.0))
    shape = jax.ShapeDtypeStruct
    train = Split(shape((49_000, 32, 32, 3), np.float32), shape((49_000,), np.int32))
    state = jax.eval_shape(method.init, KEY, train, None)
    # The published count for this network.
    assert sum(w.size for w in jax.tree.leaves(state.variables["params"])) == 11_173_962
    exported = jax.export.export(jax.jit(method.advance), platforms=["tpu"])(state, KEY, train, 0)
    assert "stablehlo.convolution" in exported.mlir_module()


def test_augmentation_crops_a_padded_image_and_mirrors_half():
    image = np.random.default_rng(0).random((5, 6, 3), np.float32)
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)))
    crops = [padded[i : i + 5, j : j + 6] for i in range(3) for j in range(3)]
    crops += [crop[:, ::-1] for crop in crops]
    found = jax.jit(crop_and_flip, static_argnums=2)(KEY, np.tile(image, (300, 1, 1, 1)), 1)
    matches = np.isclose(np.asarray(found)[:, None], np.array(crops)[None]).all((2, 3, 4))
    assert (matches.sum(1) == 1).all()
    assert matches.any(0).all()


def test_shifts_are_scored_unasked_and_retrain_nothing():
    x, y = np.zeros((8, 4, 4, 1), np.float32), np.arange(8) % 2
    given = Data.of({"name": "own", "given": True}, Dataset("own", *[Split(x, y)] * 3, 2))

    def job(**settings):
        config = runner.settings_of(study.new_config(dataset=given.block, **settings))
        return plan.plan(config, ["deterministic"], [given])[0]

    shifts = {"corruptions": (), "translations": (1,)}
    plain, shifted = job(), job(shifts=shifts)
    assert plain.fingerprint == shifted.fingerprint
    assert set(shifted.spec["tasks"]) - set(plain.spec["tasks"]) == {"shift"}
    assert "shift" not in job(shifts=shifts, tasks={"shift": None}).spec["tasks"]
    with pytest.raises(ValueError, match="as the task corruption shifts it"):
        job(shifts=shifts | {"rotations": (9,)}, tasks={"corruption": {}})
