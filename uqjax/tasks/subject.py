"""What a task is given: a trained model, or only what a model said."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from uqjax import _checks
from uqjax._lockstep import cached
from uqjax.deploy.regions import REGIONS, UNCALIBRATED, Region, Sets
from uqjax.descriptions import own_score
from uqjax.tasks import quality, rows
from uqjax.tasks.rows import Groups, Outcome, Row, place
from uqjax.training import predict
from uqjax.types import AnyMethod, Array, Dataset, Key, Method, Outputs, Prediction, PyTree, Split


@dataclasses.dataclass(frozen=True)
class ModelOutputs:
    """What one model said about each set of examples. Tasks that need no gradient take only this.

    Attributes:
        test: For reported numbers.
        validation: For choices.
        ood: Out-of-distribution sets by name.
        validation_ood: Their counterparts for choices.
        calibration: For thresholds, if there are rows that take part in no choice.
        shifted: Labelled sets from other conditions, by name and severity.
        score: The model's own uncertainty score.
        calibrated_by: What has calibrated all of these, if anything has.
    """

    test: Outputs
    validation: Outputs
    ood: Mapping[str, Outputs] = dataclasses.field(default_factory=dict)
    validation_ood: Mapping[str, Outputs] = dataclasses.field(default_factory=dict)
    calibration: Outputs | None = None
    shifted: Mapping[tuple[str, float], Outputs] = dataclasses.field(default_factory=dict)
    score: str = ""
    calibrated_by: Region | None = None

    @property
    def outputs(self) -> "ModelOutputs":
        return self

    @property
    def held_out(self) -> Outputs:
        """What thresholds are set by."""
        return self.calibration or self.validation

    @cached
    def region(self) -> Region:
        return self.calibrated_by or REGIONS[self.test.prediction.kind].fit(self.validation)

    @cached
    def calibrators(self) -> dict[str, list[Row]]:
        """The quality of each calibrator on validation rows that its fit had not seen."""
        return {
            name: quality.of(place("calibrated", name), Sets.cross_fitted(self.validation, name))
            for name in Sets.candidates(self.validation)
        }

    @cached
    def deployed(self) -> "ModelOutputs":
        """The outputs after the calibrator that validation data chooses, cross-fitted there."""
        if self.validation.labels is None:
            return dataclasses.replace(self, calibrated_by=REGIONS[self.test.prediction.kind]())
        if not isinstance(self.region, Sets):
            return self
        losses = {
            n: r.estimate for n, each in self.calibrators.items() for r in each if r.metric == "nll"
        }
        region = Sets.fit(self.validation, name := Sets.choose(losses, self.validation))
        name = UNCALIBRATED if region.calibrator is None else name

        def mapped(found: Outputs) -> Outputs:
            return found._replace(prediction=region(found.prediction))

        ood, validation_ood = (
            {name: mapped(found) for name, found in sets.items()}
            for sets in (self.ood, self.validation_ood)
        )
        shifted = {key: mapped(found) for key, found in self.shifted.items()}
        splits = mapped(self.test), Sets.cross_fitted(self.validation, name), ood, validation_ood
        calibration = self.calibration and mapped(self.calibration)
        return ModelOutputs(*splits, calibration, shifted, self.score, region)

    def on_validation(self) -> "ModelOutputs":
        """The validation data in the test data's place."""
        return dataclasses.replace(self, test=self.validation, ood=self.validation_ood, shifted={})


