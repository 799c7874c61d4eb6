"""From a user's data to a `Dataset`: limits, splits, preprocessing and warnings."""

import contextlib
import dataclasses
import hashlib
import pathlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from uqjax import _checks, data
from uqjax.data import folder
from uqjax.data.splits import strata_of
from uqjax.errors import Note, UsageError
from uqjax.inputs import audit, splitting, tabular, targets, text, wild
from uqjax.inputs.encoders import Encoder, ImageEncoder
from uqjax.inputs.held_out import with_test
from uqjax.inputs.keys import Deployment, detected, read_keys, switched_off
from uqjax.inputs.problem import (
    MAX_FEATURES,
    MAX_ROWS,
    MAX_TABLE_VALUES,
    Problem,
    check_classes,
    check_rows,
)
from uqjax.inputs.splitting import Keys, Splits, Splitter
from uqjax.io import images, inputs
from uqjax.io.names import listing
from uqjax.io.options import Format, Request
from uqjax.io.tables import Table
from uqjax.types import Dataset, Split

_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


def read_problem(
    x: Any,
    y: Any = None,
    *,
    label: Any = None,
    task: str | None = None,
    seed: int = 0,
    longest: Callable[[Sequence[int]], int] | None = None,
    **options: Any,
) -> Problem:
    """Splits and encodes the data. `longest` is as in `from_files`, the rest as in `compare`."""
    asked = Deployment(**{name: options.pop(name, None) for name in Deployment._fields})
    given = Format(**{name: options.pop(name, None) for name in Format._fields}).checked()
    columns = tabular.Columns(**options)
    named = columns.drop or columns.keep or columns.categorical or columns.text
    _checks.one_of("scaling", columns.scaling, ("columns", "shared"))
    if task is not None:
        _checks.one_of("task", task, targets.TASKS)
    if y is not None and label is not None:
        raise UsageError("Give the labels as y, or name their column as label, but not both.")
    if isinstance(y, str | int):
        y, label = None, y
    if inputs.is_path(x) and (str(x).startswith("tfds:") or inputs.existing(x).is_dir()):
        asked = switched_off(asked)
        if named or any(each is not None for each in (y, label, asked.group, asked.time)):
            raise UsageError(f"{x} has its own labels and no columns. Leave those options out.")
        if task == "regression":
            raise UsageError(f"{x} holds classes. For regression, give images and y in an .npz.")
        return with_test(_image_set(x, asked.test is None, seed, longest), asked, Keys(), None)

    notes: list[str] = []
    expected = [label] if isinstance(label, str) and not label.isdigit() else []
    spare = len(columns.drop) + len(asked.columns) + (y is None)
    limits = MAX_ROWS, MAX_FEATURES, MAX_TABLE_VALUES, spare
    request = Request(notes.append, given, expected, None, *limits)
    found, stored = inputs.read(text.as_table(x, "text"), request, label)
    size = len(found.frame if isinstance(found, Table) else found)
    check_rows(size, notes=notes)
    y, name = stored if y is None else y, None
    if y is not None:
        read = targets.read(inputs.as_labels(y, size), "The label", None, task, notes.append)
    elif isinstance(found, Table):
        name, read = tabular.label_column(found, label, task, notes.append)
        found = found._replace(frame=found.frame.drop(columns=[name]))
    else:
        raise UsageError("The images have no labels. Pass them as y, or store them as 'y'.")
    codes, classes, labelled = read.values, read.classes, read.rows
    check_classes(len(classes), len(labelled))
    if len(labelled) < len(codes):
        notes.append(f"Left out {len(codes) - len(labelled):,} rows that have no label.")
        check_rows(len(labelled), "labelled rows")
    if classes:
        audit.review_classes(codes[labelled], classes, notes.append)
    said, typed = asked, None
    if isinstance(found, Table):
        # A footnote has no label, and must not turn numbers into text.
        request = request._replace(spare_columns=0)
        cells = found._replace(frame=found.frame.iloc[labelled])
        typed = tabular.typed(cells, tabular.set_aside(found.frame, columns, asked)[0], request)
        free = typed.frame.drop(columns=typed.chosen + typed.texts, errors="ignore")
        with _blaming(
            ["A column of dates would split the rows. To leave it out, pass --time none."]
            * (asked.time is None),
            ("--group", "--time"),
        ):
            asked = detected(asked, cells, free, codes[labelled])
    elif named:
        raise UsageError("Images have no columns. Leave out the options that name some.")
    else:
        asked = switched_off(asked)
    with _blaming(how := _how_split(said, asked)):
        keys = read_keys(asked, x, found, labelled, notes.append)
        if (
            keys.times is not None
            and (far := np.isin(keys.times, wild.values_of(keys.times))).any()
        ):
            notes.append(
                f"The time {asked.columns.get('time', '')!r} of row {labelled[far][0] + 1} lies "
                f"far from all the others, as 9999-12-31 would. Left out {far.sum():,} such rows."
            )
            labelled, keys = labelled[~far], keys.at(~far)
        strata = strata_of(codes[labelled])
        if keys.groups is not None and classes:
            splitting.require_spread(strata, keys.groups, classes)
    splitter = Splitter(labelled, strata, keys, asked.test is None, seed)

    def split(contents: np.ndarray, discrete: bool, note: Note) -> Splits:
        with _blaming(how):
            return splitter(contents, discrete, note)

    encoder: Encoder
    dropped: dict[str, str] = {}
    if isinstance(found, Table) and typed:
        columns, dropped = tabular.set_aside(found.frame, columns, asked)
        typed = typed._replace(
            frame=typed.frame.drop(columns=columns.drop, errors="ignore").loc[labelled]
        )
        encoder, features, splits = tabular.encode(found, typed, codes, columns, split, request)
        dropped = tabular.unused_columns(encoder) | dropped
        encoder = dataclasses.replace(encoder, had_label=name is not None)
    else:
        pixels = np.asarray(found)
        digests = [hashlib.sha256(pixels[row].tobytes()).hexdigest() for row in labelled]
        splits = split(np.array(digests), False, notes.append)
        splits = tabular.without_wild_targets(splits, codes, notes.append)
        encoder = ImageEncoder.fit(pixels[splits.rows["train"]])
        features = encoder.encode(pixels, notes.append)
    rows, grouped, cases = splits
    train, validation, test = (Split(features[part], codes[part]) for part in rows.values())
    bounded = features.ndim == 4 and features.min() >= 0 and features.max() <= 1
    # The name is not the file's, so that a table's results do not depend on how it was saved.
    dataset = Dataset(
        "images" if features.ndim == 4 else "table",
        train,
        validation,
        test,
        len(classes),
        bounds=(0.0, 1.0) if bounded else None,
        class_names=tuple(map(str, classes)),
        groups=cases,
        log_targets=not classes and targets.is_skewed(np.concatenate([train.y, validation.y])),
    )
    column = None if name is None else str(name)
    problem = Problem(dataset, encoder, classes, column, rows, notes, grouped, dropped)
    with _blaming(how):
        problem = problem._replace(split_by=how)
        return with_test(problem, asked, keys, label if name is None else name, read.format)


