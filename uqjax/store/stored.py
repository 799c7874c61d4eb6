"""Reading a work directory back: its jobs, their results and each example's outcomes."""

import collections
import contextlib
import dataclasses
import functools
import io
import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from uqjax.descriptions import Kind, kind_of, own_score
from uqjax.errors import UsageError
from uqjax.methods.convergence import MAX_R_HAT, MIN_EFFECTIVE_SAMPLES
from uqjax.stats import Measurement, Outcomes
from uqjax.store import migrations, old_pieces, pieces
from uqjax.store.fingerprint import file_name
from uqjax.store.format import (
    COLUMNS,
    STUDY,
    damaged,
    losses_path,
    read_arrays,
    read_index,
    read_json,
)
from uqjax.store.paths import AnyPath, locate
from uqjax.store.pieces import Piece
from uqjax.store.workdir import Where
from uqjax.types import Json

Cell = Any  # What a cell of `results.csv` is to be: text, a number, None, or a list of those.
_CELLS = ("task", "condition", "strength", "score")


@dataclasses.dataclass(frozen=True, eq=False)
class StoredJob:
    """One variant of one method, as `run.json` describes it. `place` numbers the run's methods."""

    folder: AnyPath
    record: Json
    rows: pd.DataFrame
    place: int = 0
    _pieces: dict[tuple[str, int], Piece] = dataclasses.field(default_factory=dict, repr=False)

    @property
    def method(self) -> str:
        return self.record["method"]

    @property
    def variant(self) -> str:
        return self.record["variant"]

    @property
    def about(self) -> Json:
        """What its method, attacks, tasks and metrics say about themselves."""
        return self.record["about"]

    @property
    def kind(self) -> Kind:
        return kind_of(self.record["num_classes"])

    @property
    def trained(self) -> bool:
        """False for a model whose outputs were given."""
        return self.record.get("trained", True)

    @property
    def label(self) -> str:
        """Its name in configs and commands, with the variant."""
        return self.method + f" ({self.variant})" * bool(self.variant)

    @property
    def title(self) -> str:
        return self.about["title"] + f" ({self.variant})" * bool(self.variant) + self.mark

    @property
    def mark(self) -> str:
        """What follows its name in every table."""
        return " (not converged)" * self.unconverged

    @functools.cached_property
    def without_variant(self) -> "StoredJob":
        """The job under its method's name alone, for a ranking within one variant."""
        return dataclasses.replace(self, record=self.record | {"variant": ""})

    @property
    def spec(self) -> Json:
        return self.record["settings"]

    @property
    def seeds(self) -> list[int]:
        return sorted(map(int, self.record["results"]))

    @functools.cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        kinds = {"seed": int, "strength": float, "value": float}
        return {name: self.rows[name].to_numpy(kinds.get(name, str)) for name in COLUMNS}

    def column(self, name: str) -> np.ndarray:
        return self._columns[name]

    def mask(self, **cells: Cell) -> np.ndarray:
        """Which rows have these cells. A list means any of its items, and None no strength."""
        keep = np.ones(len(self.rows), bool)
        for column, wanted in cells.items():
            values = self.column(column)
            if wanted is None:
                keep &= np.isnan(values)
            else:
                keep &= np.isin(values, wanted) if isinstance(wanted, list) else values == wanted
        return keep

    def select(self, **cells: Cell) -> pd.DataFrame:
        """The rows of `mask`."""
        return self.rows[self.mask(**cells)]

    def distinct(self, column: str, **cells: Cell) -> list[Any]:
        """The values of a column among the selected rows, in order, without empty cells."""
        values = self.column(column)[self.mask(**cells)].tolist()
        return list(dict.fromkeys(value for value in values if value != "" and value == value))

    @functools.cached_property
    def unconverged(self) -> bool:
        """Whether it samples by Markov chains, and those of some seed have not converged."""
        r_hats, sizes = (
            self.column("value")[self.mask(task="clean", metric=metric)]
            for metric in ("r_hat", "effective_sample_size")
        )
        return not ((r_hats <= MAX_R_HAT).all() and (sizes >= MIN_EFFECTIVE_SAMPLES).all())

    def probabilities(self, seed: int, sets: Iterable[str]) -> np.ndarray | None:
        """One seed's predictions `[N, C]` on these sets, joined. None if any is not stored."""
        folder = self.folder / self.record["logits"] / f"seed{seed}"
        found = [read_arrays(folder / f"{file_name(name)}.npz", "log_probs") or {} for name in sets]
        if not all(found):
            return None
        return np.exp(np.concatenate([each["log_probs"] for each in found]))

    def losses(self) -> list[list[float]]:
        """The training loss by round, for each seed that has it stored."""
        found, home = [], self.record.get("checkpoints", "")
        for seed in self.seeds if home else ():
            with contextlib.suppress(FileNotFoundError, ValueError):
                found.append(json.loads((self.folder / losses_path(home, seed)).read_bytes()))
        return found

    def own_score(self, available: Collection[str] | None = None) -> str:
        """The method's own score, by default among all those that it has results for."""
        declared = self.about["score"]
        borrowed = set(self.spec.get("detectors", ())) - {declared}
        scores = available or self.distinct("score")
        return own_score([name for name in scores if name not in borrowed], declared)

    def piece(self, task: str, seed: int) -> Piece:
        """What a task stored for one seed. Empty if it did not run."""
        if (task, seed) not in self._pieces:
            found = Piece()
            if path := self.record["results"][str(seed)].get(task):
                if (stored := pieces.read(self.folder / path)) is None:
                    raise damaged(self.folder / path)
                found = stored
            if "upgrade" in self.record:
                other = functools.partial(self.piece, seed=seed)
                found = old_pieces.upgraded(self.folder, self.record, task, found, other)
            self._pieces[task, seed] = found
        return self._pieces[task, seed]

    def arrays(self, task: str, seed: int | None = None) -> Mapping[str, np.ndarray]:
        """What a task stored for figures, by default for the first seed."""
        return self.piece(task, self.seeds[0] if seed is None else seed).arrays

    def measurements(self, metric: str, split: str = "test", **cells: Cell) -> list[Measurement]:
        """The measurements of a metric that have these cells. A list means any of its items."""
        wanted = [(_CELLS.index(k), v if isinstance(v, list) else [v]) for k, v in cells.items()]
        found = (self._tested if split == "test" else self._validated).get(metric, {})
        return [m for key, m in found.items() if all(key[i] in values for i, values in wanted)]

    @functools.cached_property
    def _tested(self) -> dict[str, dict[tuple, Measurement]]:
        columns = (self.column(name).tolist() for name in ("metric", *_CELLS, "value"))
        rows = zip(*columns, strict=True)
        return self._index(
            "test", ((m, t, c, s if s == s else None, *r) for m, t, c, s, *r in rows)
        )

    @functools.cached_property
    def _validated(self) -> dict[str, dict[tuple, Measurement]]:
        found = ((key, value) for key, each in self._outcomes.items() for value, _ in each)
        return self._index("validation", ((*k[1:], v) for k, v in found if k[0] == "validation"))

    def _index(self, split: str, rows: Iterable[tuple]) -> dict[str, dict[tuple, Measurement]]:
        """Measurements by metric and cells, from rows of those and a value, one for each seed."""
        values = collections.defaultdict(list)
        for *key, value in rows:
            values[tuple(key)].append(value)
        index: dict[str, dict[tuple, Measurement]] = collections.defaultdict(dict)
        for (metric, *cells), each in values.items():
            load = functools.partial(self._load, (split, metric, *cells))
            overlap = self.record.get("overlap", 0.0)
            index[metric][tuple(cells)] = Measurement(
                np.array(each), load, self.trained, unconverged=self.unconverged, overlap=overlap
            )
        return index

    def _load(self, key: tuple) -> list[Outcomes]:
        return [outcomes for _, outcomes in self._outcomes.get(key, ())]

    @functools.cached_property
    def _outcomes(self) -> dict[tuple, list[tuple[float, Outcomes]]]:
        """Each seed's value and outcomes, by split, metric and cells."""
        found: dict[tuple, list] = collections.defaultdict(list)
        for seed, tasks in self.record.get("results", {}).items():
            for split, row in (each for t in tasks for each in self.piece(t, int(seed)).measured):
                cells = (getattr(row, name) for name in _CELLS)
                found[split, row.metric, *cells].append((row.value, row.outcomes))
        return found


