"""A job's models: loaded if stored, and otherwise trained."""

import functools
import json
import time
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from uqjax.errors import UsageError
from uqjax.methods.temperature import tempered
from uqjax.store import checkpoints
from uqjax.store.fingerprint import file_name, key_for
from uqjax.store.format import losses_path, read_arrays
from uqjax.store.paths import AnyPath
from uqjax.store.workdir import write, write_arrays
from uqjax.study.display import Display
from uqjax.study.jobs import TrainingJob
from uqjax.study.plan import build_method
from uqjax.study.training import Group, Trained
from uqjax.training import folds, placement
from uqjax.training.driver import abstract_state, fit
from uqjax.types import AnyMethod, Baseline, Key, Method, PyTree, Split, Units

_SOLVED = "model.npz"


def checkpoint_folder(job: TrainingJob) -> str:
    """Where a job's checkpoints lie in the work directory."""
    return f"checkpoints/{file_name(job.name)}-{job.fingerprint}"


def training_keys(name: str, seeds: Sequence[int]) -> Key:
    return jnp.stack([key_for(seed, name, "train") for seed in seeds])


def loss_names(job: TrainingJob, seeds: Sequence[int]) -> list[str]:
    return [f"loss/{job.folder}/seed{seed}" for seed in seeds]


def obtain(
    job: TrainingJob, seeds: Sequence[int], workdir: AnyPath, interval: float, display: Display
) -> dict[int, Trained]:
    """The model of each seed. The missing ones train together, saved every `interval` seconds."""
    folder = workdir / checkpoint_folder(job)
    if isinstance(method := job.method, Baseline):
        return dict.fromkeys(seeds, _solved(job, folder / _SOLVED, display))

    def group(seeds: Sequence[int], start: PyTree = None) -> Group:
        path, keys = checkpoints.group_folder(folder, seeds), training_keys(job.name, seeds)
        if job.data.folds:
            start = folds.starts(method, [*map(job.data.of_seed, seeds)])
        return Group(
            job.title, path, method, keys, job.data.dataset.train, start, loss_names(job, seeds)
        )

    found: dict[int, Trained] = {}
    for together in checkpoints.finished_groups(folder):
        if set(together) & set(seeds) and (stored := group(together).stored(display)):
            found |= _unstack(together, stored)
    if missing := [seed for seed in seeds if seed not in found]:
        start = None
        if job.parent is not None:
            parents = obtain(job.parent, missing, workdir, interval, display)
            start = [parents[seed].model for seed in missing]
        new = group(missing, start)
        many = bool(job.data.folds)
        train = functools.partial(fit, method, new.keys, new.data, start=new.start, many=many)
        trained = new.train(lambda at, watch: train(resume=at, on_round=watch), interval, display)
        found |= _unstack(missing, trained)
    for seed in seeds:
        path = workdir / losses_path(checkpoint_folder(job), seed)
        if len(losses := found[seed].losses) == method.num_rounds:  # Older snapshots had none.
            write(path, json.dumps([each[0] for each in losses]).encode())
    return found


def load_model(folder: AnyPath, record: dict[str, Any], seed: int) -> tuple[AnyMethod, PyTree, Key]:
    """A job's method, one seed's model and the key of its stored predictions, without the data.

    Args:
        folder: The work directory.
        record: The job's entry in `run.json`.
        seed: One of the job's seeds.
    """
    method, key = stored_method(record), key_for(seed, record["method"], "predict")
    if isinstance(method, Method):
        model = _checkpointed(method, folder / record["checkpoints"], record, seed)
    else:
        model = read_arrays(folder / record["checkpoints"] / _SOLVED)
    if model is None:
        raise UsageError(
            f"{folder} holds no model of {record['method']} for seed {seed}. Run its study again."
        )
    if record["settings"]["temperature"]:
        temperature = (folder / record["logits"] / f"seed{seed}/temperature").read_text()
        method, model = tempered(method), (model, np.float32(temperature))
    return method, model, key


def stored_method(record: dict[str, Any]) -> AnyMethod:
    """The method of a job's entry in `run.json`, before any temperature."""
    shape, spec = record["train_data"], _with_tuples(record["settings"])
    method = build_method(spec, record["num_classes"], _with_tuples(shape["bounds"]))
    return method.with_host(units=Units(*shape["units"])) if method.host.units else method


def _checkpointed(method: Method, folder: AnyPath, record: dict[str, Any], seed: int) -> PyTree:
    shape = record["train_data"]
    x = np.broadcast_to(np.zeros((), shape["dtype"]), shape["shape"])
    data = Split(x, np.arange(len(x), dtype=np.int32) % (record["num_classes"] or 1))
    for seeds, path in checkpoints.finished_groups(folder).items():
        if seed in seeds:
            _, shapes = abstract_state(method, training_keys(record["method"], seeds), data)
            return placement.member(checkpoints.load(path, shapes)[0], seeds.index(seed))
    return None


def _solved(job: TrainingJob, path: AnyPath, display: Display) -> Trained:
    """A baseline's one model, which serves every seed."""
    assert isinstance(job.method, Baseline)
    began, model = time.monotonic(), read_arrays(path)
    if model is None:
        display.activity(f"{job.title}: fitting")
        splits = job.data.dataset.train, job.data.dataset.validation
        model = job.method.solve(*(Split(x, job.method.host.units.warp(y)) for x, y in splits))
        write_arrays(path, model)
    return Trained(model, time.monotonic() - began)


def _unstack(seeds: Sequence[int], stack: Trained) -> dict[int, Trained]:
    share = stack.seconds / len(seeds)
    return {
        seed: Trained(
            placement.member(stack.model, i), share, [each[i : i + 1] for each in stack.losses]
        )
        for i, seed in enumerate(seeds)
    }


def _with_tuples(stored: Any) -> Any:
    """Settings as they were before JSON made lists of their tuples."""
    if isinstance(stored, dict):
        return {key: _with_tuples(value) for key, value in stored.items()}
    return tuple(map(_with_tuples, stored)) if isinstance(stored, list) else stored