@dataclasses.dataclass(frozen=True)
class Subject:
    """One trained model under test.

    Attributes:
        method: Its method.
        model: Its weights.
        dataset: What it was trained on.
        key: The randomness of its predictions, the same in every task and unknown to attacks.
        plain: A plain network on the study's backbone, which a black-box attacker trains.
        progress: Told `(done, total)` during a long task.
        score: The uncertainty score that the method declares its own.
        batch_size: The inputs that are predicted at once, if not as many as fit.
        tested: On validation data, the size of the test set, whose programs can serve again.
    """

    method: AnyMethod
    model: PyTree
    dataset: Dataset
    key: Key
    plain: Method | None = None
    progress: Callable[[int, int], None] = lambda done, total: None
    score: str = ""
    batch_size: int | None = None
    tested: int = 0

    def predict(self, x: Array) -> Any:
        """The method's output on `x`, which is never NaN."""
        output = predict(self.method, self.model, self.key, x, batch_size=self.batch_size)
        if any(np.isnan(array).any() for array in jax.tree.leaves(output)):
            raise FloatingPointError("The model diverged: it predicts NaN.")
        return output

    @cached
    def test(self) -> Prediction:
        return self.predict(self.dataset.test.x)

    @cached
    def validation(self) -> Prediction:
        return self.predict(self.dataset.validation.x)

    @cached
    def ood(self) -> dict[str, Prediction]:
        return {name: self.predict(x) for name, x in self.dataset.ood.items()}

    @cached
    def outputs(self) -> ModelOutputs:
        """What it says about every set of its data."""
        data, groups = self.dataset, self.dataset.groups.get

        def labelled(split: Split, name: str = "") -> Outputs:
            return Outputs(self.predict(split.x), np.asarray(split.y), groups(name))

        choosing = {name: self.predict(x) for name, x in data.validation_ood.items()}
        ood, validation_ood = (
            {name: Outputs(found, groups=groups(f"{split}/{name}")) for name, found in sets.items()}
            for split, sets in (("test", self.ood), ("validation", choosing))
        )
        return ModelOutputs(
            Outputs(self.test, np.asarray(data.test.y), groups("test")),
            Outputs(self.validation, np.asarray(data.validation.y), groups("validation")),
            ood,
            validation_ood,
            data.calibration and labelled(data.calibration, "calibration"),
            {
                (n, s): labelled(split, f"shifted/{n}")
                for n, each in data.shifted.items()
                for s, split in each.items()
            },
            self.own_score(),
        )

    def own_score(self) -> str:
        """The score that stands for the method."""
        if self.score:
            _checks.one_of("score in the method's description:", self.score, self.test.scores)
        return own_score(self.test.scores, self.score)

    def on_validation(self) -> "Subject":
        """The subject with the validation data in the test data's place."""
        data = self.dataset
        kept = {name: g for name, g in data.groups.items() if not name.startswith("test")}
        groups = kept | {name.replace("validation", "test", 1): g for name, g in kept.items()}
        data = dataclasses.replace(
            data, test=data.validation, ood=data.validation_ood, groups=groups, shifted={}
        )
        moved = dataclasses.replace(self, dataset=data, tested=len(self.dataset.test.y))
        vars(moved).update(test=self.validation, validation=self.validation)  # Already predicted.
        if "outputs" in vars(self):
            vars(moved)["outputs"] = self.outputs.on_validation()
        return moved

    def accuracy(self, where: Row, correct: Array, chosen: np.ndarray) -> Row:
        """The share of `correct`, which is about the test examples `chosen`."""
        labels = np.asarray(self.dataset.test.y)[chosen]
        return rows.accuracy(where, correct, labels, self._groups(chosen))

    def detection(self, where: Row, changed: Prediction, chosen: np.ndarray) -> Iterator[Row]:
        """The AUROC of each score, for `changed` copies against the test examples `chosen`."""
        clean = {name: values[chosen] for name, values in self.test.scores.items()}
        return rows.detection(where, clean, changed.scores, [self._groups(chosen)])

    def _groups(self, chosen: np.ndarray) -> Groups:
        groups = self.dataset.groups.get("test")
        return None if groups is None else np.asarray(groups)[chosen]


Task = Callable[[Any, Key], Outcome]  # It takes a `Subject` or `ModelOutputs`, as it declares.


def balanced_rows(labels: Array, size: int | None) -> np.ndarray:
    """The first examples of each class, taken in turn: the same subset for every method."""
    labels = np.asarray(labels)
    turn = np.empty(len(labels), int)
    for label in np.unique(labels):
        turn[labels == label] = np.arange(np.sum(labels == label))
    return np.argsort(turn, kind="stable")[:size]
