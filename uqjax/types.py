"""The core types that every layer shares."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, Self, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from uqjax.descriptions import CLASSES, REALS, VARIANCE_SCORES, Kind, kind_of
from uqjax.errors import UsageError

__all__ = [
    "Baseline",
    "Dataset",
    "Embedding",
    "Host",
    "Matcher",
    "Method",
    "Mixture",
    "Outputs",
    "Prediction",
    "RetrievalDataset",
    "RetrievalSet",
    "Split",
    "Views",
]

Array: TypeAlias = jax.Array | np.ndarray
Key: TypeAlias = jax.Array
PyTree: TypeAlias = Any
Variables: TypeAlias = dict[str, Any]
Json: TypeAlias = dict[str, Any]
Index: TypeAlias = np.ndarray | slice
Bounds: TypeAlias = tuple[float, float] | None
LogitsFn: TypeAlias = Callable[[Key, jax.Array], jax.Array]

_LOG_REACH, _LOG_SCALE = 8.0, 3.0  # In deviations of the logarithms, and in logarithms.
_T = TypeVar("_T")
# Marks a setting that was added after a release. At its default it is left out of fingerprints,
# so that what the release stored is reused.
Later: TypeAlias = Annotated[_T, "later"]


class Split(NamedTuple):
    """Inputs `[N, ...]` with their integer labels, or real targets, `[N]`."""

    x: Array
    y: Array


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A classification or regression problem, held on the host.

    Attributes:
        name: What the results are labelled with.
        train: Inputs in their natural range: float32 `[N, H, W, C]` in [0, 1] for images.
        validation: For every choice that depends on results.
        test: For reported numbers only.
        num_classes: Labels lie in `range(num_classes)`. 0 means that they are real targets.
        ood: Out-of-distribution inputs by name.
        bounds: The range that attacks must keep inputs in, or None.
        class_names: One for each class, or empty.
        validation_ood: Counterparts of `ood` on which scores and methods are chosen.
        groups: Labels `[N]` that dependent examples share, so that intervals count them once. The
            keys are the splits' names, for an OoD set `validation/NAME` and `test/NAME`, and for a
            shifted one `shifted/NAME`.
        calibration: Examples that take part in no choice, from which thresholds are set. Without
            them the validation examples serve.
        log_targets: Whether the targets are positive and skewed, so that networks are to learn
            their logarithms. Predictions and metrics stay in the targets' own units.
        shifted: Labelled sets from other conditions than the test set's, by name and severity.
        folds: Several splits of the same examples, with equal sizes. In a study, seed `i` trains,
            tunes and is tested on fold `i`, counted round.
    """

    name: str
    train: Split
    validation: Split
    test: Split
    num_classes: int
    ood: Mapping[str, Array] = dataclasses.field(default_factory=dict)
    bounds: Bounds = None
    class_names: tuple[str, ...] = ()
    validation_ood: Mapping[str, Array] = dataclasses.field(default_factory=dict, kw_only=True)
    groups: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict, kw_only=True)
    folds: Sequence["Dataset"] = dataclasses.field(default=(), kw_only=True)
    log_targets: bool = dataclasses.field(default=False, kw_only=True)
    calibration: Split | None = dataclasses.field(default=None, kw_only=True)
    shifted: Mapping[str, Mapping[float, Split]] = dataclasses.field(
        default_factory=dict, kw_only=True
    )

    @property
    def kind(self) -> Kind:
        return kind_of(self.num_classes)


class Views(NamedTuple):
    """Images, uint8 `[N, H, W, C]`, with who each shows and which camera took it, both `[N]`."""

    x: np.ndarray
    identities: np.ndarray
    cameras: np.ndarray


class RetrievalSet(NamedTuple):
    """Images to look up, and the different images that they are looked up in."""

    query: Views
    gallery: Views


@dataclasses.dataclass(frozen=True)
class RetrievalDataset:
    """A retrieval problem, held on the host. Its images are uint8, and may be memory-mapped.

    Attributes:
        name: What the results are labelled with.
        train: Images `[N, H, W, C]` with labels in `range(num_classes)`.
        validation: Sets of held-out training data by name; empty if none was held out.
        test: Sets by name, `clean` among them. Their identities are not training labels.
        num_classes: The number of training identities.
    """

    name: str
    train: Split
    validation: Mapping[str, RetrievalSet]
    test: Mapping[str, RetrievalSet]
    num_classes: int


