"""The compiler's memory estimates for the `paper` presets' attacks on a 16 GB accelerator."""

import functools

import jax
import numpy as np
import pytest

import uqjax
from uqjax import attacks
from uqjax.registry import lookup
from uqjax.study.blocks import arguments
from uqjax.study.config import as_dict
from uqjax.study.method_specs import specify
from uqjax.study.plan import build_method
from uqjax.tasks.attack import within_memory
from uqjax.training import driver, placement
from uqjax.types import Split

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
DATA = Split(np.broadcast_to(np.float32(0), (10_000, 28, 28, 1)), np.zeros(10_000, np.int32))


@pytest.fixture(autouse=True)
def accelerator(monkeypatch):
    monkeypatch.setenv("UQJAX_MEMORY_GB", "16")
    monkeypatch.setattr(placement, "on_cpu", lambda: False)


@functools.cache
def abstract(study, name):
    """A method of a `paper` preset, the shapes of its model, and the settings of its attacks."""
    spec = specify(as_dict(uqjax.load_config(f"{study}:paper")), name)[""]
    method = build_method(spec, 10, (0.0, 1.0))
    _, models = driver.abstract_state(method, KEY[None], DATA)
    model = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), models)
    return method, model, spec["attacks"]


# The most members, the most samples, and the most EOT draws.
@pytest.mark.parametrize(
    ("study", "name", "label"),
    [
        ("mnist", "deep_ensemble", "pgd"),
        ("mnist", "mc_dropout", "pgd"),
        ("qmnist", "meib", "autoattack"),
    ],
)
def test_the_attacks_of_a_paper_preset_fit_16_gb(study, name, label):
    method, model, blocks = abstract(study, name)
    factory = lookup("attack", label)
    attack = factory(0.3, **arguments(blocks[label], factory))
    attack = within_memory(attack, method, model, DATA.x)
    x, y = (part[: attack.batch_size] for part in DATA)
    lowered = jax.jit(attack).lower(KEY, method.logits_fn(model), x, y)
    sizes = lowered.compile({"xla_backend_optimization_level": 0}).memory_analysis()
    needed = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    print(study, name, label, attack.batch_size, needed / 1e9)
    assert x.nbytes < needed < 16e9


def test_chunks_shrink_with_the_draws_that_an_attack_really_makes():
    method, model, _ = abstract("mnist", "mc_dropout")

    def size(attack):
        return within_memory(attack, method, model, DATA.x).batch_size

    assert size(attacks.autoattack(0.1)) == size(attacks.pgd(0.1)) < 256
    assert size(attacks.autoattack(0.1, "rand")) == size(attacks.pgd(0.1, eot=20))
    assert size(attacks.pgd(0.1, eot=20)) < size(attacks.pgd(0.1))
    assert size(attacks.pgd(0.1, batch_size=2)) == 2
