"""Turns a config into jobs. Every mistake in it surfaces here, before any training."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from uqjax import tasks
from uqjax.descriptions import TaskDescription, description
from uqjax.errors import UsageError
from uqjax.methods import detected
from uqjax.methods.deterministic import classifier, example
from uqjax.methods.likelihood import Gaussian
from uqjax.metrics import tables
from uqjax.nets.backbone import as_linen
from uqjax.registry import lookup
from uqjax.sources import used_by
from uqjax.store.fingerprint import fingerprint
from uqjax.study import blocks, features, trials
from uqjax.study.blocks import Block
from uqjax.study.datasets import check_suited
from uqjax.study.display import Display
from uqjax.study.jobs import Data, Step, TrainingJob
from uqjax.study.method_specs import check_own_keys, named, specify
from uqjax.tasks.standard import own_metric
from uqjax.training import Recipe
from uqjax.training.folds import across_folds
from uqjax.types import (
    AnyMethod,
    Baseline,
    Bounds,
    Dataset,
    Matcher,
    Method,
    RetrievalDataset,
    Units,
)

# Raise one of these when a change to the code outdates what earlier releases stored.
_TRAINING_REVISION = 1
_EVALUATION_REVISION = 1
TRAINED_BLOCKS = ("method", "backbone", "training")
_COLUMNS_OF_CLEAN = *tables.CLASSES, *tables.REAL, *tables.INTERVALS, "balanced_accuracy", "roc_auc"
_STANDARD = Gaussian(Units(0.0, 1.0))


def plan(
    config: Block,
    names: Sequence[str],
    loaded: Sequence[Data] = (),
    sources: list[str] | None = None,
    display: Display | None = None,
) -> list[TrainingJob]:
    """The jobs of the named methods, one for each variant.

    `loaded` data is not read again. `sources` are the texts that `sources.used_by` knows.
    """
    if not names:
        raise UsageError("No method is named. Give at least one.")
    for name in names:  # Before any data is loaded.
        specify(config, name)
    for name in config["method"]:  # A misspelt block would otherwise go unnoticed.
        check_own_keys(config, name)
    builder = _Builder(config, loaded, [] if sources is None else sources, display or Display(True))
    jobs = [job for name in dict.fromkeys(names) for job in builder.jobs(name)]
    tested = (block for job in jobs for block in job.spec["tasks"].values())
    if len({fingerprint(block) for block in tested if block["name"] == "held_out_class"}) > 1:
        raise UsageError("Methods are ranked on one held-out class. Run a study for each class.")
    return jobs


def about(factory: Callable[..., tasks.Task]) -> TaskDescription:
    """What a task says that it needs."""
    return description(factory, TaskDescription())


def steps(
    spec: Block,
    context: object,
    sources: Sequence[str] = (),
    proxy: object = None,
    twice: bool = False,
) -> Iterator[Step]:
    """A job's tasks, attacks and metrics. Attacks run on validation data too if `twice`."""
    blocks = [(g, label, block) for g in ("tasks", "attacks") for label, block in spec[g].items()]
    blocks += [
        ("metrics", name.rpartition(":")[2], {"name": name}) for name in spec.get("metrics", ())
    ]
    for group, label, block in blocks:
        with _blame(f"config.{group}.{label}"):
            if group == "tasks":
                task, needs = _build("task", block), about(lookup("task", block["name"]))
            elif group == "attacks":
                task, needs = _attack(label, block), about(tasks.attack)._replace(validated=twice)
            else:
                task, needs = own_metric(lookup("metric", block["name"])), about(own_metric)
                if label in _COLUMNS_OF_CLEAN:
                    raise UsageError(
                        f"{label} is a built-in metric. Give the function another name."
                    )
                label = f"metric_{label}"
        code = proxy if block["name"] == "proxy_pgd" else used_by(block["name"], sources)
        mark = fingerprint(
            context, label, block, code, *["validated"] * (twice and group == "attacks")
        )
        yield Step(label, task, mark, needs)


def build_method(spec: Block, num_classes: int, bounds: Bounds) -> AnyMethod:
    """The method that one variant's settings describe. With 0 classes it is in standard units."""
    recipe = Recipe(**spec["training"] | {"adversarial_bounds": bounds})
    backbone = as_linen(_build("backbone", spec["backbone"]))
    method = _build("method", spec["method"], backbone, num_classes or _STANDARD, recipe)
    if not isinstance(method, AnyMethod):
        raise UsageError(f"{spec['method']['name']} must return a uqjax.types.Method.")
    return method


