"""One method on one table, from the split to a `Predictor`: in memory, and with no tuning."""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping

import jax
import numpy as np
import pandas as pd

from uqjax import _checks, registry, training
from uqjax.api import recipes
from uqjax.data.splits import strata_of, stratified_split
from uqjax.deploy.policy import Promises, fit_policy
from uqjax.deploy.predictor import Network, Predictor
from uqjax.deploy.profile import Profile
from uqjax.deploy.regions import REGIONS, Region
from uqjax.descriptions import own_score
from uqjax.errors import UsageError, warn
from uqjax.inputs import splitting, tabular, targets
from uqjax.inputs.encoders import TableEncoder
from uqjax.io.options import Request
from uqjax.io.tables import from_frame
from uqjax.store.fingerprint import key_for
from uqjax.study import blocks, method_specs, models, trials
from uqjax.study.datasets import check_suited
from uqjax.tasks.subject import ModelOutputs
from uqjax.types import AnyMethod, Baseline, Dataset, Json, Labels, Outputs, Split, Units

_HELD_OUT = 0.25
_ENOUGH_TO_HALVE = 40


def fit_predictor(
    frame: pd.DataFrame,
    y: np.ndarray,
    classes: tuple,
    groups: np.ndarray | None,
    name: str,
    settings: Mapping[str, object],
    asked: Promises,
    seed: int,
) -> Predictor:
    """Trains on three quarters of the rows. Half of the others calibrate, and half set thresholds.

    Args:
        frame: Every column is used.
        y: The numbers of the `classes`, or if there are none the targets.
        classes: Their names.
        groups: Numbers that the rows of one subject share. No two splits share one.
        name: The method.
        settings: Changes to its block in the config of `compare`, by paths such as `size`.
        asked: The promises.
        seed: Chooses the split and the weights.
    """
    _checks.fraction(alpha=asked.alpha or 0)
    _checks.count(0, seed=seed)
    strata = strata_of(y)
    train, held, _ = stratified_split(
        strata, validation=_HELD_OUT, test=0, seed=seed, groups=groups
    )
    if not len(held):
        raise UsageError("No row is left to set thresholds on. Give more samples, or more groups.")
    encoder, x = _encoded(frame, train)
    parts = held, held
    if halved := len(held if groups is None else np.unique(groups[held])) >= _ENOUGH_TO_HALVE:
        later = splitting.halves(strata[held], None if groups is None else groups[held], False)
        parts = held[~later], held[later]
    splits = [Split(x[rows], y[rows]) for rows in (train, *parts)]
    dataset = Dataset("table", splits[0], splits[1], splits[2], len(classes))
    spec = _spec(dataset, name, settings, bool(encoder.texts))
    units = Labels() if classes else Units.of(y[train], targets.is_skewed(y))
    build = functools.partial(_method, spec, len(classes), units)
    if isinstance(method := build(), Baseline):
        # It tunes itself, and must not do so on the rows that set the thresholds.
        tuning = splits[:2] if halved else splits[:1] * 2
        weights = method.solve(*(Split(x, units.warp(y)) for x, y in tuning))
    else:
        weights = training.fit(method, key_for(seed, name, "train"), dataset.train)
    network = Network(build, weights, np.asarray(jax.random.key_data(key_for(seed, name))))

    validation, calibration = (
        Outputs(network(x[rows]), y[rows], None if groups is None else groups[rows])
        for rows in parts
    )
    region: Region = REGIONS[dataset.kind]()
    if halved:
        deployed = ModelOutputs(calibration, validation).deployed
        region, calibration = deployed.region, deployed.test
    scores = calibration.prediction.scores
    watched = dataset.kind.usual_score, own_score(scores, registry.describe(name, spec)["score"])
    profile = Profile.of(np.asarray(encoder.summary(x[train])), encoder.names)
    policy = fit_policy(
        calibration,
        region,
        [score for score in dict.fromkeys(watched) if score in scores],
        asked,
        profile=profile,
        outside=np.flatnonzero(profile.outside(encoder.summary(x[parts[1]])).any(1)).tolist(),
        classes=classes,
    )
    return Predictor(name, classes, encoder, network, policy)


def _encoded(frame: pd.DataFrame, train: np.ndarray) -> tuple[TableEncoder, np.ndarray]:
    table = from_frame(frame, request := Request(warn))
    found = tabular.typed(table, tabular.Columns(), request)
    missing = {name: list[float]() for name in found.formats}
    encoder = TableEncoder.fit(
        found.frame.loc[train], found.formats, missing, table, False, found.texts
    )
    if not encoder.columns:
        raise UsageError("Every column is constant in the training rows, so nothing can be learnt.")
    for column in encoder.texts:
        column.review(found.frame[column.name], warn)
    x = encoder.encode(found.frame, lambda _: None)
    return dataclasses.replace(encoder, had_label=False), x


def _spec(dataset: Dataset, name: str, settings: Mapping[str, object], text: bool) -> Json:
    """What `compare` trains with one trial, and then the user's `settings`."""
    config = recipes.study_config(dataset, [name], None, None, attacked=False, text=text)
    config = method_specs.check_top_level(config | {"tasks": {}, "dataset": {"given": True}})
    config["method"][name].pop("detectors", None)
    centre = next(iter(trials.asked(config, name)), {})
    config["method"][name] = blocks.assign(config["method"][name], {**centre, **settings})
    spec, *others = method_specs.specify(config, name).values()
    if others:
        raise UsageError("A list in the settings is a sweep. Use a tuple, or GridSearchCV.")
    if unused := [key for key in ("parent", "temperature", "detectors") if spec.get(key)]:
        raise UsageError(f"An estimator takes no {unused[0]}. Use uqjax.compare for that.")
    check_suited(dataset, spec)
    return spec


def _method(spec: Json, num_classes: int, units: Units | Labels) -> AnyMethod:
    record = {"settings": spec, "num_classes": num_classes}
    record["train_data"] = {"bounds": None, "units": (0.0, 1.0)}
    factory = registry.lookup("method", spec["method"]["name"])
    return _shared(json.dumps(record), factory).with_host(units=units)


@functools.lru_cache(maxsize=64)
def _shared(record: str, factory: Callable) -> AnyMethod:
    """Equal settings give the very same functions, and so the programs that are compiled already.

    The `factory` is in the key since a notebook may define it anew.
    """
    return models.stored_method(json.loads(record))
