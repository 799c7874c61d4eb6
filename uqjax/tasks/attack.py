"""Attacks on the method itself, and whether its uncertainty gives the attacks away."""

import dataclasses
import difflib
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from uqjax import _checks, attacks, metrics
from uqjax._compiling import hasty_jit
from uqjax._devices import full_precision
from uqjax.descriptions import CLASSES, LOGIT_SCORES, describe_task
from uqjax.detectors import named
from uqjax.errors import UsageError
from uqjax.tasks.rows import Outcome, Row, place
from uqjax.tasks.subject import Subject, Task, balanced_rows
from uqjax.training import placement
from uqjax.training.inference import chunk_size
from uqjax.types import AnyMethod, Array, Key, Later, LogitsFn, Prediction, PyTree

_GALLERY = 10
_WITH_GRADIENT = 2  # The memory of a gradient, in predictions.
_FALSE_ALARMS = 0.05
_SCORES = (*LOGIT_SCORES, *named.NAMES, "distance", "variance", "negative_spread", "spread")
_READOUTS = ("mean_probability", "mean_logits", "one_draw")


@describe_task(kinds=[CLASSES])
def attack(
    factory: Callable[..., Any],
    condition: str,
    *,
    strengths: tuple[float, ...] = (0.1,),
    num_examples: int | None = 500,
    score: str | None = None,
    readout: Later[str] = "mean_probability",
    true_labels: Later[bool] = True,
) -> Task:
    """Runs `factory(eps, bounds=...)` at each strength, and scores it against the true labels.

    Args:
        factory: Makes an attack of `uqjax.attacks`'s form. One that takes `score_fn` is adaptive.
        condition: What the rows are labelled with.
        strengths: The radii.
        num_examples: The size of the class-balanced part of the test set; None attacks it all.
        score: What an adaptive attack keeps low. By default the method's own score. A method that
            lacks it gets no rows.
        readout: What the attack sees of a method's samples: the `mean_probability` that decides,
            or, as many published attacks do, their `mean_logits` or `one_draw`.
        true_labels: Without them the attack moves away from the method's own answers, and so may
            mend a mistake.
    """
    if not strengths:
        raise UsageError("strengths is empty: give at least one radius.")
    _checks.one_of("readout", readout, _READOUTS)
    if num_examples is not None:
        _checks.count(num_examples=num_examples)
    if score is not None and difflib.get_close_matches(score, _SCORES, cutoff=0.7):
        _checks.one_of("score", score, _SCORES)  # An unlike name may be a user's own score.
    adaptive = "score_fn" in inspect.signature(factory).parameters
    for eps in strengths:  # Bad settings surface now, before any training.
        factory(eps, bounds=None, **({"score_fn": lambda key, x: x} if adaptive else {}))

    def task(subject: Subject, key: Key) -> Outcome:
        dataset, method = subject.dataset, subject.method
        settings: dict[str, Any] = {"bounds": dataset.bounds}
        arrays: dict[str, Array] = {}
        if adaptive:
            watched = score or subject.own_score()
            if watched not in subject.test.scores:
                return Outcome([])
            settings["score_fn"] = method.score_fn(subject.model, watched)
            arrays["watched"] = np.array(watched)
        chosen = balanced_rows(dataset.test.y, num_examples)
        x, y = dataset.test.x[chosen], dataset.test.y[chosen]
        answers = subject.test.point[chosen]
        rows = [subject.accuracy(place("attack", condition, 0.0), answers == y, chosen)]
        logits_fn = method.logits_fn(subject.model)
        if readout != "mean_probability":
            samples = _SampleLogits(method.predict, 1 if readout == "one_draw" else None)
            logits_fn = jax.tree_util.Partial(samples, subject.model)
        labels = y if true_labels else answers
        radii = [eps for eps in dict.fromkeys(strengths) if eps]
        counts: list[int] = []
        # On a table, attacking some rows twice is quicker than compiling for another size.
        compiled = min(subject.tested, num_examples or subject.tested) if x.ndim == 2 else 0
        padded = np.arange(max(len(x), compiled)) % len(x)

        def progress(finished: int) -> None:
            counts.append(finished)
            subject.progress(sum(counts), len(radii) * len(padded))

        for eps in radii:
            run = within_memory(factory(eps, **settings), method, subject.model, x)
            accepted = inspect.signature(run).parameters
            options = {"progress": progress, "mesh": placement.device_mesh()}
            options = {name: value for name, value in options.items() if name in accepted}
            x_adv = np.asarray(run(key, logits_fn, x[padded], labels[padded], **options))[: len(x)]
            outcome = judge(subject, place("attack", condition, eps), chosen, x_adv)
            rows += outcome.rows
            arrays |= outcome.arrays
        return Outcome(rows, arrays)

    return task


