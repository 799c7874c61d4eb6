"""From a user's data to a `Dataset`: limits, splits, preprocessing and warnings."""

import contextlib
import dataclasses
import hashlib
import pathlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from uqjax import _checks, data
from uqjax.data import folder
from uqjax.errors import Note, UsageError
from uqjax.inputs import audit, splitting, tabular, targets, text, wild
from uqjax.inputs.encoders import Encoder, ImageEncoder, TableEncoder
from uqjax.inputs.keys import Deployment, detected, read_keys, read_test, review_test, switched_off
from uqjax.inputs.splitting import MIN_ROWS, Keys, Splits, Splitter
from uqjax.inputs.targets import MAX_CLASSES, Labels
from uqjax.io import images, inputs, labels
from uqjax.io.names import listing
from uqjax.io.options import Format, Request
from uqjax.io.tables import Table
from uqjax.types import Array, Dataset, Split

MAX_ROWS = 200_000
MAX_FEATURES = 2_000
MAX_TABLE_VALUES = 10**8

_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


class Problem(NamedTuple):
    """A user's data, ready to train on.

    Attributes:
        dataset: The encoded splits, without OoD sets.
        encoder: What encoded them.
        classes: The labels as the user wrote them, by class number. Empty for regression.
        label: The name of the label's column, if it had one.
        rows: Where each split's examples were in the input, counted from 0, if that is known.
        notes: Warnings for the user.
        grouped: Whether equal inputs are copies of one case, and not separate cases.
        dropped: Why each column that the models do not see was left out.
        files: For images in folders, the paths that each split's `rows` number.
        split_by: Sentences on the groups, the times and the test data that decide the splits.
        timed: Whether each split is later than the last.
    """

    dataset: Dataset
    encoder: Encoder
    classes: tuple[labels.Class, ...]
    label: str | None
    rows: dict[str, np.ndarray]
    notes: list[str]
    grouped: bool = True
    dropped: Mapping[str, str] = MappingProxyType({})
    files: Mapping[str, Sequence[str]] = MappingProxyType({})
    split_by: Sequence[str] = ()
    timed: bool = False

    @property
    def texts(self) -> list[text.Text]:
        """The columns of sentences."""
        return self.encoder.texts if isinstance(self.encoder, TableEncoder) else []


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
        return _with_test(_image_set(x, asked.test is None, seed, longest), asked, Keys(), None)

    notes: list[str] = []
    expected = [label] if isinstance(label, str) and not label.isdigit() else []
    spare = len(columns.drop) + len(asked.columns) + (y is None)
    limits = MAX_ROWS, MAX_FEATURES, MAX_TABLE_VALUES, spare
    request = Request(notes.append, given, expected, None, *limits)
    found, stored = inputs.read(text.as_table(x, "text"), request, label)
    size = len(found.frame if isinstance(found, Table) else found)
    _check_rows(size, notes=notes)
    y, name = stored if y is None else y, None
    if y is not None:
        read = targets.read(inputs.as_labels(y, size), "The label", None, task, notes.append)
    elif isinstance(found, Table):
        name, read = tabular.label_column(found, label, task, notes.append)
        found = found._replace(frame=found.frame.drop(columns=[name]))
    else:
        raise UsageError("The images have no labels. Pass them as y, or store them as 'y'.")
    codes, classes, labelled = read.values, read.classes, read.rows
    _check_classes(len(classes), len(labelled))
    if len(labelled) < len(codes):
        notes.append(f"Left out {len(codes) - len(labelled):,} rows that have no label.")
        _check_rows(len(labelled), "labelled rows")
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
        strata = codes[labelled] if classes else np.zeros(len(labelled), int)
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
        return _with_test(problem, asked, keys, label if name is None else name, read.format)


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


def _with_test(
    problem: Problem, asked: Deployment, keys: Keys, label: Any, form: Any = None
) -> Problem:
    """The problem with the user's test data, if any, once its splits are known to be usable."""
    data, note = problem.dataset, problem.notes.append
    if asked.test is not None:
        try:
            known = Labels(data.train.y, problem.classes, form)
            tested = read_test(asked, problem.encoder, label, known, note)
        except UsageError as error:
            raise UsageError(f"In the test data: {error}") from error
        _check_rows(max(len(tested.rows), MIN_ROWS), "test rows")
        review_test(tested, keys, note)
        problem = _without_copies(problem, tested.split.x)
        data = problem.dataset
        order = np.random.default_rng(0).permutation(len(tested.rows))
        cases = splitting.cases(tested.keys.at(order))
        groups = {**data.groups, "test": cases} if cases is not None else data.groups
        test = Split(*(each[order] for each in tested.split))
        bounds = data.bounds if test.x.min() >= 0 and test.x.max() <= 1 else None
        data = dataclasses.replace(data, test=test, groups=groups, bounds=bounds)
        rows, files = {"test": tested.rows[order]}, {"test": tested.files}
        problem = problem._replace(rows=problem.rows | rows, files={**problem.files, **files})
    if any(each is not None for each in asked):
        splitting.review([data.train.y, data.validation.y, data.test.y], problem.classes, note)
    return _with_calibration(problem._replace(dataset=data), asked, keys)