def build_with(spec: Block, num_classes: int, bounds: Bounds, /, **values: Any) -> Method:
    """`build_method` with other values, which may be traced, under paths such as `method.rate`."""
    method = build_method(blocks.assign(spec, values), num_classes, bounds)
    if isinstance(method, Baseline):
        raise UsageError("A baseline tunes itself, and takes no tune block.")
    return method


def in_units(method: AnyMethod, dataset: Dataset) -> AnyMethod:
    """A method in the units of a data set's targets, if those are real."""
    log = getattr(dataset, "log_targets", False)
    return method.with_host(units=method.host.units.refitted(dataset.train.y, log))


def _build(kind: str, block: Block, *args: Any) -> Any:
    factory = lookup(kind, block["name"])
    return factory(*args, **blocks.arguments(block, factory))


def _load(block: Block) -> Data:
    return Data.of(block, _build("dataset", block))


@contextlib.contextmanager
def _blame(what: str, errors: Any = (ValueError, TypeError)) -> Iterator[None]:
    """Names the block at fault. Flax and JAX reject bad settings with the default `errors`."""
    try:
        yield
    except errors as error:
        raise UsageError(f"In {what}: {error}") from error


class _Builder:
    """Builds jobs, and shares the data sets and compiled methods that they have in common."""

    def __init__(
        self, config: Block, loaded: Sequence[Data], sources: list[str], display: Display
    ) -> None:
        self._config, self._sources, self._display = config, sources, display
        loaded = [*loaded, *(data.images for data in loaded if data.images)]
        self._built: dict[str, Any] = {fingerprint(data.block): data for data in loaded}

    def jobs(self, name: str, children: tuple[str, ...] = ()) -> list[TrainingJob]:
        if name in children:
            raise UsageError(f"config.method.{name}.parent leads back to {name}.")
        jobs = []
        for variant, spec in specify(self._config, name).items():
            parents = self.jobs(spec["parent"], (*children, name)) if spec["parent"] else []
            data = self._data(spec["dataset"], spec.get("shifts"))
            if getattr(data.dataset, "shifted", ()) and "shift" not in self._config["tasks"]:
                spec["tasks"] = {"shift": {"name": "shift"}} | spec["tasks"]
            if frozen := spec.get("frozen"):
                features.check(name, spec)
                with _blame("config.frozen", UsageError):
                    through = functools.partial(data.through, frozen, self._display)
                    data = self._once(data.block | {"frozen": frozen}, through)
            jobs.append(self._job(name, variant, spec, data, _parent(name, spec, parents)))
        return jobs

    def _data(self, block: Block, shifts: Block | None = None) -> Data:
        def shifted() -> Data:
            plain = self._data(block)
            with _blame("config.shifts", UsageError):
                return plain.shifted(shifts or {})

        if shifts:
            return self._once(block | {"shifts": shifts}, shifted)
        with _blame("config.dataset", UsageError):
            return self._once(block, functools.partial(_load, block))

    def _job(
        self, name: str, variant: str, spec: Block, data: Data, parent: TrainingJob | None
    ) -> TrainingJob:
        with _blame(f"the settings of {name}"):
            check_suited(data.dataset, spec)
            method, identity = self._method(spec, data)
            if data.folds and isinstance(method, Baseline):
                raise UsageError("Data with folds takes no baseline, which is fitted only once.")
            if data.folds:
                method, identity = self._across_folds(name, spec, data, identity)
            method = in_units(method, data.dataset)
            if isinstance(data.dataset, RetrievalDataset) != isinstance(method, Matcher):
                kind = "matches embeddings" if isinstance(method, Matcher) else "classifies"
                raise UsageError(f"This method {kind}, which does not suit {data.dataset.name}.")
            added = detected.checked(method, spec.get("detectors", ()))
        with _blame("the settings of the proxy"):
            plain, proxy = self._method(self._proxy_spec(), data)
        origin = data.train_fingerprint, parent and parent.fingerprint
        tuned_on = [data.dataset.validation] if isinstance(method, Baseline) else []
        trained = fingerprint(_TRAINING_REVISION, name, identity, origin, *tuned_on)
        scoring = spec["temperature"], self._config["bootstrap"], *added
        scoring += ("calibrated",) * spec.get("calibrate", False)
        context = _EVALUATION_REVISION, trained, data.fingerprint, *scoring
        own = (spec[key]["name"] for key in ("method", "backbone") if ":" in spec[key]["name"])
        code = {each: fingerprint(used_by(each)) for each in own}
        job = TrainingJob(name, variant, spec, trained, (), data, method, plain, parent, code)
        found = steps(spec, context, self._sources, proxy, self._config["validate_attacks"])
        varied = (step._replace(job=self._variant(job, step.label, step.task)) for step in found)
        with _blame("config.tasks", UsageError):
            return dataclasses.replace(job, steps=tuple(varied))

    def _variant(self, job: TrainingJob, label: str, task: tasks.Task) -> TrainingJob | None:
        """The job of a task that has a `variant`: a function that changes the data."""
        if (change := getattr(task, "variant", None)) is None:
            return None
        if job.parent is not None:
            raise UsageError(f"{job.name} starts from a parent, which has seen all the data.")
        identity = job.data.fingerprint, job.spec["tasks"][label]
        data = self._once(identity, lambda: Data.of(job.data.block, change(job.data.dataset)))
        return self._job(
            job.name, label, job.spec | {"tasks": {}, "attacks": {}, "metrics": ()}, data, None
        )

    def _once(self, identity: Any, build: Callable[[], Any]) -> Any:
        key = fingerprint(identity)
        if key not in self._built:
            self._built[key] = build()
        return self._built[key]

    def _method(self, spec: Block, data: Data) -> tuple[Any, Any]:
        """A method and what identifies it. Equal ones are one object, and so compile once."""
        num_classes, x = data.dataset.num_classes, example(data.dataset.train)

        def try_backbone() -> str:
            network = classifier(_build("backbone", spec["backbone"]), num_classes or _STANDARD)
            jax.eval_shape(network.init, jax.random.key(0), x)
            return fingerprint(network.pretrained())

        weights = self._once((spec["backbone"], x.shape), try_backbone)
        sources = [used_by(spec[key]["name"], self._sources) for key in ("method", "backbone")]
        settings = [spec[key] for key in TRAINED_BLOCKS]
        identity = [settings, sources, weights, num_classes, data.bounds]
        if _has_own_layers(spec, x):
            identity.append("every layer")
        return self._once(identity, lambda: build_method(spec, num_classes, data.bounds)), identity

    def _across_folds(self, name: str, spec: Block, data: Data, own: Any) -> tuple[Method, Any]:
        """As `_method`, for a method that is tuned inside each fold. `own` is its identity."""
        tried = [*map(trials.by_path, trials.asked(self._config, name))] or [{}]
        build = functools.partial(build_with, spec, data.dataset.num_classes, data.bounds)
        return self._once([own, tried], lambda: across_folds(build, tried)), [own, tried]

    def _proxy_spec(self) -> Block:
        """A plain network, by default of the study's backbone and recipe, whatever the target's."""
        config = self._config
        training = {**config["training"], "adversarial_eps": 0.0, **config["proxy_training"]}
        where = "proxy_backbone" if config["proxy_backbone"] else "backbone"
        spec = {
            "method": {"name": "deterministic"},
            "backbone": named("backbone", where, config[where]),
            "training": blocks.complete("proxy_training", training, Recipe),
        }
        return next(blocks.variants(spec))[1]


