"""How exactly a run's float32 matrices were multiplied."""

import collections
from collections.abc import Iterator

from uqjax.store.stored import StoredJob, StoredRun

_IN_TRAINING = {
    **dict.fromkeys(("default", "bfloat16"), "the fastest (bfloat16 on a TPU, TF32 on a GPU)"),
    **dict.fromkeys(("high", "tensorfloat32"), "high (3 bfloat16 passes on a TPU, TF32 on a GPU)"),
    **dict.fromkeys(("highest", "float32"), "full float32"),
}


def sentences(run: StoredRun) -> Iterator[str]:
    """One for each precision that was used. They name the methods only if there are several."""
    titles = collections.defaultdict(list)
    for job in run.jobs:
        if job.trained:
            titles[_precision(run, job)].append(job.title)
    for words, named in titles.items():
        scope = f" for {', '.join(named)}" if len(titles) > 1 else ""
        yield f"Precision of float32 products{scope}: {words}."


def _precision(run: StoredRun, job: StoredJob) -> str:
    machine = run.index.get("timings", {}).get(job.record["fingerprint"], {})
    if machine.get("devices", run.index["devices"])[0] == "cpu":
        return "full, as always on a CPU"
    if "precision" not in machine:  # The results of release 0.1.0.
        return "the device's default throughout, which may round to bfloat16 or TF32"
    name = job.spec["training"].get("precision") or machine["precision"]
    return f"in training {_IN_TRAINING.get(name, name)}; in attacks and predictions full float32"