def _how_split(said: Deployment, used: Deployment) -> list[str]:
    """A sentence for the groups and for the time. What was not asked for can be turned off."""
    found = []
    for flag, rule in (
        ("group", "No two splits share a value of"),
        ("time", "The splits follow each other in"),
    ):
        if getattr(used, flag) is not None:
            column = f"{str(used.columns[flag])!r}" if flag in used.columns else f"the {flag}"
            found.append(
                f"{rule} {column}"
                + f"; --{flag} none turns that off" * (getattr(said, flag) is None)
                + "."
            )
    return found


@contextlib.contextmanager
def _blaming(sentences: Sequence[str], unless: Sequence[str] = ()) -> Iterator[None]:
    """Adds to an error the sentences that say how to turn off what the user did not ask for."""
    try:
        yield
    except UsageError as error:
        cures = [
            each
            for each in sentences
            if " none" in each and not any(f in str(error) for f in unless)
        ]
        raise UsageError(" ".join([str(error), *cures])) from error


def _image_set(source: Any, test: bool, seed: int, longest: Any) -> Problem:
    notes: list[str] = []
    rows, files = {}, {}
    if str(source).startswith("tfds:"):
        dataset, scale = data.tfds(source, seed=seed), None
    else:
        root = inputs.existing(source).resolve()
        found = images.find_by_folder(root, "class", notes.append)
        _check_folder(root, found)
        dataset, scale, parts = folder.from_files(
            root, found, notes.append, longest=longest, seed=seed, **splitting.shares(test)
        )
        rows = dict(zip(splitting.NAMES, parts, strict=True))
        files = dict.fromkeys(rows, tuple(str(path) for paths in found.values() for path in paths))
    y = np.concatenate([dataset.train.y, dataset.validation.y, dataset.test.y])
    check_rows(len(y), "images")
    check_classes(dataset.num_classes, len(y))
    shape, classes = list(dataset.train.x.shape[1:]), dataset.class_names
    encoder = ImageEncoder(shape, *(scale or (0.0, 1.0)), "uint16" if scale else "float32")
    audit.review_classes(y, classes, notes.append)
    return Problem(dataset, encoder, classes, None, rows, notes, files=files)


def _check_folder(root: pathlib.Path, found: dict[str, images.Paths]) -> None:
    """Refuses a folder before any image is decoded."""
    if {name.lower() for name in found} <= _SPLIT_NAMES:
        largest = max(found, key=lambda name: len(found[name]))
        raise UsageError(
            f"{root} holds splits ({listing(found)}), not classes. Give a folder of "
            f"classes, such as {root / largest}, and perhaps another as --test."
        )
    check_rows(size := sum(map(len, found.values())), "images")
    check_classes(len(found), size)