@dataclasses.dataclass(frozen=True)
class _SampleLogits:
    """The mean logits of the first `count` samples. Equal ones share a compiled attack."""

    predict: Callable[[PyTree, Key, jax.Array], Prediction]
    count: int | None

    def __call__(self, model: PyTree, key: Key, x: jax.Array) -> jax.Array:
        return self.predict(model, key, x).logits[: self.count].mean(0)


def within_memory(run: Any, method: AnyMethod, model: PyTree, x: Array) -> Any:
    """A built-in attack with chunks that fit an accelerator's memory; any other as it is."""
    if placement.on_cpu() or not isinstance(run, attacks.Attack):
        return run
    # A score may be random where the decision is not, and is a pass of its own.
    passes = 2 * run.eot if run.score_fn else run.eot if method.stochastic else 1
    fits = chunk_size(method, model, x, _WITH_GRADIENT * passes)
    return dataclasses.replace(run, batch_size=min(run.batch_size, fits))


def judge(subject: Subject, where: Row, chosen: np.ndarray, x_adv: np.ndarray) -> Outcome:
    """Scores adversarial versions of the test examples `chosen`, with a fresh prediction.

    Besides `auroc` over all of them, each score gets `auroc_fooled` over the misclassified ones,
    and `undetected`: the share that is wrong and raises no alarm, at the threshold that gives 5%
    false alarms on validation data.
    """
    x, y = subject.dataset.test.x[chosen], subject.dataset.test.y[chosen]
    prediction = subject.predict(x_adv)
    correct = prediction.point == y
    distances = np.linalg.norm((x_adv - x).reshape(len(x), -1), axis=1)
    rows = [
        subject.accuracy(where, correct, chosen),
        where.of("l2", distances.mean()),
        where.of("max_l2", distances.max()),
        where.of("unmoved", np.mean(distances == 0)),
        *subject.detection(where, prediction, chosen),
    ]
    for score, values in prediction.scores.items():
        at, known = where._replace(score=score), subject.validation.scores[score]
        threshold = np.quantile(known, 1 - _FALSE_ALARMS, method="higher")
        rows.append(at.of("undetected", np.mean(~correct & (values <= threshold))))
        if not correct.all():
            clean = subject.test.scores[score][chosen]
            rows.append(at.of("auroc_fooled", metrics.auroc(clean, values[~correct])))
    shown = slice(_GALLERY if x.ndim > 2 or x.shape[1] > 2 else None)
    arrays = {"x": x[shown], "y": y[shown], "x_adv": x_adv[shown]}
    return Outcome(rows, arrays | {"predicted": prediction.point[shown]})


@describe_task(kinds=[CLASSES])
def gradients(*, num_examples: int = 64) -> Task:
    """The share of test inputs with a zero or non-finite gradient, which would blind an attack."""
    _checks.count(num_examples=num_examples)

    def task(subject: Subject, key: Key) -> Outcome:
        test = subject.dataset.test
        chosen = balanced_rows(test.y, num_examples)
        logits_fn, gradient = subject.method.logits_fn(subject.model), _compiled_gradient()
        size = chunk_size(subject.method, subject.model, test.x, _WITH_GRADIENT)
        parts = np.split(chosen, range(size, len(chosen), size))
        slopes = np.concatenate([gradient(logits_fn, key, test.x[p], test.y[p]) for p in parts])
        slopes = slopes.reshape(len(chosen), -1)
        useless = ~slopes.any(axis=1) | ~np.isfinite(slopes).all(axis=1)
        return Outcome([Row("attack", "zero_gradients", float(useless.mean()))])

    return task


@functools.cache
def _compiled_gradient() -> Callable[..., jax.Array]:
    """It runs once for each model, so on a CPU optimising it would take longer than running it."""
    return hasty_jit(_margin_gradient, level=0) if placement.on_cpu() else jax.jit(_margin_gradient)


@full_precision
def _margin_gradient(logits_fn: LogitsFn, key: Key, x: jax.Array, y: jax.Array) -> jax.Array:
    def margin(x: jax.Array) -> jax.Array:
        logits = logits_fn(key, x)
        true = jax.nn.one_hot(y, logits.shape[-1], dtype=bool)
        return jnp.sum(logits, where=true) - jnp.where(true, -jnp.inf, logits).max(axis=-1).sum()

    return jax.grad(margin)(x)
