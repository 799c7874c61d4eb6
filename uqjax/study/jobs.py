"""What a plan consists of: jobs, their data and their steps."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from uqjax import tasks
from uqjax.data import with_shifts
from uqjax.descriptions import TaskDescription
from uqjax.errors import UsageError
from uqjax.methods.frozen import Frozen
from uqjax.store.fingerprint import file_name, fingerprint
from uqjax.study import features
from uqjax.study.blocks import Block
from uqjax.study.datasets import check_dataset
from uqjax.study.display import Display
from uqjax.types import AnyMethod, Baseline, Bounds, Dataset, Method


class Data(NamedTuple):
    """A data set, its settings, and the fingerprints of its training split and of the whole.

    If it holds the features of a `frozen` backbone, `images` is the data that they come from.
    """

    block: Block
    dataset: Dataset
    train_fingerprint: str
    fingerprint: str
    frozen: Frozen | None = None
    images: Any = None

    @classmethod
    def of(cls, block: Block, dataset: Dataset) -> "Data":
        check_dataset(dataset)
        folds = [(fold.train, fold.validation) for fold in getattr(dataset, "folds", ())]
        bounds = getattr(dataset, "bounds", None)
        logged = ["log"] * getattr(dataset, "log_targets", False)
        train = fingerprint(dataset.train, dataset.num_classes, bounds, *folds, *logged)
        # Format 1 lacked the keyword-only fields, so they count only where they are used.
        values = ((field, getattr(dataset, field.name)) for field in dataclasses.fields(dataset))
        rest = {field.name: value for field, value in values if not field.kw_only or value}
        whole = fingerprint(train, rest | {"train": None})
        return cls(block, dataset, train, whole)

    def shifted(self, block: Block) -> "Data":
        """The data under a config's `shifts`.

        Devices round corruptions differently, so those are known by their settings.
        """
        check_dataset(dataset := with_shifts(self.dataset, **block))
        whole = fingerprint(self.fingerprint, block, block["folder"] and dataset.shifted)
        return Data(self.block | {"shifts": block}, dataset, self.train_fingerprint, whole)

    def through(self, block: Block, display: Display) -> "Data":
        """The features that the frozen backbone of this block gives."""
        if not isinstance(self.dataset, Dataset):
            raise UsageError("A frozen backbone needs a data set of labelled images.")
        name = features.identity(block, frozen := features.build(block))
        dataset = features.of_dataset(self.dataset, frozen, name, display)
        train, whole = (fingerprint(m, name) for m in (self.train_fingerprint, self.fingerprint))
        return Data(self.block | {"frozen": block}, dataset, train, whole, frozen, self)

    @property
    def bounds(self) -> Bounds:
        return getattr(self.dataset, "bounds", None)

    @property
    def folds(self) -> Sequence[Dataset]:
        return getattr(self.dataset, "folds", ())

    @property
    def overlap(self) -> float:
        """A fold's test rows over its other rows, as `Measurement` takes it."""
        fold = self.folds[0]
        return len(fold.test.y) / (len(fold.train.y) + len(fold.validation.y))

    def of_seed(self, seed: int) -> Dataset:
        """The splits that one seed runs on."""
        return self.folds[seed % len(self.folds)] if self.folds else self.dataset


class Step(NamedTuple):
    """One task of a job, with a fingerprint of all that its results depend on but the seed.

    A task that changes the data has a `job` of its own, whose models it is given.
    """

    label: str
    task: tasks.Task
    fingerprint: str
    about: TaskDescription
    job: "TrainingJob | None" = None


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """One variant of one method, or one model whose outputs are given, and its tasks.

    Attributes:
        name: Its label in the results.
        variant: The swept values, or empty.
        spec: Every setting, defaults included.
        fingerprint: Of all that its models depend on but the seed.
        steps: Its tasks.
    """

    name: str
    variant: str
    spec: Block
    fingerprint: str
    steps: tuple[Step, ...]

    @property
    def title(self) -> str:
        return f"{self.name} ({self.variant})" if self.variant else self.name

    @property
    def lane(self) -> tuple[bool, str]:
        """Whether it is slow, and what the jobs have in common that must take turns."""
        return False, self.name


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingJob(Job):
    """A job that trains a model for each seed.

    Attributes:
        data: What it is trained and tested on.
        method: The method.
        plain: The proxy that a black-box attacker trains.
        parent: The job whose models it starts from.
        code: A fingerprint of the user's own code behind its method and its backbone, by name.
    """

    data: Data
    method: AnyMethod
    plain: Method
    parent: "TrainingJob | None"
    code: dict[str, str]

    @property
    def lane(self) -> tuple[bool, str]:
        """A method's variants, and the methods that start from it, share files.

        Samplers and boosting take longest. Begun last, one would end alone.
        """
        samples = self.method.host.diagnose is not None and not self.data.folds
        slow = samples or self.method.stochastic or isinstance(self.method, Baseline)
        return self.parent.lane if self.parent else (slow, self.name)

    @property
    def folder(self) -> str:
        return file_name("-".join(filter(None, (self.name, self.variant))))
