"""Variants that differ only in float settings train together, in one compiled program."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax

from uqjax.store import checkpoints
from uqjax.store.fingerprint import fingerprint
from uqjax.store.paths import AnyPath
from uqjax.store.workdir import synchronize
from uqjax.study.blocks import assign
from uqjax.study.display import Display
from uqjax.study.jobs import TrainingJob
from uqjax.study.models import checkpoint_folder, loss_names, training_keys
from uqjax.study.plan import TRAINED_BLOCKS, build_with
from uqjax.study.training import Group, Trained
from uqjax.training import sweep
from uqjax.training.driver import abstract_state, is_finite, run_rounds
from uqjax.types import Baseline, Key, Method

_MAX_STATE_BYTES = 2**29
_SWEPT_BLOCKS = ("method", "training")


def train_together(
    job: TrainingJob,
    jobs: Sequence[TrainingJob],
    seeds: Sequence[int],
    workdir: AnyPath,
    interval: float,
    display: Display,
    programs: dict[str, Method],
) -> None:
    """Stores the models of `job` and of its siblings among `jobs`, where they can share a program.

    What is left without a model, such as a variant that diverged, is then trained on its own.
    """
    alike = (other for other in jobs if other.parent is None and _form(other) == _form(job))
    siblings = {other.fingerprint: other for other in alike}
    if len(siblings) < 2 or job.parent or job.data.folds or isinstance(job.method, Baseline):
        return
    folder = workdir / "checkpoints" / f"sweep-{fingerprint(list(siblings), list(seeds))}"
    homes = [workdir / checkpoint_folder(sibling) for sibling in siblings.values()]
    if not folder.exists() and any(home.exists() for home in homes):
        return
    floats = [_floats(sibling) for sibling in siblings.values()]
    swept = [name for name in floats[0] if len({chosen[name] for chosen in floats}) > 1]
    values = [{name: chosen[name] for name in swept} for chosen in floats for _ in seeds]
    keys = training_keys(job.name, [*seeds] * len(siblings))
    if group := swept_group(job, values, keys, folder, programs):
        _deliver(group, [*siblings.values()], workdir, seeds, interval, display)


def train_as_tuned(
    job: TrainingJob,
    chosen: sweep.Settings,
    seeds: Sequence[int],
    workdir: AnyPath,
    interval: float,
    display: Display,
    programs: dict[str, Method],
) -> None:
    """Stores the missing models of a tuned job, from the program that its trials compiled."""
    home = workdir / checkpoint_folder(job)
    stored = {seed for together in checkpoints.finished_groups(home) for seed in together}
    missing = [seed for seed in seeds if seed not in stored]
    synchronize()  # All hosts have looked before the writer changes anything.
    if not missing or job.parent or checkpoints.group_folder(home, missing).exists():
        return
    folder = workdir / "checkpoints" / f"sweep-{fingerprint(job.fingerprint, missing)}"
    keys = training_keys(job.name, missing)
    if group := swept_group(job, [chosen] * len(missing), keys, folder, programs):
        _deliver(group, [job], workdir, missing, interval, display)


def build(job: TrainingJob, /, **values: Any) -> Method:
    """A job's method with other values, which may be traced, under paths such as `method.rate`."""
    method = build_with(job.spec, job.data.dataset.num_classes, job.data.bounds, **values)
    return method.with_host(units=job.method.host.units)


def swept_group(
    job: TrainingJob,
    values: Sequence[sweep.Settings],
    keys: Key,
    folder: AnyPath,
    programs: dict[str, Method],
) -> Group | None:
    """A model for each key and its values. None if that is too large, or they cannot be traced.

    `programs` keeps a study's swept methods, so that other values reuse what they have compiled.
    """
    fixed = assign(job.spec, dict.fromkeys(values[0]))
    form = fingerprint(job.data.train_fingerprint, [fixed[block] for block in TRAINED_BLOCKS])
    method = programs.setdefault(form, sweep.swept(functools.partial(build, job), values[0]))
    train = job.data.dataset.train
    start = sweep.starts(method, values)
    try:
        state, _ = abstract_state(method, keys, train, start, rounds=True)
    except (TypeError, ValueError):  # The factory branches on a swept value.
        return None
    if sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state)) > _MAX_STATE_BYTES:
        return None
    return Group(f"{job.name} ({len(values)} models)", folder, method, keys, train, start)


def obtain(group: Group, interval: float, display: Display) -> Trained:
    """A group's stack of models, stored or newly trained, whether or not some diverge."""
    fit = functools.partial(run_rounds, group.method, group.keys, group.data, group.start)
    return group.stored(display) or group.train(fit, interval, display)


def _deliver(
    group: Group,
    jobs: list[TrainingJob],
    workdir: AnyPath,
    seeds: Sequence[int],
    interval: float,
    display: Display,
) -> None:
    """Trains a group, and moves each job's models to its home unless one has diverged."""
    names = [name for job in jobs for name in loss_names(job, seeds)]
    stack = obtain(dataclasses.replace(group, names=names), interval, display)
    for index, job in enumerate(jobs):
        rows = slice(index * len(seeds), (index + 1) * len(seeds))
        models = jax.tree.map(lambda array, rows=rows: array[rows], stack.model)
        path = checkpoints.group_folder(workdir / checkpoint_folder(job), seeds) / "model"
        if is_finite(models) and not checkpoints.is_complete(path):
            losses = [each[rows] for each in stack.losses]
            checkpoints.save(path, models, seconds=stack.seconds / len(jobs), losses=losses)
    checkpoints.discard(group.folder)
    synchronize()


def _floats(job: TrainingJob) -> dict[str, float]:
    return {
        f"{block}.{key}": value
        for block in _SWEPT_BLOCKS
        for key, value in job.spec[block].items()
        if isinstance(value, float)
    }


def _form(job: TrainingJob) -> str:
    """A fingerprint of a job's training, without the values of its float settings."""
    floats = _floats(job)
    blocks = [
        {key: value for key, value in job.spec[block].items() if f"{block}.{key}" not in floats}
        for block in TRAINED_BLOCKS
    ]
    return fingerprint(job.name, job.data.train_fingerprint, blocks, sorted(floats))
