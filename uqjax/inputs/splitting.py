"""Splits that match deployment: by rows, by whole groups, or from the past to the future."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from uqjax import data
from uqjax.errors import Note, UsageError
from uqjax.io.names import listing
from uqjax.types import Array

NAMES = ("train", "validation", "test")
MIN_ROWS = 50
MIN_GROUPS = 10

_MIN_SPLIT = 5
_DRAWS = 20

Parts = Sequence[np.ndarray]


class Keys(NamedTuple):
    """What the user says about how rows belong together, as `[N]` arrays.

    Attributes:
        groups: Names that the rows of one subject share.
        times: Numbers that order the rows.
    """

    groups: np.ndarray | None = None
    times: np.ndarray | None = None

    def at(self, rows: np.ndarray) -> "Keys":
        return Keys(*(None if each is None else each[rows] for each in self))


class Splits(NamedTuple):
    """The `rows` and `grouped` of a `Problem`, and the `groups` of its data set."""

    rows: dict[str, np.ndarray]
    grouped: bool
    cases: dict[str, np.ndarray]

    def without(self, unusable: np.ndarray) -> "Splits":
        """Leaves some rows of the input out, unless they are test rows."""
        kept = {
            name: (name == "test") | ~np.isin(rows, unusable) for name, rows in self.rows.items()
        }
        rows, cases = ({n: a[kept[n]] for n, a in each.items()} for each in (self.rows, self.cases))
        return Splits(rows, self.grouped, cases)


class Splitter(NamedTuple):
    """Splits the `labelled` rows, whose `strata` and `keys` these are, as the user asked."""

    labelled: np.ndarray
    strata: np.ndarray
    keys: Keys
    test: bool
    seed: int

    def __call__(self, contents: np.ndarray, discrete: bool, note: Note) -> Splits:
        """Rows of equal `contents` are copies."""
        labelled, strata, keys, test, seed = self
        if keys.groups is None and keys.times is None:
            parts, grouped = _by_rows(strata, contents, discrete, test, seed, note)
        else:
            parts, grouped = _by_keys(strata, keys, test, seed, note), False
        named = dict(zip(NAMES, parts, strict=True))
        rows = {name: labelled[part] for name, part in named.items()}
        found = {name: cases(keys.at(named[name])) for name in ("validation", "test")}
        return Splits(rows, grouped, {k: v for k, v in found.items() if v is not None})


def _by_rows(
    strata: np.ndarray, contents: np.ndarray, discrete: bool, test: bool, seed: int, note: Note
) -> tuple[Parts, bool]:
    """Stratified splits, and whether they keep rows of equal `contents` together.

    Without `test`, the third split is empty.
    """
    groups, distinct = pd.factorize(contents)  # Numbered by position, not by hash.
    copies = len(groups) - len(distinct)
    # Where every column has few values, equal rows are separate cases that new data will repeat.
    together = copies and len(distinct) >= MIN_ROWS and not (discrete and copies > len(distinct))
    if copies:
        fate = (
            "Copies share a split, so that none is both trained and tested on."
            if together
            else f"With only {len(distinct):,} different ones, they count as separate cases."
        )
        note(f"{copies:,} rows are duplicates of the inputs of another. {fate}")
    kept = groups if together else None
    return data.stratified_split(strata, seed=seed, groups=kept, **shares(test)), bool(together)


def _by_keys(strata: np.ndarray, keys: Keys, test: bool, seed: int, note: Note) -> Parts:
    """Shuffled splits that share no group, each of them later than the one before.

    Args:
        strata: `[N]` numbers that are kept in proportion, as far as the groups allow.
        keys: The groups, the times or both.
        test: If False, the third split is empty.
        seed: Chooses the groups and the order of the rows.
        note: Is told of rows that fit no split.
    """
    rng = np.random.default_rng(seed)
    groups = None if keys.groups is None else pd.factorize(keys.groups)[0]
    if groups is not None and groups.max() + 1 < MIN_GROUPS:
        raise UsageError(
            f"There are {groups.max() + 1} groups. Splitting by whole groups needs at least "
            f"{MIN_GROUPS}: collect more, or name a finer grouping."
        )
    if keys.times is None:
        assert groups is not None
        place = _place_groups(strata, groups, test, rng)
    else:
        place = _periods(keys.times, test)
    if keys.times is not None and groups is not None:
        place = np.where(place == _turns(groups, keys.times, test, rng), place, -1)
        if lost := np.sum(place < 0):
            note(f"Left out {lost:,} rows that lie outside the period of their group's split.")
    order = rng.permutation(len(place))
    parts = [order[place[order] == i] for i in range(3)]
    for name, part in zip(NAMES[: 2 + test], parts, strict=False):
        if len(part) < _MIN_SPLIT:
            raise UsageError(
                f"The {name} split gets {len(part)} rows, since too many rows share a group or a "
                "time. Name a finer column."
            )
    if groups is None and keys.times is not None:
        count = min(len(np.unique(keys.times[part])) for part in parts[1 : 2 + test])
        if count < MIN_GROUPS:
            note(
                f"A held-out split spans only {count} of the times. Intervals and thresholds then "
                "allow for the luck of its rows, and not for how one time differs from the next."
            )
    return parts


def in_turn(groups: pd.Series, times: np.ndarray) -> bool:
    """Whether groups come one after another, so that splitting by both loses few rows."""
    codes, rng = pd.factorize(groups, use_na_sentinel=False)[0], np.random.default_rng(0)
    return bool(np.mean(_periods(times, True) == _turns(codes, times, True, rng)) > 0.85)


def _turns(
    groups: np.ndarray, times: np.ndarray, test: bool, rng: np.random.Generator
) -> np.ndarray:
    """Each row's split, by the median time of its group."""
    middles = pd.Series(times).groupby(groups).median().to_numpy()
    return _periods(np.lexsort((rng.random(len(middles)), middles)).argsort(), test)[groups]


