"""The rows that judge a model: the user's own test data, and those that set thresholds."""

import dataclasses
from typing import Any

import numpy as np

from uqjax.data.splits import strata_of
from uqjax.errors import UsageError
from uqjax.inputs import splitting
from uqjax.inputs.keys import Deployment, read_test, review_test
from uqjax.inputs.problem import Problem, check_rows
from uqjax.inputs.splitting import MIN_ROWS, Keys
from uqjax.inputs.targets import Labels
from uqjax.types import Array, Split


def with_test(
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
        check_rows(max(len(tested.rows), MIN_ROWS), "test rows")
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
    cases, timed = data.groups.get("validation"), keys.times is not None
    copies = splitting.numbered_rows(x) if problem.grouped else None
    later = splitting.halves(strata_of(y), copies if cases is None else cases, timed)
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
    return problem._replace(dataset=data, rows=rows, files=files, split_by=said, timed=timed)
