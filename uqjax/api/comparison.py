"""`uqjax.compare`: a study that is configured from a user's data, and its recommendation."""

import dataclasses
import functools
import os
import pathlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from uqjax import _checks
from uqjax.api import backbones, loading, recipes
from uqjax.api.studies import Result, finish
from uqjax.deploy.profile import Profile
from uqjax.errors import UsageError, warn
from uqjax.inputs import encoders, outliers, splitting
from uqjax.inputs.encoders import Data, TableEncoder
from uqjax.inputs.preparation import read_problem
from uqjax.inputs.problem import Problem
from uqjax.inputs.schema import Category
from uqjax.inputs.text import embedded_by
from uqjax.io import inputs
from uqjax.registry import lookup
from uqjax.selection import answer, importance, needs
from uqjax.store import workdir as files
from uqjax.store.fingerprint import fingerprint
from uqjax.store.format import COMPARISON, csv_bytes, read_index
from uqjax.store.paths import AnyPath, locate
from uqjax.store.stored import StoredRun
from uqjax.store.workdir import Owner, Where
from uqjax.study import features, jobs, runner
from uqjax.study.datasets import suits
from uqjax.study.display import Display
from uqjax.types import Dataset, Json

Names = str | Sequence[str | int]
_SHIFTED_PHOTOGRAPHS = 100


