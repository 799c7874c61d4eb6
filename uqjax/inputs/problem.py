"""A user's data once it is split and encoded, and the limits on its size."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from uqjax.errors import UsageError
from uqjax.inputs import text
from uqjax.inputs.encoders import Encoder, TableEncoder
from uqjax.inputs.splitting import MIN_ROWS
from uqjax.inputs.targets import MAX_CLASSES
from uqjax.io import labels
from uqjax.types import Dataset

MAX_ROWS = 200_000
MAX_FEATURES = 2_000
MAX_TABLE_VALUES = 10**8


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


def check_rows(count: int, what: str = "rows", notes: Sequence[str] = ()) -> None:
    """Refuses too few, which the `notes` may explain, and too many."""
    if count < MIN_ROWS:
        raise UsageError(
            f"The data has {count} {what}. Training, validation and test splits need at least "
            f"{MIN_ROWS} in all. {' '.join(notes)}".strip()
        )
    if count > MAX_ROWS:
        raise UsageError(f"The data has {count:,} {what}; the limit is {MAX_ROWS:,}. Use a sample.")


def check_classes(count: int, rows: int) -> None:
    """Refuses more classes than these rows could teach."""
    if count > (limit := min(MAX_CLASSES, rows // 2)):
        raise UsageError(
            f"The label has {count:,} classes; for {rows:,} rows the limit is {limit:,}. Merge the "
            "rare ones, or if the label is a quantity, pass --task regression."
        )
