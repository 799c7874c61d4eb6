"""Running one job: every task for every seed, each stored as soon as it is finished."""

import functools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from uqjax.store import pieces, workdir
from uqjax.store.fingerprint import file_name, key_for
from uqjax.store.paths import AnyPath
from uqjax.store.pieces import Piece
from uqjax.study.display import Display
from uqjax.study.jobs import Job, Step
from uqjax.tasks import ModelOutputs, Row, Subject
from uqjax.tasks.rows import with_intervals
from uqjax.training import threads
from uqjax.types import Json

Progress = Callable[[int, int], None]
Opened = Callable[[Step], Subject | ModelOutputs]  # What one seed's task is run on.


class Source(Protocol):
    """Where a job's outputs come from: a method to train, or a user's saved outputs."""

    @property
    def on_table(self) -> bool:
        """Whether its work is small enough to share a CPU with other work."""

    def details(self) -> Json:
        """Its share of the job's entry in `run.json`."""

    def description(self) -> Json:
        """What the report says about its data."""

    def is_stored(self, seed: int) -> bool:
        """Whether all that it stores besides the tasks' results is there."""

    def prepare(self, missing: Mapping[int, Sequence[Step]], display: Display) -> float:
        """Trains or loads what these steps of each seed need. Returns a seed's training time."""

    def open(self, seed: int, progress: Progress) -> Opened: ...


def perform(
    step: Step, subject: Subject | ModelOutputs, seed: int, spec: Json, resamples: int
) -> Piece:
    """Runs a task on test data and, if choices are made by it, on validation data."""
    if step.about.needs == "answers":
        subject = subject.outputs.deployed if spec.get("calibrate") else subject.outputs
    # The keys leave out the method, so that all methods meet the same perturbations.
    rows, arrays, validation = step.task(subject, key_for(seed, step.label))
    if step.about.validated:
        validation = step.task(
            subject.on_validation(), key_for(seed, step.label, "validation")
        ).rows
    return Piece.of(list(with_intervals(rows, resamples)), arrays, validation)


class Evaluation:
    """The work on one job in one work directory.

    Its seeds are the config's, and those of `earlier` runs whose results are whole.
    """

    def __init__(
        self, job: Job, source: Source, config: Json, folder: AnyPath, earlier: Iterable[int] = ()
    ) -> None:
        self.job, self.source, self.folder = job, source, folder
        self._resamples, self._rows = config["bootstrap"], dict[str, Sequence[Row] | None]()
        self.asked = range(config["first_seed"], config["first_seed"] + config["num_seeds"])
        self.seeds = sorted({*self.asked, *(seed for seed in earlier if not self._pending(seed))})

    def missing(self) -> dict[int, list[Step]]:
        """The seeds that are unfinished, with their tasks that have no sound stored result."""
        found = {seed: self._pending(seed) for seed in self.asked}
        return {s: steps for s, steps in found.items() if steps or not self.source.is_stored(s)}

    def run(self, display: Display) -> tuple[dict[str, float], list[Callable[[], None]]]:
        """Does what is missing. Returns its times, and the timed tasks, for the caller to run."""
        missing, thread, shares = self.missing(), threading.get_ident(), dict[int, float]()
        workdir.synchronize()  # All hosts have decided before the writer changes anything.
        seconds, began = self.source.prepare(missing, display), time.monotonic()
        opened, timed = dict[int, Opened](), list[Callable[[], None]]()

        def progress(seed: int, done: int, total: int) -> None:
            shares[seed] = done / total
            display.progress(sum(shares.copy().values()), len(missing), thread)

        def for_seeds(title: str, work: Callable[[int], None], seeds: Iterable[int]) -> None:
            def counted(seed: int) -> None:
                work(seed)
                progress(seed, 1, 1)

            shares.clear()
            display.activity(f"{self.job.title}: {title}")
            threads.over_seeds([functools.partial(counted, s) for s in seeds], self.source.on_table)

        def begin(seed: int) -> None:
            opened[seed] = self.source.open(seed, functools.partial(progress, seed))

        def store(step: Step, seed: int) -> None:
            self._store(step, opened[seed](step), seed)

        for_seeds("predicting", begin, missing)
        for step in self.job.steps:
            seeds = [seed for seed in missing if step in missing[seed]]
            if step.about.timed:
                timed += [functools.partial(self._store, step, opened[s](step), s) for s in seeds]
            else:
                for_seeds(step.label, functools.partial(store, step), seeds)
        workdir.synchronize()
        times = {"train_seconds_per_seed": seconds, "evaluate_seconds": time.monotonic() - began}
        return {name: round(value, 2) for name, value in times.items()}, timed

    def record(self, status: str, **details: str) -> Json:
        """The job's entry in `run.json`."""
        job = self.job
        paths = {
            str(s): {step.label: self._path(s, step) for step in job.steps} for s in self.seeds
        }
        own = {"method": job.name, "variant": job.variant, "status": status, **details}
        own |= {"fingerprint": job.fingerprint}
        return self.source.details() | own | {"settings": job.spec, "results": paths}

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Each seed's numbers."""
        steps = ((seed, step) for seed in self.seeds for step in self.job.steps)
        return ((seed, row) for seed, step in steps for row in self._stored(seed, step) or ())

    def _path(self, seed: int, step: Step) -> str:
        name = f"{file_name(step.label)}-seed{seed}-{step.fingerprint}.npz"
        return f"results/{file_name(self.job.name)}/{name}"

    def _stored(self, seed: int, step: Step) -> Sequence[Row] | None:
        if (path := self._path(seed, step)) not in self._rows:
            self._rows[path] = (piece := pieces.read(self.folder / path)) and piece.rows
        return self._rows[path]

    def _pending(self, seed: int) -> list[Step]:
        return [step for step in self.job.steps if self._stored(seed, step) is None]

    def _store(self, step: Step, subject: Subject | ModelOutputs, seed: int) -> None:
        piece = perform(step, subject, seed, self.job.spec, self._resamples)
        pieces.write(self.folder / self._path(seed, step), piece)
        self._rows[self._path(seed, step)] = [row._replace(outcomes=None) for row in piece.rows]