class Prediction(NamedTuple):
    """What a classifier says about `N` inputs.

    Attributes:
        logits: `[S, N, C]`, one slice for each member or posterior draw.
        log_probs: `[N, C]`, the distribution that decisions are made from.
        scores: `[N]` arrays by name. Larger always means less certain, and a score that the
            method does not define is absent.
    """

    logits: Array
    log_probs: Array
    scores: dict[str, Array]

    @property
    def kind(self) -> Kind:
        return CLASSES

    @property
    def distribution(self) -> tuple[Array, ...]:
        """What a metric takes before the labels."""
        return (self.log_probs,)

    @property
    def samples(self) -> np.ndarray:
        """`[S, N, ...]`, all that tells the samples apart. A shift of every logit does not."""
        centred = np.asarray(self.logits - self.logits.mean(-1, keepdims=True))
        return centred[..., :1] if centred.shape[-1] == 2 else centred

    @property
    def point(self) -> Array:
        """The answer to each input, `[N]`."""
        return self.log_probs.argmax(axis=-1)

    def errors(self, labels: Array) -> np.ndarray:
        """Whether each answer is wrong."""
        return np.asarray(self.point) != np.asarray(labels)

    def blind_error(self, labels: Array) -> float:
        """The least mean error of a model that ignores its input."""
        return 1 - np.bincount(labels).max() / len(labels)

    def at(self, rows: Index) -> "Prediction":
        """That of some of the inputs."""
        scores = {name: values[rows] for name, values in self.scores.items()}
        decided = self.log_probs if self.log_probs is None else self.log_probs[rows]
        return Prediction(self.logits[:, rows], decided, scores)


class Mixture(NamedTuple):
    """What a regression model says about `N` inputs: an equal mixture of Gaussians.

    Attributes:
        mean: `[S, N]`, one row for each member or posterior draw.
        scale: `[S, N]` standard deviations.
        scores: As those of a `Prediction`.
    """

    mean: Array
    scale: Array
    scores: dict[str, Array]

    @property
    def kind(self) -> Kind:
        return REALS

    @property
    def distribution(self) -> tuple[Array, Array]:
        return self.mean, self.scale

    @property
    def samples(self) -> np.ndarray:
        return np.stack(self.distribution, axis=-1)

    @property
    def point(self) -> Array:
        return self.mean.mean(0)

    def errors(self, labels: Array) -> np.ndarray:
        """The squared error of each answer."""
        return np.square(self.point - labels)

    def blind_error(self, labels: Array) -> float:
        return float(np.var(labels))

    def at(self, rows: Index) -> "Mixture":
        scores = {name: values[rows] for name, values in self.scores.items()}
        return type(self)(self.mean[:, rows], self.scale[:, rows], scores)

    def normal(self) -> "Mixture":
        """The distribution of `warp(y)`, whose components are Gaussian."""
        return self

    def warp(self, y: Array) -> Array:
        return y

    def unwarp(self, value: Array) -> Array:
        return value

    def slope(self, y: Array) -> Array:
        """The derivative of `warp`."""
        return y * 0 + 1


class LogMixture(Mixture):
    """An equal mixture of log-normal distributions, given by their own means and deviations."""

    def normal(self) -> Mixture:
        xp = self.mean.__array_namespace__()
        variance = xp.log1p((self.scale / self.mean) ** 2)
        return Mixture(xp.log(self.mean) - variance / 2, xp.sqrt(variance), self.scores)

    def warp(self, y: Array) -> Array:
        xp = y.__array_namespace__()
        return xp.log(xp.maximum(y, np.finfo(np.float32).tiny))

    def unwarp(self, value: Array) -> Array:
        return value.__array_namespace__().exp(value)

    def slope(self, y: Array) -> Array:
        return self.unwarp(-self.warp(y))


Predicted: TypeAlias = Prediction | Mixture