@dataclasses.dataclass(frozen=True, eq=False)
class StoredRun:
    """A work directory: `config.json`, `run.json`, `results.csv` and the jobs that finished."""

    folder: AnyPath
    config: Json
    index: Json
    results: pd.DataFrame
    jobs: list[StoredJob]

    @classmethod
    def read(cls, folder: Where) -> "StoredRun":
        folder = locate(folder)
        index = migrations.upgraded(read_index(folder), folder)
        if not index["jobs"]:
            raise UsageError(f"{folder} has no results yet. Run its command again to finish it.")
        results = _results(folder / "results.csv")
        methods = list(dict.fromkeys(record["method"] for record in index["jobs"]))

        def job(record: Json) -> StoredJob:
            own = (results.method == record["method"]) & (results.variant == record["variant"])
            return StoredJob(folder, record, results[own], methods.index(record["method"]))

        jobs = [job(record) for record in index["jobs"] if record["status"] == "finished"]
        return cls(folder, read_json(folder / "config.json"), index, results, jobs)

    def verify(self) -> None:
        """Names a file of results that is missing, or holds less than the others say."""
        for job in self.jobs:
            tasks = job.record["results"].items()
            count = sum(len(job.piece(t, int(seed)).rows) for seed, each in tasks for t in each)
            if count != len(job.rows):
                raise damaged(self.folder / "results.csv")

    @property
    def kind(self) -> str:
        return self.index["kind"]

    @functools.cached_property
    def advice(self) -> Json | None:
        """`advice.json`, unless the run is a study, or has not yet advised on these very models."""
        if self.kind == STUDY or not (self.folder / "advice.json").is_file():
            return None
        advice = migrations.upgraded_advice(read_json(self.folder / "advice.json"))
        return advice if advice["models"] == self.models else None

    @property
    def models(self) -> dict[str, list[str]]:
        """What identifies each method's weights and data, so no encoder meets other weights."""
        return {
            job.method: [job.record["fingerprint"], job.record["data"]]
            + ["temperature"] * bool(job.spec["temperature"])
            for job in self.jobs
        }

    @property
    def failures(self) -> list[Json]:
        return [record for record in self.index["jobs"] if record["status"] == "failed"]

    @property
    def dataset(self) -> str:
        return ", ".join(dict.fromkeys(record["dataset"] for record in self.index["jobs"]))

    def having(self, **cells: Cell) -> list[StoredJob]:
        """The jobs that have a row with these cells."""
        return [job for job in self.jobs if job.mask(**cells).any()]

    def job(self, method: str) -> StoredJob | None:
        """A method's main or only job: None if it is missing, failed or swept."""
        variants = [
            record["variant"] for record in self.index["jobs"] if record["method"] == method
        ]
        main = variants[0] if len(variants) == 1 else ""
        return next((j for j in self.jobs if (j.method, j.variant) == (method, main)), None)


def _results(path: AnyPath) -> pd.DataFrame:
    try:
        contents = path.read_bytes()
        results = pd.read_csv(io.BytesIO(contents), dtype=object, keep_default_na=False)
        for column in ("dataset", "method", "variant", "condition", "score"):
            results[column] = results[column].str.removeprefix("'").astype(object)
        for column, kind in (("seed", int), ("strength", float), ("value", float)):
            results[column] = np.array([kind(cell or "nan") for cell in results[column]], kind)
    except (FileNotFoundError, ValueError, KeyError):
        raise damaged(path) from None
    if not contents.endswith(b"\n"):
        raise damaged(path)
    return results
