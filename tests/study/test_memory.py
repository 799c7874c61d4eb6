"""The compiler's memory estimates for the `paper` presets, chunked as for a 16 GB accelerator."""

import jax
import numpy as np
import pytest

import uqjax
from uqjax.study.config import as_dict
from uqjax.study.method_specs import specify
from uqjax.study.plan import build_method
from uqjax.training import driver, inference, placement
from uqjax.types import Split

DATA = {
    "toy_manifold": ((1024, 2), 2),
    "half_moons": ((1024, 2), 2),
    "mnist": ((60000, 28, 28, 1), 10),
    "qmnist": ((60000, 28, 28, 1), 10),
}
# The two planar studies share their networks, of which the ensemble is the largest.
CASES = [
    (study, method)
    for study, (shape, _) in DATA.items()
    for method in uqjax.load_config(f"{study}:paper").methods
    if method == "deep_ensemble" or len(shape) > 2
]


def gigabytes(program, *arguments):
    compiled = program.lower(*arguments).compile({"xla_backend_optimization_level": 0})
    sizes = compiled.memory_analysis()
    return (
        sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    ) / 1e9


@pytest.mark.parametrize(("study", "name"), CASES)
@pytest.mark.slow
def test_a_paper_preset_fits_16_gb(study, name, monkeypatch):
    monkeypatch.setenv("UQJAX_MEMORY_GB", "16")
    monkeypatch.setattr("uqjax.nets.conv._WINOGRAD_PRODUCTS", np.inf)  # No accelerator runs it.
    monkeypatch.setattr(placement, "on_cpu", lambda: False)
    config, (shape, num_classes) = as_dict(uqjax.load_config(f"{study}:paper")), DATA[study]
    method = build_method(next(iter(specify(config, name).values())), num_classes, (0.0, 1.0))
    data = Split(np.broadcast_to(np.float32(0), shape), np.zeros(shape[0], np.int32))
    keys = jax.random.split(jax.random.key(0), config["num_seeds"])
    state, models = driver.abstract_state(method, keys, data)
    model = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), models)
    chunk = data.x[: inference.chunk_size(method, model, data.x)]
    sizes = {
        "round": gigabytes(driver._advance, method, state, keys, data, np.int32(0)),
        "finalize": gigabytes(driver._finalize, method, state, keys, data),
        "predict": gigabytes(inference._predict, method, model, keys[0], chunk),
    }
    print(study, name, sizes)
    assert 0 < max(sizes.values()) < 16, sizes