class Units(NamedTuple):
    """The mean and the deviation of real targets, by which networks see them standardised.

    With `log`, they are those of the targets' logarithms.
    """

    shift: float
    scale: float
    log: bool = False

    @classmethod
    def of(cls, y: ArrayLike, log: bool = False) -> "Units":
        """The units of training targets, which must vary."""
        y = cls(0, 1, log).warp(y)
        if not np.ptp(y) > 4 * np.spacing(abs(y).max()):
            raise UsageError(
                f"The target is {y[0]:g} in every training row: nothing can be learned."
            )
        return cls(float(y.mean()), float(y.std()), log)

    def warp(self, y: ArrayLike) -> np.ndarray:
        """Targets on the scale on which their noise is taken to be Gaussian."""
        return np.log(as_targets(y)) if self.log else as_targets(y)

    def standard(self, y: ArrayLike) -> np.ndarray:
        """Targets as a network learns them."""
        return ((self.warp(y) - self.shift) / self.scale).astype(np.float32)

    def restored(self, standard: Mixture) -> Mixture:
        """A network's prediction in the targets' own units. On the host that is in float64."""
        mean, scale, scores = jax.tree.map(lambda a: a.astype(float), standard)
        mean, scale = mean * self.scale + self.shift, scale * self.scale
        if not self.log:
            squared = {k: v * self.scale**2 for k, v in scores.items() if k.endswith("variance")}
            return Mixture(mean, scale, scores | squared)
        # Far from the data a network's answer has no bound, and its exponential would overflow.
        xp, reach = mean.__array_namespace__(), _LOG_REACH * self.scale
        variance = scale.clip(0, _LOG_SCALE) ** 2
        mean = xp.exp(mean.clip(self.shift - reach, self.shift + reach) + variance / 2)
        scale = mean * xp.sqrt(xp.expm1(variance))
        # The parts of the variance keep the shares that they have on the logarithmic scale.
        growth = (mean.var(0) + (scale**2).mean(0)) / scores.get("total_variance", 1)
        parts = {k: v * growth for k, v in scores.items() if k in VARIANCE_SCORES}
        return LogMixture(mean, scale, scores | parts)

    def refitted(self, y: Array, log: bool = False) -> "Units":
        """Units for these training targets."""
        return self.of(y, log)

    def classes(self, y: Array) -> np.ndarray:
        """For what is fitted class by class: all real targets count as one."""
        return np.zeros(len(y), int)

    @property
    def dtype(self) -> type[np.generic]:
        """That of `standard`."""
        return np.float32


class Labels(NamedTuple):
    """The counterpart of `Units` for classes. It converts nothing, and is empty and so false."""

    def standard(self, y: Array) -> np.ndarray:
        if (y := np.asarray(y)).dtype.kind not in "iu" or (y < 0).any():
            raise UsageError(
                "Labels must be integers from 0 up. For real targets, give the method "
                "uqjax.Gaussian.of(y) in place of num_classes."
            )
        return y.astype(np.int32)

    def restored(self, standard: _T) -> _T:
        return standard

    def warp(self, y: Array) -> Array:
        return y

    def refitted(self, y: Array, log: bool = False) -> "Labels":
        return self

    def classes(self, y: Array) -> np.ndarray:
        return np.asarray(y)

    @property
    def dtype(self) -> type[np.generic]:
        return np.int32


def as_targets(y: ArrayLike) -> np.ndarray:
    """Finite float64 targets `[N]`, from that or from `[N, 1]`."""
    y = np.asarray(y)
    if y.dtype.kind not in "biuf" or y.shape[1:] not in ((), (1,)) or not y.ndim or not y.size:
        raise UsageError(f"Targets must be one number for each example, got {y.dtype} {y.shape}.")
    if not (finite := np.isfinite(y := y.reshape(-1).astype(np.float64))).all():
        raise UsageError(f"Target {finite.argmin()} is missing or infinite: {y[finite.argmin()]}.")
    return y


class Outputs(NamedTuple):
    """What any model said about one set of examples, with what is known of those examples.

    Attributes:
        prediction: A `Prediction`, or for real targets a `Mixture`. A saved training set may have
            none, and a saved one has no `log_probs` or scores until it is scored.
        labels: `[N]`, unless the examples are out of distribution.
        groups: `[N]` labels that dependent examples share.
        features: `[M, N, D]`, the inputs of the last layer of each of its `M` networks.
        classes: The names of the logits' columns, if they were saved with any.
        source: What messages call it.
    """

    prediction: Any
    labels: Any = None
    groups: np.ndarray | None = None
    features: np.ndarray | None = None
    classes: tuple = ()
    source: str = ""

    @property
    def size(self) -> int:
        return (self.prediction or [self.features])[0].shape[1]

    @property
    def errors(self) -> np.ndarray:
        return self.prediction.errors(self.labels)

    def at(self, rows: Index) -> "Outputs":
        """Some of the examples."""
        labels, groups = (a if a is None else a[rows] for a in (self.labels, self.groups))
        features = None if self.features is None else self.features[:, rows]
        prediction = self.prediction and self.prediction.at(rows)
        return Outputs(prediction, labels, groups, features, self.classes, self.source)


class Embedding(NamedTuple):
    """A diagonal Gaussian for each of `N` inputs.

    Attributes:
        mean: `[N, D]`.
        scale: `[N, D]` standard deviations, or None for a point embedding.
        scores: `[N]` arrays by name. Larger always means less certain.
    """

    mean: jax.Array
    scale: jax.Array | None
    scores: dict[str, jax.Array]


