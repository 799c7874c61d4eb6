"""The source of a job that trains a method: its models, their logits and what tasks are given."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import optimize, special

from uqjax import geometry, metrics, registry
from uqjax.errors import UsageError
from uqjax.methods.detected import with_detectors
from uqjax.methods.temperature import tempered
from uqjax.sources import used_by
from uqjax.store import workdir
from uqjax.store.fingerprint import file_name, fingerprint, key_for
from uqjax.store.paths import AnyPath
from uqjax.study import models
from uqjax.study.display import Display
from uqjax.study.evaluation import Opened, Progress
from uqjax.study.jobs import Step, TrainingJob
from uqjax.study.plan import in_units
from uqjax.study.training import Trained
from uqjax.tasks import Subject
from uqjax.types import Dataset, Json

_IMAGES_AT_ONCE = 8


@dataclasses.dataclass(eq=False)
class Training:
    """An `evaluation.Source`. Its states are saved every `interval` seconds."""

    job: TrainingJob
    folder: AnyPath
    interval: float
    _models: dict[TrainingJob, dict[int, Trained]] = dataclasses.field(default_factory=dict)

    @property
    def on_table(self) -> bool:
        return (self.job.data.images or self.job.data).dataset.train.x.ndim == 2

    def details(self) -> Json:
        job = self.job
        x, _ = self.job.data.dataset.train
        count = self.job.data.dataset.num_classes
        blocks = *job.spec["tasks"].values(), *job.spec["attacks"].values()
        scoring = *(block["name"] for block in blocks), *job.spec.get("metrics", ())
        shape = {"shape": x.shape, "dtype": str(x.dtype), "bounds": job.data.bounds}
        return {
            "dataset": job.data.dataset.name,
            "data": job.data.fingerprint,
            "num_classes": int(count),
            "train_data": shape | {"units": job.method.host.units},
            "overlap": job.data.overlap if job.data.folds else 0.0,
            "checkpoints": models.checkpoint_folder(job),
            "logits": f"logits/{job.folder}",
            "code": job.code,
            "scoring_code": {name: fingerprint(used_by(name)) for name in scoring if ":" in name},
            "about": registry.describe(job.name, job.spec),
        }

    def description(self) -> Json:
        dataset = self.job.data.dataset
        found: Json = {
            "name": dataset.name,
            "num_train": len(dataset.train.y),
            "input_shape": dataset.train.x.shape[1:],
            "num_classes": int(dataset.num_classes),
            "class_names": getattr(dataset, "class_names", ()),
        }
        with contextlib.suppress(UsageError):  # Too few distinct points have no dimension.
            measured = geometry.describe(dataset.train.x)._asdict()
            found["geometry"] = {name: np.asarray(v).tolist() for name, v in measured.items()}
        return found

    def is_stored(self, seed: int) -> bool:
        path, classifies = self._mark_path(seed), isinstance(self.job.data.dataset, Dataset)
        return not classifies or (path.is_file() and path.read_bytes() == self._mark)

    def prepare(self, missing: Mapping[int, Sequence[Step]], display: Display) -> float:
        needs = {self.job: list(missing)}
        needs |= {s.job: [k for k in missing if s in missing[k]] for s in self.job.steps if s.job}
        for job, seeds in needs.items():
            if seeds:
                self._models[job] = models.obtain(job, seeds, self.folder, self.interval, display)
        for path in self.folder.glob(f"logits/{self.job.folder}/seed*/.fingerprint"):
            if path.read_bytes() != self._mark:  # Also of seeds that no longer run.
                workdir.renew(path, [])
        return self._models[self.job][min(missing)].seconds

    def open(self, seed: int, progress: Progress) -> Opened:
        job, others = self.job, {j: m.pop(seed) for j, m in self._models.items() if seed in m}
        plain = _subject(job, others[job], seed, progress)
        self._write_logits(seed, plain)
        scored = _with_detectors(plain, job)

        def opened(step: Step) -> Subject:
            if step.about.timed:
                return dataclasses.replace(plain)  # It lets go of the predictions.
            if step.job:
                return _with_detectors(_subject(step.job, others[step.job], seed, progress), job)
            return _on_images(scored, job) if step.about.needs == "inputs" else scored

        return opened

    @property
    def _mark(self) -> bytes:
        job = self.job
        return fingerprint(job.fingerprint, job.data.fingerprint, job.spec["temperature"]).encode()

    def _mark_path(self, seed: int) -> AnyPath:
        return self.folder / "logits" / self.job.folder / f"seed{seed}" / ".fingerprint"

    def _write_logits(self, seed: int, subject: Subject) -> None:
        if self.is_stored(seed):
            return
        sets = {f"ood_{name}" if name == "test" else name: p for name, p in subject.ood.items()}
        sets, path = sets | {"test": subject.test}, self._mark_path(seed)
        # The mark is blank until all files are written, so a kill cannot mix two models' logits.
        workdir.renew(path, [f"{file_name(name)}.npz" for name in sets])
        for name, prediction in sets.items():
            arrays = {k: v for k, v in prediction._asdict().items() if k != "scores"}
            labels = {"labels": subject.dataset.test.y} if name == "test" else {}
            workdir.write_arrays(path.with_name(f"{file_name(name)}.npz"), arrays | labels)
        if self.job.spec["temperature"]:
            workdir.write(path.with_name("temperature"), repr(float(subject.model[1])).encode())
        workdir.write(path, self._mark)


def _subject(job: TrainingJob, trained: Trained, seed: int, progress: Progress) -> Subject:
    data, key = job.data.of_seed(seed), key_for(seed, job.name, "predict")
    method, score = in_units(job.method, data), registry.describe(job.name, job.spec)["score"]
    subject = Subject(method, trained.model, data, key, job.plain, progress, score)
    if not job.spec["temperature"]:
        return subject
    fitted = temperature(np.asarray(subject.validation.log_probs), np.asarray(data.validation.y))
    return dataclasses.replace(
        subject, method=tempered(method), model=(trained.model, np.float32(fitted))
    )


def temperature(log_probs: np.ndarray, labels: np.ndarray) -> float:
    """The temperature of lowest NLL, unless every one of the `N` rows is right.

    That would make the model certain of everything. Such rows show an error rate of about
    `1 / (N + 2)`, by Laplace's rule, and the mean confidence is set to match it.
    """
    if (log_probs.argmax(1) != labels).any():
        return metrics.fit_temperature(log_probs, labels)

    def excess(log_temperature: float) -> float:
        confidence = special.softmax(log_probs / np.exp(log_temperature), axis=1).max(1)
        return confidence.mean() - (len(labels) + 1) / (len(labels) + 2)

    return float(np.exp(optimize.brentq(excess, -7, 9))) if excess(-7) > 0 > excess(9) else 1.0


def _with_detectors(subject: Subject, job: TrainingJob) -> Subject:
    if not (names := job.spec.get("detectors")):
        return subject
    method, model = with_detectors(subject.method, subject.model, subject.dataset.train, names)
    return dataclasses.replace(subject, method=method, model=model, score=subject.own_score())


def _on_images(subject: Subject, job: TrainingJob) -> Subject:
    """A subject that was trained on frozen features, as one that takes the images."""
    if job.data.frozen is None:
        return subject
    method, model = job.data.frozen.before(subject.method, subject.model)
    changes = {"method": method, "model": model, "dataset": job.data.images.dataset}
    whole = dataclasses.replace(subject, **changes, plain=None, batch_size=_IMAGES_AT_ONCE)
    vars(whole).update({k: getattr(subject, k) for k in ("test", "validation", "ood", "outputs")})
    return whole
