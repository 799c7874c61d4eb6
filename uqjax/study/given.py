"""The source of a job whose model the user has trained: its saved outputs."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from uqjax import registry
from uqjax.deploy.profile import Profile
from uqjax.detectors import named
from uqjax.inputs import saved
from uqjax.inputs.saved import Part, SavedModel
from uqjax.inputs.scoring import OutputsEncoder, Scorer, arrays_of
from uqjax.store import workdir
from uqjax.store.fingerprint import file_name, fingerprint
from uqjax.store.paths import AnyPath
from uqjax.study import plan
from uqjax.study.display import Display
from uqjax.study.evaluation import Opened, Progress
from uqjax.study.jobs import Job, Step
from uqjax.study.method_specs import named as named_block
from uqjax.tasks import ModelOutputs
from uqjax.types import Json, Outputs

_OF_LABELS = "clean", "calibrated", "by_class", "prediction_sets", "prediction_intervals"
_PROFILED_ROWS = 2**16


@dataclasses.dataclass(eq=False)
class Given:
    """An `evaluation.Source`.

    Attributes:
        job: What is to be run on it.
        outputs: The scored sets.
        whole: The whole test set, even if half of it validates.
        scorer: Its detectors.
        deployment: What `load` needs besides those.
        folder: The work directory, once that is known.
    """

    job: Job
    outputs: ModelOutputs
    whole: Outputs
    scorer: Scorer
    deployment: Json
    folder: AnyPath
    on_table = False

    @classmethod
    def of(
        cls,
        name: str,
        model: SavedModel,
        mark: str,
        folder: AnyPath,
        notes: list[str],
        **spec: Sequence[str],
    ) -> "Given":
        """Scores every set, so that any bad value shows before anything is written."""
        encoder, scorer = OutputsEncoder.fit(model.sets["test"]), Scorer.fit(model, notes)
        sets = {
            k: scorer.score(v, encoder.normalised) for k, v in model.sets.items() if k != "train"
        }

        def take(part: Part) -> Outputs:
            return (
                sets[part.name]
                if len(part.rows) == sets[part.name].size
                else sets[part.name].at(part.rows)
            )

        choosing, reported = (
            {key: take(parts[half]) for key, parts in model.ood.items() if len(parts[half].rows)}
            for half in (0, 1)
        )
        shifted = {shift: found for key, found in sets.items() if (shift := saved.severity(key))}
        test, kind = take(model.test), sets["test"].prediction.kind
        # With no OoD set to choose on, the nearest neighbours are the safest guess.
        score = "knn" if "knn" in test.prediction.scores else kind.usual_score
        outputs = ModelOutputs(
            test, take(model.validation), reported, choosing, None, shifted, score
        )
        names = ["ood"] * bool(reported) + ["policy"]
        if test.labels is not None:
            names = [*_OF_LABELS, "mistakes", "selective", *names] + ["shift"] * bool(shifted)
        suited = (n for n in names if kind in plan.about(registry.lookup("task", n)).kinds)
        tasks = {n: named_block("task", n, {"name": n}) for n in suited}
        settings = {"temperature": False, "calibrate": True, "tasks": tasks, "attacks": {}, **spec}
        job = Job(name, "", settings, mark, tuple(plan.steps(settings, mark)))
        seen = model.sets[model.validation.name].at(model.validation.rows[:_PROFILED_ROWS])
        deployment = {
            "encoder": dataclasses.asdict(encoder),
            "classes": encoder.classes or [*range(encoder.sizes.get("classes", 0))],
            "profile": Profile.of(
                np.asarray(encoder.summary(arrays_of(seen))), encoder.names
            ).as_json(),
            "score": score,
        }
        return cls(job, outputs, sets["test"], scorer, deployment, folder)

    def details(self) -> Json:
        test = self.outputs.test
        about = registry.describe(self.job.name, self.job.spec, built_in_only=True)
        return {
            "dataset": "given",
            "data": fingerprint(test.labels, test.groups),
            "num_classes": len(self.deployment["classes"]),
            "trained": False,
            "guard": self._guard,
            "deployment": self.deployment,
            "about": about
            | {
                "title": self.job.name,
                "family": "given",
                "score": test.prediction.kind.usual_score,
            },
        }

    def description(self) -> Json:
        return {"name": "given"}

    def is_stored(self, seed: int) -> bool:
        return all(path.is_file() for path in self._files())

    def prepare(self, missing: Mapping[int, Sequence[Step]], display: Display) -> float:
        for path, members in self._files().items():
            workdir.write_arrays(path, named.to_arrays(members))
        return 0.0

    def open(self, seed: int, progress: Progress) -> Opened:
        everything = ModelOutputs(self.whole, self.whole)
        return lambda step: everything if step.label == "mistakes" else self.outputs

    @property
    def _guard(self) -> str:
        return f"guards/{file_name(self.job.name)}-{self.job.fingerprint}"

    def _files(self) -> dict[AnyPath, Sequence]:
        fitted = self.scorer.detectors.items()
        return {self.folder / self._guard / f"{name}.npz": each for name, each in fitted if each}
