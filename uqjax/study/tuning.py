"""Choosing the settings in a method's `tune` block by validation NLL: a sweep that resumes."""

import contextlib
import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from uqjax.errors import UsageError
from uqjax.sources import used_by
from uqjax.store import checkpoints, workdir
from uqjax.store.fingerprint import file_name, fingerprint, key_for
from uqjax.store.paths import AnyPath
from uqjax.study import sweeps
from uqjax.study.blocks import Block, assign
from uqjax.study.display import Display, duration
from uqjax.study.jobs import TrainingJob
from uqjax.study.method_specs import specify
from uqjax.study.plan import TRAINED_BLOCKS
from uqjax.study.training import Group
from uqjax.study.trials import Values, asked, by_path
from uqjax.training import placement, predict
from uqjax.training.driver import is_finite
from uqjax.training.folds import validation_nll
from uqjax.types import AnyMethod, Key, Method, PyTree


def trials(config: Block, job: TrainingJob) -> list[Values]:
    """The settings to try before a job trains. Folds choose their own as they train."""
    name, found = job.name, asked(config, job.name)
    if job.parent and (found or asked(config, job.parent.name)):
        raise UsageError(f"{name} starts from {job.parent.name}, so neither can be tuned.")
    if not found:
        return []
    specify(with_chosen(config, {name: {"chosen": found[0]}}), name)  # Checks the keys.
    specs, paths = specify(config, name).values(), [p.split(".", 1) for p in by_path(found[0])]
    tuned = {fingerprint([spec[block].get(key) for block, key in paths]) for spec in specs}
    # Each fold tunes for itself, so there the other settings may be swept.
    if len(tuned if job.data.folds else specs) > 1:
        raise UsageError(f"config.method.{name} is both swept and tuned. Choose one of the two.")
    return [] if job.data.folds else found


def with_chosen(config: Block, tuned: Mapping[str, Mapping[str, Any]]) -> Block:
    """The config with each tuned method's chosen values in its block."""
    blocks = {name: assign(config["method"][name], each["chosen"]) for name, each in tuned.items()}
    return config | {"method": config["method"] | blocks}


def record_path(
    job: TrainingJob, tried: Sequence[Values], folder: AnyPath, sources: list[str]
) -> AnyPath:
    """The file of a finished tuning."""
    data, spec = job.data.dataset, {block: job.spec[block] for block in TRAINED_BLOCKS}
    logged = ["log"] * getattr(data, "log_targets", False)
    seen = fingerprint(data.train, data.validation, data.num_classes, job.data.bounds, *logged)
    code = "".join(used_by(spec[block]["name"], sources) for block in ("method", "backbone"))
    return folder / "tuning" / f"{file_name(job.name)}-{fingerprint(seen, spec, tried, code)}.json"


def stored(path: AnyPath) -> dict[str, Any] | None:
    """What `tune` left at `path`, unless it is missing or damaged."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        return json.loads(path.read_bytes())
    return None


def tune(
    job: TrainingJob,
    tried: list[Values],
    path: AnyPath,
    interval: float,
    display: Display,
    programs: dict[str, Method],
) -> dict[str, Any]:
    """Stores and returns the trials, their validation NLL and the best. One trial is not run."""
    losses, began = [math.inf], time.monotonic()
    folder = path.parent.parent / "checkpoints" / f"tuning-{path.stem}"
    if len(tried) > 1:
        train_key, predict_key = jax.random.split(key_for(0, job.name, "tune"))
        models = _models(job, tried, train_key, folder, interval, display, programs)
        losses = [_loss(job, method, model, predict_key) for method, model in models]
        display.note(f"{job.name}: tuned in {duration(time.monotonic() - began)}")
    nll = [loss if math.isfinite(loss) else None for loss in losses]
    outcome = {"trials": tried, "nll": nll, "chosen": tried[int(np.argmin(losses))]}
    workdir.write_json(path, outcome)
    if folder.exists():
        checkpoints.discard(folder)
    return outcome


def _models(
    job: TrainingJob,
    tried: list[Values],
    key: Key,
    folder: AnyPath,
    interval: float,
    display: Display,
    programs: dict[str, Method],
) -> Iterator[tuple[AnyMethod, PyTree]]:
    """Each trial's method and model. Where the values can be traced, all share their programs."""
    values = [by_path(each) for each in tried]
    group = sweeps.swept_group(job, values, jnp.stack([key] * len(values)), folder, programs)
    if group is None:
        for index, chosen in enumerate(values):
            method, train = sweeps.build(job, **chosen), job.data.dataset.train
            alone = Group(job.title, folder / str(index), method, key[None], train)
            yield method, placement.member(sweeps.obtain(alone, interval, display).model, 0)
        return

    def decide(trial: tuple[Values, PyTree], key: Key, x: jax.Array) -> Any:
        return sweeps.build(job, **trial[0]).predict(trial[1], key, x)._replace(scores={})

    judge, stack = job.method._replace(predict=decide), sweeps.obtain(group, interval, display)
    for index, chosen in enumerate(values):
        yield judge, (jax.tree.map(np.float32, chosen), placement.member(stack.model, index))


def _loss(job: TrainingJob, method: AnyMethod, model: PyTree, key: Key) -> float:
    """The validation NLL, which is infinite if training diverged."""
    x, y = job.data.dataset.validation
    if not is_finite(model):
        return math.inf
    found = predict(method, model, key, x)
    broken = ~np.isfinite(found[:2]) if method.host.units else np.isnan(found.log_probs)
    return math.inf if broken.any() else float(validation_nll(found, y))