def _has_own_layers(spec: Block, x: jax.Array) -> bool:
    """Whether dropout, flipout or a spectral bound reaches layers that format 1 left out."""
    wraps = spec["method"]["name"] in ("dropout", "mc_dropout", "bnn_vi", "sngp")
    if not wraps or ":" not in spec["backbone"]["name"]:
        return False
    network, layers = classifier(_build("backbone", spec["backbone"]), 2), []
    jax.eval_shape(lambda: layers.extend(network.layers(network.init(jax.random.key(0), x), x)))
    return not all(layer.plain for layer in layers)


def _parent(name: str, spec: Block, candidates: list[TrainingJob]) -> TrainingJob | None:
    """The variant of the parent method that has this job's data and, if need be, its backbone."""
    if not candidates:
        return None
    candidates = [job for job in candidates if not job.variant] or candidates
    for block in ("dataset", "backbone", "training"):
        candidates = [job for job in candidates if job.spec[block] == spec[block]] or candidates
    if len({job.fingerprint for job in candidates}) > 1:
        raise UsageError(f"{name} starts from {spec['parent']}, so that method cannot be swept.")
    return candidates[0]


def _attack(label: str, block: Block) -> tasks.Task:
    factory = lookup("attack", block["name"])
    if factory is tasks.proxy_pgd:
        return factory(label, **blocks.arguments(block, factory))
    bound = functools.partial(factory, **blocks.arguments(block, factory))
    return tasks.attack(bound, label, **blocks.arguments(block, tasks.attack))
