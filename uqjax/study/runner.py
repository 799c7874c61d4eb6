"""Running a study from its config to its stored results."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from uqjax.errors import UsageError
from uqjax.store import workdir as files
from uqjax.store.format import STUDY, read_index
from uqjax.store.paths import AnyPath
from uqjax.store.workdir import Owner, Where
from uqjax.study import forecast, lanes, ledger, plan, sweeps, trials, tuning
from uqjax.study.config import as_dict, load_config
from uqjax.study.display import Display
from uqjax.study.evaluation import Evaluation
from uqjax.study.jobs import Data, TrainingJob
from uqjax.study.ledger import Ledger
from uqjax.study.method_specs import check_top_level
from uqjax.study.trained import Training
from uqjax.types import Dataset, Json, Method

Config: TypeAlias = ConfigDict | Mapping[str, Any] | str | os.PathLike


def settings_of(config: Config) -> Json:
    """A config, or that of `NAME[:PRESET]` or `FILE.py[:PRESET]`, with its defaults."""
    if isinstance(config, str | os.PathLike):
        config = load_config(os.fspath(config))
    return check_top_level(as_dict(config))


@contextlib.contextmanager
def prepare(
    config: Json,
    workdir: Where | None = None,
    methods: Sequence[str] | None = None,
    *,
    dataset: Dataset | None = None,
    owner: Owner | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Iterator["Study"]:
    """Plans the jobs and holds the work directory. The arguments are those of `uqjax.run`."""
    loaded = []
    if dataset is not None:
        config = config | {"dataset": {"name": getattr(dataset, "name", ""), "given": True}}
        loaded.append(Data.of(config["dataset"], dataset))
    wanted = methods.split(",") if isinstance(methods, str) else methods
    owner, title = owner or Owner(STUDY, config["name"]), config["name"]
    title += f"-{config['preset']}" * bool(config["preset"])
    folder = files.choose(workdir, title, owner, overwrite)
    texts = read_index(folder).get("sources", []) if (folder / "run.json").is_file() else []
    with Display(quiet or not config["frozen"]) as display:
        jobs = plan.plan(
            config, config["methods"] if wanted is None else wanted, loaded, texts, display
        )
    for job in jobs:
        tuning.trials(config, job)
    with ledger.opened(folder, owner, overwrite, quiet) as opened:
        opened.index["sources"] = texts
        yield Study(config, jobs, opened)


class Study:
    """The jobs of a config, which are tuned, trained and evaluated."""

    def __init__(self, config: Json, jobs: list[TrainingJob], ledger: Ledger) -> None:
        self.config, self.jobs, self.ledger = config, jobs, ledger
        self._programs: dict[str, Method] = {}

    @property
    def folder(self) -> AnyPath:
        return self.ledger.folder

    @property
    def display(self) -> Display:
        return self.ledger.display

    def run(self) -> None:
        """Does the work that is missing. Finished jobs of earlier runs stay if they still fit."""
        failed, earlier = self._tune(), self.ledger.earlier
        names = [
            *self.config["methods"],
            *(r["method"] for r in earlier),
            *(j.name for j in self.jobs),
        ]
        works = {job: self._work(job) for job in [*self.jobs, *self._unrequested()]}
        for job in sorted(works, key=lambda job: names.index(job.name)):
            if job in self.jobs or not works[job].missing():
                self.ledger.enter(works[job], failed.get(job.name))
        for record in earlier:
            known = record["data"] in (job.data.fingerprint for job in self.jobs)
            if known and self._is_foreign(record["method"]):
                self.ledger.keep(record)
        asked = {works[job]: job for job in self.jobs}
        if self.config["estimate_time"] and (left := self.ledger.unfinished([*asked])):
            forecast.announce(
                [*map(asked.__getitem__, left)], self.config["num_seeds"], self.display
            )
        self.ledger.run(self.config, [*asked], lambda work: self._train_together(asked[work], work))

    def _work(self, job: TrainingJob) -> Evaluation:
        source = Training(job, self.folder, self.config["checkpoint_seconds"])
        return Evaluation(job, source, self.config, self.folder, self.ledger.seeds(job))

    def _plan(self, names: Sequence[str]) -> list[TrainingJob]:
        loaded = [job.data for job in self.jobs]
        return plan.plan(self.config, names, loaded, self.ledger.index["sources"])

    def _is_foreign(self, name: str) -> bool:
        """Whether only the work directory names this outside code, which is then never imported."""
        named = *self.config["methods"], *self.config["method"], *(job.name for job in self.jobs)
        return ":" in name and name not in named

    def _unrequested(self) -> list[TrainingJob]:
        """The jobs, under today's config, of methods that only an earlier run asked for."""
        jobs, names = [], {record["method"] for record in self.ledger.earlier}
        for name in sorted(names - {job.name for job in self.jobs}):
            with contextlib.suppress(UsageError):  # The config may no longer define it.
                jobs += [] if self._is_foreign(name) else self._plan([name])
        return jobs

    def _tune(self) -> dict[str, dict[str, str]]:
        """Puts the tuned settings into the config and the jobs. Returns the failures, by method."""
        failed = {}
        interval = self.config["checkpoint_seconds"]
        texts = self.ledger.index["sources"]
        jobs = [*self.jobs, *self._unrequested()]
        tried = {job: each for job in jobs if (each := tuning.trials(self.config, job))}
        paths = {job: tuning.record_path(job, tried[job], self.folder, texts) for job in tried}
        found = {job: tuning.stored(path) for job, path in paths.items()}
        files.synchronize()  # All hosts have looked before the writer changes anything.
        untuned = {self._work(job): job for job in self.jobs if job in found and not found[job]}

        def tune(work: Evaluation) -> None:
            job = untuned[work]
            try:
                place = paths[job], interval, self.display, self._programs
                found[job] = tuning.tune(job, tried[job], *place)
            except OSError:
                raise
            except Exception as error:
                failed[job.name] = self.ledger.failure(job.title, error, "In tuning: ")

        lanes.for_each(tune, [*untuned], self.display)
        tuned = self.ledger.index["tuning"] = {
            job.name: each for job, each in found.items() if each
        }
        if tuned:
            self.config = tuning.with_chosen(self.config, tuned)
            self.jobs = self._plan([job.name for job in self.jobs])
        return failed

    def _train_together(self, job: TrainingJob, work: Evaluation) -> None:
        """Trains from a program that tuning has compiled, or that other variants share."""
        interval, tuned = self.config["checkpoint_seconds"], self.ledger.index["tuning"]
        place = work.asked, self.folder, interval, self.display, self._programs
        if len(tuned.get(job.name, {}).get("trials", ())) > 1:
            sweeps.train_as_tuned(job, trials.by_path(tuned[job.name]["chosen"]), *place)
        sweeps.train_together(job, self.jobs, *place)
