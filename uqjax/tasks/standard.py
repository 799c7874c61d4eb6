"""Tasks on unchanged inputs: calibration, OoD detection, selective prediction and cost."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator

import jax
import numpy as np

from uqjax import _checks, metrics
from uqjax._devices import agree
from uqjax.descriptions import CLASSES, REALS, describe_task
from uqjax.errors import UsageError
from uqjax.methods.convergence import convergence
from uqjax.metrics import tables
from uqjax.metrics.metric import Metric
from uqjax.stats import weighted
from uqjax.tasks import quality, regression
from uqjax.tasks.rows import Outcome, Row, detection, place
from uqjax.tasks.subject import ModelOutputs, Subject, Task
from uqjax.training.inference import chunk_size
from uqjax.types import Array, Dataset, Key, Later, Split

HELD_OUT = "held_out_class"
_RATES = (0.0, 0.01, 0.02, *(round(0.05 * step, 2) for step in range(1, 19)))
_DIAGNOSED = 500
_TIMINGS = 6
_TIMING_SECONDS = 0.003


@describe_task(needs="outputs", validated=True)
def clean(*, num_bins: int = 15, alpha: Later[float] = 0.1) -> Task:
    """Accuracy and calibration on the test set, and the method's own diagnostics.

    Args:
        num_bins: The bins of the ECE.
        alpha: For real targets, how often a conformal interval may miss.
    """
    _checks.count(num_bins=num_bins)
    _checks.positive(alpha=alpha)
    _checks.fraction(alpha=alpha)
    by_kind = {
        CLASSES: functools.partial(_clean, num_bins=num_bins),
        REALS: functools.partial(regression.clean, alpha=alpha),
    }

    def task(subject: Subject | ModelOutputs, key: Key) -> Outcome:
        found = by_kind[subject.outputs.test.prediction.kind](subject.outputs)
        if isinstance(subject, Subject) and subject.method.host.diagnose is not None:
            values = _diagnostics(subject.outputs, subject.method.host.diagnose(subject.model))
            found.rows.extend(Row("clean", name, float(value)) for name, value in values.items())
        return found

    return task


def _clean(outputs: ModelOutputs, num_bins: int) -> Outcome:
    where = place("clean")
    log_probs = outputs.test.prediction.log_probs
    labels = outputs.test.labels
    validation = outputs.validation.prediction.log_probs, outputs.validation.labels
    rows = [
        *quality.of_classes(where, outputs.test, num_bins),
        *_imbalanced(np.asarray(log_probs), labels),
        where.of("adaptive_ece", metrics.ece(log_probs, labels, num_bins, adaptive=True)),
        where.of("validation_accuracy", metrics.accuracy(*validation)),
        where.of("validation_nll", metrics.nll(*validation)),
    ]
    return Outcome(rows, {"log_probs": log_probs, "labels": labels})


def _imbalanced(log_probs: np.ndarray, labels: np.ndarray) -> Iterator[Row]:
    """What a rare class cannot hide in: the mean recall, and for two classes how they are ranked.

    The average precision is that of class 1, as in scikit-learn.
    """
    where, counts = place("clean"), np.bincount(labels)
    correct = log_probs.argmax(axis=1) == labels
    recalls = np.bincount(labels, correct)[counts > 0] / counts[counts > 0]
    yield where.of("balanced_accuracy", recalls.mean())
    if log_probs.shape[1] == len(recalls) == 2:
        odds, positive = log_probs[:, 1] - log_probs[:, 0], labels == 1
        for name, area in (("roc_auc", metrics.auroc), ("average_precision", metrics.aupr)):
            yield where.of(name, area(odds[~positive], odds[positive]))


def _diagnostics(outputs: ModelOutputs, own: dict[str, float]) -> dict[str, float]:
    """A sampler's diagnostics, made to cover the test and OoD inputs, where scores are read."""
    if "chains" not in own:
        return own
    found = [own]
    for each in (outputs.test, *outputs.ood.values()):
        draws = each.prediction.at(slice(_DIAGNOSED)).samples
        found.append(convergence(np.stack(np.split(draws, int(own["chains"])))))
    worst = {"r_hat": max, "effective_sample_size": min, "tail_sample_size": min}
    return own | {name: pick(each[name] for each in found) for name, pick in worst.items()}


@describe_task(needs="answers", validated=True)
def own_metric(function: Callable[..., Array]) -> Task:
    """A function that `uqjax.describe_metric` marks, on the test set and on every shifted one."""
    metric = Metric.of(function)

    def task(outputs: ModelOutputs, key: Key) -> Outcome:
        sets = {place("clean"): outputs.test}
        sets |= {place("shift", *shift): found for shift, found in outputs.shifted.items()}
        return Outcome(
            [
                where.measure(
                    metric, *found.prediction.distribution, found.labels, groups=[found.groups]
                )
                for where, found in sets.items()
            ]
        )

    return task


