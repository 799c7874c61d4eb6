"""The format of a work directory: its version, its index and its CSV files."""

import csv
import io
import json
import zipfile
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from uqjax.errors import UsageError
from uqjax.store.paths import AnyPath
from uqjax.types import Json

FORMAT_VERSION = 3
STUDY, COMPARISON, ASSESSMENT = "study", "comparison", "assessment"
COLUMNS = (
    "dataset",
    "method",
    "variant",
    "seed",
    "task",
    "condition",
    "strength",
    "score",
    "metric",
    "value",
)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """A CSV file in which text that a spreadsheet would run as a formula has a leading `'`."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in (header, *rows):
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
            for cell in row
        )
    return text.getvalue().encode()


def losses_path(checkpoints: str, seed: int) -> str:
    """Where one seed's training loss lies, as a list over the rounds."""
    return f"{checkpoints}/losses-seed{seed}.json"


def read_json(path: AnyPath) -> Json:
    """A file of a work directory that has to be there."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        raise damaged(path) from None


def read_arrays(path: AnyPath, *names: str) -> dict[str, np.ndarray] | None:
    """The arrays of our `.npz` file, or `names` among them. None if it is missing or damaged."""
    try:
        with np.load(io.BytesIO(path.read_bytes())) as stored:
            return {name: stored[name] for name in stored if name in names or not names}
    except (FileNotFoundError, ValueError, EOFError, zipfile.BadZipFile):
        return None


def require_arrays(path: AnyPath) -> dict[str, np.ndarray]:
    if (arrays := read_arrays(path)) is None:
        raise damaged(path)
    return arrays


def damaged(path: AnyPath) -> UsageError:
    return UsageError(f"{path} is missing or damaged. Run the command that wrote it again.")


def read_index(folder: AnyPath) -> Json:
    """The contents of `run.json`, if this release can read its format."""
    path = folder / "run.json"
    if not path.is_file():
        raise UsageError(
            f"{folder} is not a work directory: it has no run.json. Run a study first."
        )
    try:
        index = json.loads(path.read_bytes())
        version = int(index["uqjax_format_version"])
    except (ValueError, KeyError, TypeError):
        raise UsageError(
            f"{path} is damaged or was not written by uqjax. Move it away, or use another folder."
        ) from None
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{folder} has format version {version}, and this uqjax reads up to version "
            f"{FORMAT_VERSION}. Upgrade uqjax."
        )
    return index
