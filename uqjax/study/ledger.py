"""Doing the work that a run's jobs still lack, and keeping its index and results up to date."""

import contextlib
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence

from uqjax.detectors import named
from uqjax.errors import UsageError
from uqjax.store import pieces
from uqjax.store import workdir as files
from uqjax.store.format import COLUMNS, FORMAT_VERSION, csv_bytes
from uqjax.store.paths import AnyPath, remove
from uqjax.store.workdir import Owner
from uqjax.study import lanes
from uqjax.study.display import Display, duration
from uqjax.study.evaluation import Evaluation
from uqjax.study.jobs import Job
from uqjax.types import Json


@contextlib.contextmanager
def opened(folder: AnyPath, owner: Owner, overwrite: bool, quiet: bool) -> Iterator["Ledger"]:
    """Holds a work directory for a run."""
    with files.claim(folder, owner, overwrite) as earlier, Display(quiet) as display:
        try:
            yield Ledger(folder, earlier, display)
        except OSError as error:
            raise OSError(
                f"Cannot read or write {folder}: {error.strerror or error}. Finished results "
                "are kept: free some space or mend the cause, and run the same command again."
            ) from error


class Ledger:
    """`run.json`, `config.json` and `results.csv` of one run. `index` begins as the earlier one."""

    def __init__(self, folder: AnyPath, earlier: Json, display: Display) -> None:
        self.folder, self.display, self.earlier = folder, display, earlier["jobs"]
        self._replaced = earlier.pop("replaced", [])
        # Results keep the credit of the machine that made them, until this one adds to them.
        self.index = {"timings": {}, **files.environment()} | earlier
        self._entries: dict[object, tuple[Json, list[tuple]]] = {}
        self._config: Json = {}
        self._lock = threading.Lock()  # Held while the index changes and is written.

    def seeds(self, job: Job) -> list[int]:
        """Those that earlier runs have given a job."""
        same = (r for r in self.earlier if (r["method"], r["variant"]) == (job.name, job.variant))
        return [int(seed) for record in same for seed in record["results"]]

    def enter(self, work: Evaluation, failure: Mapping[str, str] | None = None) -> None:
        """Records where a job stands."""
        status = "failed" if failure else "unfinished" if work.missing() else "finished"
        record, known = work.record(status, **failure or {}), self.index["datasets"]
        if record["data"] not in known:
            known[record["data"]] = work.source.description()
        self._enter(work, record, work.rows() if status == "finished" else ())

    def keep(self, record: Json) -> None:
        """Records an earlier job as it stands, if its results are whole."""
        paths = ((int(s), path) for s, each in record["results"].items() for path in each.values())
        found = [(seed, pieces.read(self.folder / path)) for seed, path in paths]
        if record["status"] == "finished" and all(piece for _, piece in found):
            self._enter(id(record), record, ((s, row) for s, p in found if p for row in p.rows))

    def run(
        self,
        config: Json,
        works: Sequence[Evaluation],
        before: Callable[[Evaluation], None] | None = None,
    ) -> None:
        """Finishes the jobs entered. One that fails is recorded, and the others go on."""
        self._config, timed = config, dict[Evaluation, list[Callable[[], None]]]()
        files.synchronize()
        self._write()

        def work_on(work: Evaluation) -> None:
            with self._recording(work):
                if before:
                    before(work)
                times, timed[work] = work.run(self.display)
                with self._lock:
                    self.index |= (environment := files.environment())
                    self.index["timings"][work.job.fingerprint] = times | environment
                trained, evaluated = map(duration, times.values())
                training = f"trained in {trained} a seed, " * ("method" in work.job.spec)
                self.display.note(f"{work.job.title}: {training}evaluated in {evaluated}")

        lanes.for_each(work_on, self.unfinished(works), self.display)
        for work in filter(timed.get, works):  # Now no other job shares the processor.
            with self._recording(work):
                for task in timed[work]:
                    task()
        self._remove_replaced()
        files.synchronize()

    def unfinished(self, works: Sequence[Evaluation]) -> list[Evaluation]:
        return [work for work in works if self._entries[work][0]["status"] == "unfinished"]

    def failure(self, title: str, error: Exception, stage: str = "") -> dict[str, str]:
        """Tells the user of the error being handled, and returns it as `run.json` keeps it."""
        reason = str(error).strip().partition("\n")[0]
        if not isinstance(error, FloatingPointError | UsageError):
            reason = f"{type(error).__name__}: {reason}"
        self.display.note(f"{title} failed: {stage}{reason}")
        return {"error": stage + reason, "traceback": traceback.format_exc()}

    @contextlib.contextmanager
    def _recording(self, work: Evaluation) -> Iterator[None]:
        failure = None
        try:
            yield
        except OSError:
            raise
        except Exception as error:
            failure = self.failure(work.job.title, error)
        with self._lock:
            self.enter(work, failure)
            self._write()

    def _enter(self, key: object, record: Json, rows: Iterator[tuple] | tuple) -> None:
        job = record["dataset"], record["method"], record["variant"]
        self._entries[key] = (
            record,
            [
                (*job, seed, r.task, r.condition, r.strength, r.score, r.metric, r.value)
                for seed, r in rows
            ],
        )

    def _write(self) -> None:
        records = [record for record, _ in self._entries.values()]
        used = {record["data"]: self.index["datasets"][record["data"]] for record in records}
        rows = (row for _, each in self._entries.values() for row in each)
        index = self.index | {
            "uqjax_format_version": FORMAT_VERSION,
            "datasets": used,
            "jobs": records,
        }
        files.write_json(self.folder / "config.json", self._config)
        files.write(self.folder / "results.csv", csv_bytes(COLUMNS, rows))
        files.write_json(self.folder / "run.json", index)

    def _remove_replaced(self) -> None:
        """Removes the results and guards of the run that this one replaces, and no other file."""

        def listed(records: Sequence[Json]) -> set[str]:
            results = {p for r in records for each in r["results"].values() for p in each.values()}
            guards = (r["guard"] for r in records if "guard" in r)
            return results | {
                f"{g}/{name}.npz" for g in guards for name in (*named.NAMES, "validation")
            }

        for path in listed(self._replaced) - listed(
            [record for record, _ in self._entries.values()]
        ):
            if files.is_writer() and path.startswith(("results/", "guards/")) and ".." not in path:
                remove(self.folder / path)