@describe_task(needs="answers", validated=True)
def ood() -> Task:
    """Detection of each OoD set against the test set, by every score."""

    def task(subject: Subject | ModelOutputs, key: Key) -> Outcome:
        test, rows = subject.outputs.test, list[Row]()
        inside = test.prediction.scores
        arrays = {f"test/{score}": values for score, values in inside.items()}
        for name, found in subject.outputs.ood.items():
            where, outside = place("ood", name), found.prediction.scores
            rows += detection(where, inside, outside, (test.groups, found.groups))
            for score in filter(inside.__contains__, outside):
                for label in ("aupr", "fpr95"):
                    value = tables.DETECTION[label](inside[score], outside[score])
                    rows.append(where._replace(score=score).of(label, value))
                arrays[f"ood/{name}/{score}"] = outside[score]
        return Outcome(rows, arrays)

    return task


@describe_task(needs="outputs", validated=True, kinds=[CLASSES])
def held_out_class(*, label: int = 0) -> Task:
    """`ood` of models trained without the class `label`, whose examples are the OoD set."""
    _checks.count(0, label=label)

    def without(split: Split) -> Split:
        kept = np.asarray(split.y) != label
        return Split(split.x[kept], (split.y - (split.y > label))[kept])

    def variant(data: Dataset) -> Dataset:
        if not label < data.num_classes > 2:
            raise UsageError(f"Holding out class {label} needs that class and two others.")
        splits = {"validation": data.validation, "test": data.test}
        groups = {
            key: np.asarray(data.groups[name])[(split.y == label) == held]
            for name, split in splits.items()
            for key, held in ((name, False), (f"{name}/{HELD_OUT}", True))
            if name in data.groups
        }
        validation, test = ({HELD_OUT: split.x[split.y == label]} for split in splits.values())
        train, choosing, tested = map(without, (data.train, data.validation, data.test))
        rest = Dataset(data.name, train, choosing, tested, data.num_classes - 1, test, data.bounds)
        return dataclasses.replace(rest, validation_ood=validation, groups=groups)

    task = ood()
    vars(task)["variant"] = variant
    return task


@describe_task(needs="answers", validated=True)
def selective(*, rejection_rates: tuple[float, ...] = _RATES) -> Task:
    """The error rate, or mean squared error, left after each score rejects the least certain."""
    for rate in rejection_rates:
        _checks.fraction(rejection_rates=rate)

    def task(subject: Subject | ModelOutputs, key: Key) -> Outcome:
        test, rows = subject.outputs.test, list[Row]()
        errors, chance = test.errors, test.prediction.blind_error(test.labels)
        for score, values in test.prediction.scores.items():
            where = place("selective")._replace(score=score)
            rows.append(
                where.measure(metrics.aurc, values, errors, groups=[test.groups], chance=chance)
            )
            if errors.dtype == bool:  # It is a probability of failure.
                rows.append(where.of("augrc", metrics.augrc(values, errors)))
            risks = metrics.risk_coverage(values, errors).risk  # One sort for all the rates.
            for rate in rejection_rates:
                kept = int(weighted.kept(np.array(len(risks), float), rate))
                rows.append(where._replace(strength=rate).of("error", risks[kept - 1]))
        return Outcome(rows)

    return task


@describe_task(needs="model", timed=True)
def cost(*, num_examples: int = 1024) -> Task:
    """The model's size and prediction time. Times differ from run to run, so they are no rows.

    On a CPU they are processor time, which leaves out the work of other programs.
    """
    _checks.count(num_examples=num_examples)

    def task(subject: Subject, key: Key) -> Outcome:
        clock = time.process_time if jax.default_backend() == "cpu" else time.perf_counter
        x = subject.dataset.test.x
        size = chunk_size(subject.method, subject.model, x)
        x = np.resize(x, (size, *x.shape[1:]))  # So that nothing is padded.
        subject.predict(x[:1])  # Compiles.

        def timing() -> float:
            began, count = clock(), 0
            while count < num_examples / _TIMINGS or agree(clock() - began < _TIMING_SECONDS):
                subject.predict(x)
                count += len(x)
            return (clock() - began) / count

        timings = np.array([timing() for _ in range(_TIMINGS)])
        size = sum(array.size for array in jax.tree.leaves(subject.model))
        summary = {"seconds_per_example": np.median(timings), "parameters": np.array(size)}
        return Outcome([], {**summary, "timings": timings})

    return task