def compare(
    x: Data,
    y: Data = None,
    *,
    label: str | int | None = None,
    task: str | None = None,
    group: Data = None,
    time: Data = None,
    test: Data = None,
    ood: Data = None,
    need: str | Sequence[str] = needs.DEFAULT_NEEDS,
    backbone: str | None = None,
    weights: str | os.PathLike[str] | None = None,
    workdir: Where | None = None,
    overwrite: bool = False,
    methods: str | Sequence[str] | None = None,
    drop: Names = (),
    keep: Names = (),
    categorical: Names = (),
    text: Names = (),
    scaling: str = "columns",
    num_seeds: int = 3,
    trials: int = 6,
    epochs: int | None = None,
    temperature: bool = False,
    seed: int = 0,
    quiet: bool = False,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | int | None = None,
) -> Result:
    """Tunes and tests uncertainty methods on a labelled data set, and recommends one.

    Args:
        x: A data frame, rows `[N, D]` or images `[N, H, W, C]`; or the path of a table, an `.npz`
            or a folder of images by class; or `tfds:NAME`.
        y: The labels, paired with `x` by position, unless `x` holds them.
        label: The column of `x` that holds them. By default the one with a name such as `label`,
            `target`, `class` or `y`, or else the last.
        task: `classification` or `regression`. By default the latter if the label is continuous.
        group: The column, or an array, that names each row's subject. No two splits share one.
        time: The column, or an array, of dates or numbers. Test rows are then the latest.
        test: Labelled test data, in any form of `x` or as a pair `(x, y)`.
        ood: OoD inputs, in any form of `x`. By default they are made from the data.
        need: What the method to deploy must be good at: any of `calibration`, `selective`, `ood`,
            `robustness`, `cost`, and metrics of `describe_metric` as `module:function`.
        backbone: For images, a frozen `dinov2_small`, `resnet18` or `resnet50`, or a `cnn` trained
            from scratch. By default the first for colour photographs, and otherwise the last.
        weights: A safetensors file of the frozen backbone's weights, in place of a download.
        workdir: Where everything is written; by default `runs/NAME`, numbered if another run has
            that name. Finished work on the same data is reused.
        overwrite: Whether to replace another run in `workdir`.
        methods: By default Penrod et al.'s six, `deterministic` and `laplace`. The baselines
            `prior`, `linear` and `boosting` always take part. DUQ does no regression.
        drop: Columns to leave out.
        keep: Columns to use although they look like identifiers.
        categorical: Columns whose numbers are codes.
        text: Columns of sentences, besides those that are recognised as such.
        scaling: `columns` standardises each column. `shared` divides all by one number, which
            keeps the geometry of columns that have the same unit.
        num_seeds: The models trained for each method.
        trials: The settings tried for each method; 1 takes the defaults.
        epochs: By default enough for about 800 steps, from 8 to 80; twice that for regression.
        temperature: Whether every model gets a temperature, fitted on validation data.
        seed: Chooses the splits and the OoD sets.
        quiet: Shows no progress and no tables. Warnings are `DataWarning`s either way.
        sep: The character between a table's cells. Like the next three, it is by default found from
            the file, and is stored for reading `ood` and the files given to `predict`.
        decimal: The decimal mark, `.` or `,`.
        encoding: The name of the text's encoding.
        header: Whether there is a header, or its place among the rows that are not blank, from 0.

    Raises:
        UsageError: For data that cannot be used, before any training.
    """
    _checks.count(num_seeds=num_seeds, trials=trials, epochs=1 if epochs is None else epochs)
    _checks.count(0, seed=seed)
    names = list(dict.fromkeys(recipes.METHODS if methods is None else _names(methods)))
    if not names:
        raise UsageError("No method is named. Give at least one.")
    for name in names:
        lookup("method", name)
    metrics = [name for name in _names(need) if ":" in name]
    for name in _names(need):
        lookup("metric", name) if ":" in name else _checks.one_of("need", name, needs.NEEDS)
    wanted = [name.rpartition(":")[2] for name in _names(need)] or needs.DEFAULT_NEEDS
    options: Json = {"drop": _names(drop), "keep": _names(keep), "categorical": _names(categorical)}
    options |= {"sep": sep, "decimal": decimal, "encoding": encoding, "header": header}
    options |= {"label": label, "group": group, "time": time, "test": test, "scaling": scaling}
    choice = backbones.Choice(backbone, weights)
    options |= {"text": _names(text), "task": task, "seed": seed}
    cached = functools.partial(features.of_texts, quiet=quiet)
    with embedded_by(cached):
        problem = read_problem(x, y, longest=choice.longest_side, **options)
    if problem.texts and "robustness" in wanted:
        raise UsageError("The need robustness takes a gradient, which sentences do not have.")
    kind, frozen = problem.dataset.kind, choice.frozen(problem.dataset.train.x.shape)
    attackable = not kind.has_unit
    if not attackable and "robustness" in wanted:
        raise UsageError("The targets are real, but the need robustness attacks a class.")
    names = [name for name in names if methods is not None or suits(name, kind)]
    affordable = backbones.attacks_are_affordable(frozen) and not problem.texts
    if "robustness" in wanted and not affordable:
        choice.notes.append("On a CPU, attacks through the backbone take minutes for each model.")
    with embedded_by(cached):
        dataset, ood_sets = _with_ood(problem, ood, seed, bool(frozen))
    for note in (notes := problem.notes + choice.notes):
        warn(note)
    if not overwrite and (old := _earlier(workdir, _title(x), problem, names, num_seeds)):
        return finish(old, Display(quiet))
    splits = dataset.train, dataset.validation, dataset.calibration, dataset.test
    owner = Owner(COMPARISON, fingerprint(splits, problem.classes, frozen.get("name")))
    folder = files.choose(workdir, _title(x), owner, overwrite)
    held_out = outliers.class_to_hold_out(dataset, seed) if ood is None else None
    if held_out is not None:
        if problem.texts:  # A shifted embedding is no sentence's, so it is only a last resort.
            dataset, ood_sets = _grouped(problem), {}
        ood_sets["held_out_class"] = (
            f"The class {dataset.class_names[held_out]!r}, shown to models that were trained again "
            "without it. The models that you load know every class."
        )
    introduction = _introduction(problem, frozen, task)
    with Display(quiet) as display:
        display.note(introduction)
        seen = jobs.Data.of({}, dataset).through(frozen, display).dataset if frozen else None
    seen = dataset if problem.texts else seen
    names = list(dict.fromkeys([*names, *recipes.BASELINES]))
    everyone = list(dict.fromkeys([*_known_methods(folder, owner), *names]))
    attacked = attackable and (affordable or "robustness" in wanted)
    config = recipes.study_config(
        dataset, everyone, epochs, held_out, frozen, seen, attacked, bool(problem.texts)
    )
    config |= {"name": _title(x), "num_seeds": num_seeds, "trials": trials, "metrics": metrics}
    for block in config["method"].values():
        block["temperature"] = temperature
    details = _details(problem, dataset, ood_sets) | {
        "introduction": introduction,
        "warnings": notes,
    }
    details["unattacked"] = attackable and not (attacked or problem.texts)
    given: Json = {"dataset": dataset, "owner": owner, "overwrite": overwrite, "quiet": quiet}
    with runner.prepare(runner.settings_of(config), folder, names, **given) as study:
        study.run()
        if seen:  # `load` fits the detectors on these.
            files.write_arrays(folder / loading.FEATURES, seen.train._asdict())
        stored = StoredRun.read(folder)
        details["answer"] = chosen = answer.choose(stored, wanted)
        if (
            chosen
            and (job := stored.job(chosen["method"]))
            and isinstance(problem.encoder, TableEncoder)
        ):
            model = loading.network(job, job.seeds[0])
            details["rests_on"] = importance.of_columns(model, problem.encoder, dataset.validation)
        needs.write(stored, details)
        _write_splits(folder, problem)
        return finish(stored, study.display)


def _names(names: Any) -> list[Any]:
    if isinstance(names, str):
        return [name.strip() for name in names.split(",") if name.strip()]
    return list(names)


def _title(x: Any) -> str:
    if not inputs.is_path(x):
        return "compare"
    if str(x).startswith("tfds:"):
        return re.sub("[/:]", "-", str(x).removeprefix("tfds:"))
    return pathlib.Path(x).resolve().stem


def _earlier(
    workdir: Where | None, title: str, problem: Problem, names: Sequence[str], num_seeds: int
) -> StoredRun | None:
    """This very comparison, if an earlier format holds all of it: those split rows otherwise."""
    folder = locate(workdir or f"runs/{title}")
    if not (folder / "advice.json").is_file() or "kind" in read_index(folder):
        return None
    run = StoredRun.read(folder)
    if run.kind != COMPARISON or not run.advice or not all(map(run.job, names)):
        return None
    stored = run.jobs[0].arrays("clean")
    same = np.array_equal(stored.get("labels", stored.get("targets", ())), problem.dataset.test.y)
    same &= encoders.from_json(run.advice["encoder"]) == problem.encoder
    return run if same and run.config["num_seeds"] >= num_seeds else None


