"""What can be shown of TPUs and GPUs without one: the programs lower, and their arrays fit."""

import jax
import numpy as np
import pytest
from jax import export

from uqjax import embedding, nets
from uqjax.study import load_config
from uqjax.study.config import as_dict
from uqjax.study.method_specs import specify
from uqjax.study.plan import build_method
from uqjax.training import driver
from uqjax.types import Split

KEY = jax.random.key(0)
MARKET = (12_936 // 4, 256, 128, 3), 751
QUICK = {"xla_backend_optimization_level": 0}  # Buffers are assigned before this takes effect.


def images(shape):
    return Split(jax.ShapeDtypeStruct(shape, np.uint8), jax.ShapeDtypeStruct(shape[:1], np.int32))


@pytest.mark.parametrize("name", embedding.METHODS)
def test_a_round_and_an_embedding_lower_for_tpu_and_cuda(name):
    settings = {} if name.startswith("hedged") else {"distortion": 0.1, "frozen_epochs": 1}
    method = embedding.METHODS[name](nets.CNN((4,)), 5, embedding_size=3, **settings)
    data = images((64, 8, 8, 1))
    state = jax.eval_shape(method.init, KEY, data, None)

    def run(state, key, data):
        state, loss = method.advance(state, key, data, np.int32(0))
        model = method.finalize(state, key, data)
        found = method.predict(model, key, data.x / 255)
        return loss, found.mean, method.match(model, key, found, found), found.scores

    exported = export.export(jax.jit(run), platforms=["tpu", "cuda"])(state, KEY, data)
    assert exported.platforms == ("tpu", "cuda")
    assert [aval.shape for aval in exported.out_avals[:3]] == [(), (64, 3), (64,)]
    # A matrix product here would be rounded to bfloat16 on a TPU, and reorder the gallery.
    found = jax.eval_shape(method.embed, state.variables, np.zeros((2, 8, 8, 1), np.float32))
    assert "dot_general" not in str(
        jax.make_jaxpr(method.match)(state.variables, KEY, found, found)
    )


def round_bytes(study, name, shape, num_classes):
    """The arguments, results and temporaries of one compiled round of all the seeds."""
    config = as_dict(load_config(study))
    method = build_method(specify(config, name)[""], num_classes, None)
    keys, data = jax.random.split(KEY, config["num_seeds"]), images(shape)
    state = driver._init.eval_shape(method, keys, data, None)
    lowered = driver._advance.lower(method, state, keys, data, np.int32(0))
    memory = lowered.compile(QUICK).memory_analysis()
    return memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes


@pytest.mark.parametrize(
    ("study", "name", "shape", "num_classes"),
    [
        ("hedged_embedding:paper_3_digits", "vib", (99_400, 28, 84, 1), 700),
        ("reid:paper", "meib", *MARKET),
    ],
)
@pytest.mark.slow
def test_the_paper_presets_fit_16_gb(study, name, shape, num_classes, monkeypatch):
    monkeypatch.setattr("uqjax.nets.conv._WINOGRAD_PRODUCTS", np.inf)  # No accelerator runs it.
    needed = round_bytes(study, name, shape, num_classes)
    assert np.prod(shape) < needed < 14e9