class Host(NamedTuple):
    """What a method does outside compiled programs. None of it causes a compilation.

    Attributes:
        units: What its functions see of the targets. `uqjax.fit` converts to them, and
            `uqjax.predict` converts back.
        pretrained: `() -> start`, called here so that weights never become constants.
        check: `data -> None`, which raises `UsageError` for unsuitable training data.
        feed: `(generator, data) -> rows`: the fixed number of training examples that one round
            sees, for data that does not fit the device. By default it sees them all.
        diagnose: `model -> {name: value}`, such as a sampler's R-hat.
    """

    units: Units | Labels = Labels()
    pretrained: Callable[[], PyTree] = lambda: None
    check: Callable[[Split], None] = lambda data: None
    feed: Callable[[np.random.Generator, Split], np.ndarray] | None = None
    diagnose: Callable[[PyTree], dict[str, float]] | None = None


class _Predicts:
    """What is done alike with a `Method` and a `Baseline`."""

    predict: Callable[[PyTree, Key, jax.Array], Any]
    host: Host

    def _replace(self, **fields: Any) -> Self:
        return type(self)(**vars(self) | fields)

    def with_host(self, **fields: Any) -> Self:
        """A copy with these fields of its `Host` replaced."""
        return self._replace(host=self.host._replace(**fields))

    def on_device(self) -> Self:
        """What programs depend on. Methods that differ on the host, as in units, share them."""
        return self._replace(host=Host())

    def logits_fn(self, model: PyTree) -> LogitsFn:
        """The differentiable `(key, x) -> [N, C]` log of the mean prediction, for attacks."""
        # A `predict` that only adds scores has that of the method inside, and shares its programs.
        if inner := getattr(self.predict, "logits_fn", None):
            return inner(model)
        return jax.tree_util.Partial(_Readout(self.predict), model)

    def score_fn(self, model: PyTree, score: str) -> LogitsFn:
        """The differentiable `(key, x) -> [N]` uncertainty, for adaptive attacks."""
        return jax.tree_util.Partial(_Readout(self.predict, score), model)


@dataclasses.dataclass(frozen=True)
class Method(_Predicts):
    """An uncertainty method as pure functions; `uqjax.fit` drives them.

    Attributes:
        init: `(key, data, start) -> state`. `start` is None, or variables to begin from.
        advance: `(state, key, data, index) -> (state, loss)`, one round of training or sampling.
        finalize: `(state, key, data) -> model`, all that prediction needs.
        predict: `(model, key, x) -> Prediction`, or for real targets a `Mixture`.
        num_rounds: How often `advance` is to be called.
        stochastic: Whether the `log_probs` of a prediction depend on its key.
        features: `(model, x) -> [M, N, D]`, the inputs of the last layer of each of its `M`
            networks. Post-hoc detectors score them.
        embed: `(model, x) -> Embedding`, if the method has one.
        host: What it does outside compiled programs.
    """

    init: Callable[[Key, Split, PyTree], PyTree]
    advance: Callable[[PyTree, Key, Split, jax.Array], tuple[PyTree, jax.Array]]
    finalize: Callable[[PyTree, Key, Split], PyTree]
    predict: Callable[[PyTree, Key, jax.Array], Any]
    num_rounds: int
    stochastic: bool = False
    features: Callable[[PyTree, jax.Array], jax.Array] | None = None
    embed: Callable[[PyTree, jax.Array], Embedding] | None = None
    host: Host = Host()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Matcher(Method):
    """A method whose `predict` gives an `Embedding`, for verification and retrieval.

    Attributes:
        match: `(model, key, a, b) -> [N]`, larger for pairs of embeddings that are more alike.
    """

    match: Callable[[PyTree, Key, Embedding, Embedding], jax.Array]


@dataclasses.dataclass(frozen=True)
class Baseline(_Predicts):
    """A model that is fitted in one go on the host, and predicts as a `Method` does.

    Attributes:
        solve: `(train, validation) -> model`.
    """

    solve: Callable[[Split, Split], PyTree]
    predict: Callable[[PyTree, Key, jax.Array], Any]
    features: Callable[[PyTree, jax.Array], jax.Array] | None = None
    host: Host = Host()
    stochastic = False
    embed = None


AnyMethod: TypeAlias = Method | Baseline


@dataclasses.dataclass(frozen=True)
class _Readout:
    """One output of `predict`. It compares by value, so models share a compiled attack."""

    predict: Callable[[PyTree, Key, jax.Array], Prediction]
    score: str | None = None

    def __call__(self, model: PyTree, key: Key, x: jax.Array) -> jax.Array:
        prediction = self.predict(model, key, x)
        return jnp.asarray(prediction.scores[self.score] if self.score else prediction.log_probs)