def _known_methods(folder: AnyPath, owner: Owner) -> list[str]:
    """The built-in methods that this comparison has run before. They stay in its report."""
    index = read_index(folder) if (folder / "run.json").is_file() else {}
    earlier = index["jobs"] if index.get("identity") == owner.identity else ()
    return [job["method"] for job in earlier if ":" not in job["method"]]


def _grouped(problem: Problem) -> Dataset:
    """The data, in which the copies of a row form a group if they are no separate cases."""
    data, groups = problem.dataset, dict(problem.dataset.groups)
    for name in ("validation", "calibration", "test") if problem.grouped else ():
        cases = splitting.numbered_rows(getattr(data, name).x)
        if len(np.unique(cases)) < len(cases):
            groups[name] = cases
    return dataclasses.replace(data, groups=groups)


def _with_ood(
    problem: Problem, ood: Any, seed: int, frozen: bool
) -> tuple[Dataset, dict[str, str]]:
    if ood is None and frozen:  # Each made-up image costs a pass through the backbone.
        return outliers.with_shifts(_grouped(problem), seed, _SHIFTED_PHOTOGRAPHS)
    if ood is None:
        return outliers.with_shifts(_grouped(problem), seed)
    notes: list[str] = []
    try:
        x, _ = problem.encoder.read(ood, notes)
    except UsageError as error:
        raise UsageError(f"In the OoD data: {error}") from error
    problem.notes.extend(f"In the OoD data: {note}" for note in notes)
    return outliers.with_given(_grouped(problem), x, seed)


def _introduction(problem: Problem, frozen: Json, task: str | None) -> str:
    data, shape = problem.dataset, problem.dataset.train.x.shape[1:]
    kind = f"{data.num_classes} classes" if data.num_classes else "Regression"
    label = f" of {problem.label!r}" if problem.label else ""
    source = f"{shape[0]:,} features" if len(shape) == 1 else f"{shape[0]} x {shape[1]} images"
    source += f" through a frozen {frozen['name']}" if frozen else ""
    source += "".join(
        f", {c.width} of them the text {c.name!r} through {c.model}" for c in problem.texts
    )
    train, choose, promise, test = (
        f"{len(split.y):,}"
        for split in (data.train, data.validation, data.calibration, data.test)
        if split
    )
    text = (
        f"{kind}{label}, from {source}: {train} rows to train on, {choose} to choose on, {promise} "
        f"to set thresholds on and {test} to report on."
    )
    guessed = " The label looks continuous; --task classification overrules."
    return " ".join([text + guessed * (not data.num_classes and task is None), *problem.split_by])


def _details(problem: Problem, dataset: Dataset, ood_sets: dict[str, str]) -> Json:
    """What the report's recommendation and `load` need besides the study's own files."""
    encoder = problem.encoder
    known = np.concatenate(
        [encoder.summary(split.x) for split in (dataset.train, dataset.validation)]
    )
    profile, outside = Profile.of(known, encoder.names), {}
    for name in ("calibration", "test"):
        far = profile.outside(encoder.summary(getattr(dataset, name).x)).any(1)
        outside[name] = np.flatnonzero(far).tolist()
    return {
        "classes": problem.classes,
        "encoder": dataclasses.asdict(encoder),
        "profile": profile.as_json(),
        "outside": outside,
        "dropped": dict(problem.dropped),
        "time": problem.timed,
        "ood_sets": ood_sets,
        "weak": _weak_evidence(problem, ood_sets),
    }


def _weak_evidence(problem: Problem, ood_sets: dict[str, str]) -> dict[str, str]:
    """For each need whose evidence may mislead, why."""
    weak, encoder = {}, problem.encoder
    if ood_sets.keys() - {"given", "held_out_class"}:
        weak["ood"] = "Weak evidence: it rests on made-up OoD inputs. Give real ones with --ood."
    columns = encoder.columns if isinstance(encoder, TableEncoder) else ()
    if any(isinstance(column, Category) or column.marks_gaps for column in columns):
        weak["robustness"] = (
            "Weak evidence: the attack moves one-hot columns to values that no real row can have."
        )
    return weak


def _write_splits(folder: AnyPath, problem: Problem) -> None:
    """A TFDS set has no rows of the user's to point to, so it is numbered within each split."""
    places = []
    for split in ("train", "validation", "calibration", "test"):
        rows = problem.rows.get(split, range(len(getattr(problem.dataset, split).y)))
        paths = problem.files.get(split)
        places += [(row, split, i, paths[row] if paths else "") for i, row in enumerate(rows)]
    width = 4 if any(problem.files.values()) else 3
    header = ("index", "split", "position", "file")[:width]
    files.write(folder / "splits.csv", csv_bytes(header, (row[:width] for row in sorted(places))))
