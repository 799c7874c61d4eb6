"""The precision that products ask for. A CPU ignores it, so programs are lowered for a TPU."""

import dataclasses
import functools
import re

import jax
import numpy as np
import pytest

import uqjax
from tests.made_up import stored_job
from uqjax import methods, nets
from uqjax.report import precision
from uqjax.store.stored import StoredRun
from uqjax.training import inference
from uqjax.types import Split

KEY = jax.random.key(0)
IMAGES = Split(np.zeros((8, 8, 8, 1), np.float32), np.arange(8, dtype=np.int32) % 2)


@pytest.fixture(autouse=True)
def tpu_layers(monkeypatch):
    """Layers have other kernels for a CPU."""
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")


def asked(fn, *args):
    """The precisions of all the products and convolutions in `fn`."""
    text = jax.jit(fn).trace(*args).lower(lowering_platforms=("tpu",)).as_text()
    lines = re.findall(r".*stablehlo\.(?:dot_general|convolution).*", text)
    return {(re.findall("HIGHEST|HIGH", line) or ["DEFAULT"])[0] for line in lines}


def build(name="deterministic", **recipe):
    method = getattr(methods, name)(nets.CNN((2,)), 2, uqjax.Recipe(batch_size=4, **recipe))
    return method, jax.eval_shape(method.init, KEY, IMAGES, None)


@pytest.mark.parametrize(
    ("name", "recipe", "expected"),
    [
        ("deterministic", {}, "DEFAULT"),
        ("deterministic", {"adversarial_eps": 0.1}, "DEFAULT"),
        ("deterministic", {"adversarial_eps": 0.1, "precision": "tensorfloat32"}, "HIGH"),
        ("deep_ensemble", {"precision": "float32"}, "HIGHEST"),
        ("bnn_sghmc", {"precision": "highest"}, "HIGHEST"),
    ],
)
def test_one_setting_gives_the_precision_of_training(name, recipe, expected):
    method, state = build(name, **recipe)
    assert asked(method.advance, state, KEY, IMAGES, 0) == {expected}


def test_predictions_and_attacks_are_in_full_whatever_the_training():
    method, state = build(precision="bfloat16")
    model = jax.eval_shape(method.finalize, state, KEY, IMAGES)
    assert asked(functools.partial(inference._predict, method), model, KEY, IMAGES.x) == {"HIGHEST"}
    attack = uqjax.attacks.pgd(0.1, steps=1)
    assert asked(lambda model: attack(KEY, method.logits_fn(model), *IMAGES), model) == {"HIGHEST"}


def test_an_unknown_precision_is_refused():
    with pytest.raises(uqjax.UsageError, match="Did you mean 'bfloat16'"):
        uqjax.Recipe(precision="bfloat")


def test_the_report_gives_each_methods_precision(tmp_path):
    tpu = {"devices": ["TPU v5 lite"], "precision": "default"}
    machines = {"duq": tpu, "swag": tpu, "sngp": {"devices": ["cpu"]}, "laplace": {}}

    def job(name):
        return stored_job(
            name, [], {"training": {"precision": "highest"} if name == "swag" else {}}
        )

    run = StoredRun(tmp_path, {}, tpu | {"timings": machines}, None, list(map(job, machines)))
    fast, full, cpu, released = precision.sentences(run)
    assert "DUQ: in training the fastest (bfloat16 on a TPU" in fast
    assert "SWAG: in training full float32; in attacks and predictions full float32" in full
    assert "SNGP: full, as always on a CPU" in cpu
    assert "default throughout" in released
    [alone] = precision.sentences(dataclasses.replace(run, jobs=run.jobs[:1]))
    assert alone.startswith("Precision of float32 products: in training the fastest")