def _without_copies(problem: Problem, test: Array) -> Problem:
    """Leaves out the rows that the test data repeats, so that it is judged as given and is new."""
    data, rows, groups = problem.dataset, dict(problem.rows), dict(problem.dataset.groups)
    repeats = len({hash(row.tobytes()) for row in data.train.x}) < len(data.train.y)
    if repeats and not problem.grouped:
        return problem  # Equal rows are separate cases, as in a table of few combinations.
    tested, splits, copies = {hash(row.tobytes()) for row in test}, {}, 0
    for name in ("train", "validation"):
        x, y = getattr(data, name)
        new = np.array([hash(row.tobytes()) not in tested for row in x])
        splits[name], copies = Split(x[new], y[new]), copies + np.sum(~new)
        for each in (rows, groups):
            each.update({name: each[name][new]} if name in each else {})
    if 2 * copies > len(data.train.y) + len(data.validation.y):
        raise UsageError(
            f"The test data repeats {copies:,} rows of the data, which is most of it. Give test "
            "rows that the data does not have, or leave --test out."
        )
    if copies:
        problem.notes.append(f"Left out {copies:,} rows of the data that the test data repeats.")
    train, validation = splits.values()
    data = dataclasses.replace(data, train=train, validation=validation, groups=groups)
    return problem._replace(dataset=data, rows=rows)


def _with_calibration(problem: Problem, asked: Deployment, keys: Keys) -> Problem:
    """Sets half of the validation rows aside for thresholds, so that those rows choose nothing."""
    data, (x, y) = problem.dataset, problem.dataset.validation
    cases = data.groups.get("validation")
    copies = splitting.numbered_rows(x) if problem.grouped else None
    strata = np.asarray(y if problem.classes else 0 * y)
    later = splitting.halves(strata, copies if cases is None else cases, keys.times is not None)
    parts, groups = {"validation": ~later, "calibration": later}, dict(data.groups)
    rows, files = dict(problem.rows), dict(problem.files)
    for name, part in parts.items():
        groups |= {} if cases is None else {name: cases[part]}
        rows |= {name: problem.rows["validation"][part]} if "validation" in rows else {}
    files |= {"calibration": files["validation"]} if "validation" in files else {}
    validation, calibration = (Split(x[part], y[part]) for part in parts.values())
    data = dataclasses.replace(data, validation=validation, calibration=calibration, groups=groups)
    said = [
        *problem.split_by,
        *["The test rows are those of your own test data."] * (asked.test is not None),
    ]
    if cases is not None:
        unit = "stretches of time" if keys.groups is None else "groups"
        promising, tested = (
            len(np.unique(groups.get(name, ()))) for name in ("calibration", "test")
        )
        said.append(f"Thresholds rest on {promising:,} {unit}, and intervals on {tested:,}.")
    timed = keys.times is not None
    return problem._replace(dataset=data, rows=rows, files=files, split_by=said, timed=timed)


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
    _check_rows(len(y), "images")
    _check_classes(dataset.num_classes, len(y))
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
    _check_rows(size := sum(map(len, found.values())), "images")
    _check_classes(len(found), size)


def _check_rows(count: int, what: str = "rows", notes: Sequence[str] = ()) -> None:
    if count < MIN_ROWS:
        raise UsageError(
            f"The data has {count} {what}. Training, validation and test splits need at least "
            f"{MIN_ROWS} in all. {' '.join(notes)}".strip()
        )
    if count > MAX_ROWS:
        raise UsageError(f"The data has {count:,} {what}; the limit is {MAX_ROWS:,}. Use a sample.")


def _check_classes(count: int, rows: int) -> None:
    if count > (limit := min(MAX_CLASSES, rows // 2)):
        raise UsageError(
            f"The label has {count:,} classes; for {rows:,} rows the limit is {limit:,}. Merge the "
            "rare ones, or if the label is a quantity, pass --task regression."
        )