def cases(keys: Keys) -> np.ndarray | None:
    """Labels that one split's dependent rows share: its groups, or else periods of its time.

    Neighbours in time are alike, so they count in blocks of `sqrt(N) / 2` rows (Carlstein, 1986).
    """
    groups = None if keys.groups is None else pd.factorize(keys.groups)[0]
    if keys.times is None:
        return groups
    if groups is not None:  # In the order of their times.
        return pd.Series(keys.times).groupby(groups).median().to_numpy().argsort().argsort()[groups]
    return keys.times.argsort(kind="stable").argsort() // math.ceil(len(keys.times) ** 0.5 / 2)


def numbered_rows(x: Array) -> np.ndarray:
    """A number for each input, which equal ones share."""
    return pd.factorize(np.array([row.tobytes() for row in x], object))[0]


def halves(strata: np.ndarray, cases: np.ndarray | None, timed: bool) -> np.ndarray:
    """Which of some shuffled rows go to the second half: whole cases, and if `timed` the later.

    It gets the 9 cases that a promise of 90% needs, if that leaves the first half 3.
    """
    members = np.unique(np.arange(len(strata)) if cases is None else cases, return_inverse=True)[1]
    count = members.max() + 1
    wanted = max(count - count // 2, 9 * (count >= 12))
    if timed:
        return members >= count - wanted
    first = np.unique(members, return_index=True)[1]
    order = np.lexsort((first, strata[first]))  # Evenly spaced picks keep the strata's shares.
    return np.isin(members, order[np.arange(wanted) * count // wanted])


def shares(test: bool) -> dict[str, Any]:
    """The sizes of the held-out splits, as `stratified_split` takes them."""
    return {"validation": 0.2, "test": 0.2} if test else {"validation": 0.25, "test": 0}


def require_spread(y: np.ndarray, groups: np.ndarray, classes: Sequence[Any]) -> None:
    """Refuses a class whose rows all belong to one group."""
    spread = pd.Series(groups).groupby(y).agg(["nunique", "first"])
    if len(lone := spread[spread["nunique"] < 2]):
        name, group = str(classes[lone.index[0]]), lone["first"].iloc[0]
        raise UsageError(
            f"The class {name!r} lies in one group, {group!r}, so no model can both learn it and "
            "be tested on it. Merge it or leave its rows out."
        )


def review(labels: Sequence[Array], classes: Sequence[Any], note: Note) -> None:
    """Refuses splits that train on no example of some class, and warns if they test on none."""
    for name, y in zip(NAMES, labels, strict=True):
        absent = [classes[c] for c in np.setdiff1d(np.arange(len(classes)), y)]
        if absent and name == "train":
            raise UsageError(
                f"No training row has the class {listing(absent)}: all its rows are among the "
                "latest, or in held-out groups. Merge it with another, or leave its rows out."
            )
        if absent and len(y):
            note(f"No {name} row has the class {listing(absent)}, so nothing is known of it there.")


def _place_groups(
    strata: np.ndarray, groups: np.ndarray, test: bool, rng: np.random.Generator
) -> np.ndarray:
    """Each row's split: of a few draws, the first that brings most strata into every split."""
    counts = np.zeros((groups.max() + 1, strata.max() + 1))
    np.add.at(counts, (groups, strata), 1)
    typical = (counts / np.maximum(counts.sum(axis=0), 1)).argmax(axis=1)
    if len(np.unique(typical)) > 0.6 * len(typical) - 1:  # Too few groups to stratify.
        typical[:] = 0

    def draw(seed: int) -> Parts:
        return data.stratified_split(typical, seed=seed, **shares(test))

    def reached(parts: Parts) -> list[int]:
        return [int(counts[part].any(axis=0).sum()) for part in parts]

    place = np.empty(len(counts), int)
    best = max(map(draw, rng.integers(2**31, size=_DRAWS).tolist()), key=reached)
    for i, part in enumerate(best):
        place[part] = i
    return place[groups]


def _periods(times: np.ndarray, test: bool) -> np.ndarray:
    """Each row's split, cut between different times and as near to the `shares` as those allow."""
    _, place, counts = np.unique(times, return_inverse=True, return_counts=True)
    ends, cuts = counts.cumsum() / len(times), [0]
    wanted = (0.6, 0.8) if test else (0.75,)
    if len(counts) <= len(wanted):
        raise UsageError(
            f"There are {len(counts)} different times, and each of the {len(wanted) + 1} splits "
            "needs its own. Name a finer column, or give the later rows as --test."
        )
    for i, share in enumerate(wanted):
        latest = len(counts) - len(wanted) + i
        cuts.append(int(np.clip(abs(ends - share).argmin() + 1, cuts[-1] + 1, latest)))
    return np.searchsorted(cuts[1:], place, side="right")
