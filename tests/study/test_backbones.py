"""A user's backbone, named in a config."""

import jax
import numpy as np
import pytest

import uqjax
from uqjax.errors import UsageError
from uqjax.store.format import read_index
from uqjax.study.method_specs import check_top_level
from uqjax.study.models import load_model
from uqjax.study.plan import plan

SOURCE = """
import flax.linen as nn
import numpy as np
from flax import nnx


def from_file(*, path="kernel.npy"):
    layer = nnx.Linear(2, 3, rngs=nnx.Rngs(0))
    layer.kernel[...] = np.load(path)
    return layer


def general():
    return nn.DenseGeneral(3)


def plain():
    return nn.Dense(3)


def function():
    return nn.relu
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("backbones")
    (path / "own_backbones.py").write_text(SOURCE)
    return path


@pytest.fixture
def named(config, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)

    def with_backbone(name):
        changes = {"backbone": {"name": f"own_backbones:{name}"}, "num_seeds": 1}
        return check_top_level(config.to_dict() | changes)

    return with_backbone


@pytest.mark.usefixtures("no_figures")
def test_an_nnx_backbone_trains_from_its_weights_which_are_in_the_fingerprint(named, tmp_path):
    config = named("from_file")
    np.save("kernel.npy", np.full((2, 3), 5, np.float32))
    uqjax.run(config, tmp_path, "deterministic", quiet=True)
    (record,) = read_index(tmp_path)["jobs"]
    kernel = load_model(tmp_path, record, 0)[1]["params"]["backbone"]["kernel"]
    assert ((abs(kernel - 5) > 0) & (abs(kernel - 5) < 1)).all()

    def fingerprint():
        return plan(config, ["deterministic"])[0].fingerprint

    assert fingerprint() in record["checkpoints"]
    np.save("kernel.npy", np.full((2, 3), 6, np.float32))
    assert fingerprint() not in record["checkpoints"]


@pytest.mark.parametrize(
    ("method", "backbone", "outdated"),
    [("sngp", "general", True), ("sngp", "plain", False), ("duq", "general", False)],
)
def test_results_that_missed_layers_are_outdated(named, monkeypatch, method, backbone, outdated):
    (job,) = plan(named(backbone), [method])
    monkeypatch.setattr("uqjax.study.plan._has_own_layers", lambda *_: False)
    (released,) = plan(named(backbone), [method])
    assert (job.fingerprint != released.fingerprint) == outdated


def test_a_function_is_refused_before_training(named):
    with pytest.raises(UsageError, match="relu cannot be trained"):
        plan(named("function"), ["deterministic"])


def test_the_proxys_backbone_changes_its_attack_and_no_model(config):
    def planned(**proxy):
        changes = {"attacks": {"proxy_pgd": {}}, "proxy_backbone": proxy}
        return plan(check_top_level(config.to_dict() | changes), ["deterministic"])[0]

    usual, wide = planned(), planned(name="mlp", features=(5,))
    model = jax.eval_shape(wide.plain.init, jax.random.key(0), wide.data.dataset.train, None)
    assert model.variables["params"]["head"]["kernel"].shape == (5, 2)
    same = [a.fingerprint == b.fingerprint for a, b in zip(usual.steps, wide.steps, strict=True)]
    assert (usual.fingerprint, same) == (wide.fingerprint, [True, False])
    with pytest.raises(UsageError, match=r"proxy_backbone.*featurs"):
        planned(name="mlp", featurs=(5,))
