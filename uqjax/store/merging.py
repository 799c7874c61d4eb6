"""Joining runs of one study that have other seeds or methods. All checks precede any writing."""

import collections
import itertools
import json
from collections.abc import Iterator, Sequence

from uqjax.errors import UsageError
from uqjax.store import workdir
from uqjax.store.format import COLUMNS, FORMAT_VERSION, STUDY, csv_bytes
from uqjax.store.paths import AnyPath, files_under
from uqjax.store.stored import StoredJob, StoredRun
from uqjax.types import Json

_FREE = "first_seed", "num_seeds", "methods", "method", "checkpoint_seconds", "estimate_time"
_MODELS = "checkpoints/*/*", "logits/*/seed*", "tuning/*"  # Each is taken whole from one run.
_Part = tuple[StoredRun, Json]  # A run, and its record of one job.


def write(runs: Sequence[StoredRun], folder: AnyPath) -> None:
    """Writes the work directory that one run of all their seeds and methods would have left."""
    _check_folders(runs, folder)
    for first, second in itertools.combinations(runs, 2):
        if found := next(_differences(first, second), ""):
            raise UsageError(f"{first.folder} and {second.folder} cannot be merged: {found}.")
    parts: dict[tuple[str, str], list[_Part]] = collections.defaultdict(list)
    for run in runs:
        for record in run.index["jobs"]:
            parts[record["method"], record["variant"]].append((run, record))
    named = [*(m for run in runs for m in run.config["methods"]), *(m for m, _ in parts)]
    records = [_joined(parts[key]) for key in sorted(parts, key=lambda key: named.index(key[0]))]
    if len({tuple(r["results"]) for r in records if r.get("overlap")}) > 1:
        raise UsageError(
            "The seeds of this study are splits of its data, so all methods need the same ones. "
            "Run those that are missing, and merge again."
        )
    with workdir.claim(folder, workdir.Owner(STUDY, runs[0].index["identity"])):
        rows = [row for r in records for row in _copy(r, parts[r["method"], r["variant"]], folder)]
        _copy_models(runs, folder)
        workdir.write(folder / "results.csv", csv_bytes(COLUMNS, rows))
        workdir.write_json(folder / "config.json", _config(runs, records))
        workdir.write_json(folder / "run.json", _index(runs, records))  # Last: now it is a run.


def _check_folders(runs: Sequence[StoredRun], folder: AnyPath) -> None:
    if len(runs) < 2:
        raise UsageError("Name at least two work directories to merge.")
    for run in runs:
        if run.kind != STUDY:
            raise UsageError(f"{run.folder} holds no study, and only studies merge.")
        if any(record["status"] == "unfinished" for record in run.index["jobs"]):
            raise UsageError(f"{run.folder} is unfinished. Run its command again, then merge.")
        if run.index["uqjax_format_version"] < FORMAT_VERSION:
            raise UsageError(
                f"{run.folder} is from an older uqjax. Run its command again, which reuses its "
                "models, then merge."
            )
        if f"{folder.resolve()}/".startswith(f"{run.folder.resolve()}/"):
            raise UsageError(f"{folder} is in {run.folder}, which a merge must not change.")
        run.verify()
    if reason := workdir.objection(folder, workdir.Owner("merge", "")):
        raise UsageError(reason.replace(", or replace it with --overwrite", ""))


def _differences(first: StoredRun, second: StoredRun) -> Iterator[str]:
    """Why two runs are not of one study, from its settings down to single results."""
    runs = first, second
    empty: tuple = {}, []  # An older release has no such key.
    both = ({k: v for k, v in r.config.items() if k not in _FREE and v not in empty} for r in runs)
    yield from _unequal("config", *both)
    yield from _unequal("the precision of products", *(run.index.get("precision") for run in runs))
    ours, theirs = ({(r["method"], r["variant"]): r for r in run.index["jobs"]} for run in runs)
    for name in sorted({method for method, _ in ours} & {method for method, _ in theirs}):
        blocks = (run.config["method"].get(name, {}) for run in runs)
        yield from _unequal(f"config.method.{name}", *blocks)
    if {r["data"] for r in ours.values()} != {r["data"] for r in theirs.values()}:
        yield f"their data ({first.dataset}) holds other examples, under equal settings"
    own, other = (
        {name: code for r in run.index["jobs"] for name, code in r.get("scoring_code", {}).items()}
        for run in runs
    )
    yield from (
        f"the code of {name} differs" for name in own if other.get(name, own[name]) != own[name]
    )
    for key in filter(theirs.__contains__, ours):
        name, pair = " ".join(filter(None, key)), (ours[key], theirs[key])
        yield from _unequal(f"{name}'s settings", *(record["settings"] for record in pair))
        if pair[0]["fingerprint"] != pair[1]["fingerprint"]:
            yield f"{name} was trained by other code, or from other weights"
        tasks, others = map(_tasks, pair)
        yield from (
            f"{name}'s {t} was computed by other code" for t in tasks if tasks[t] != others[t]
        )
    for a, b in itertools.product(first.jobs, second.jobs):
        for seed in sorted({*a.seeds} & {*b.seeds}) if a.label == b.label else ():
            yield from _unequal(
                f"{a.label}, seed {seed}", _results(a, seed), _results(b, seed), joint=": "
            )


def _unequal(where: str, first: object, second: object, *, joint: str = ".") -> Iterator[str]:
    if isinstance(first, dict) and isinstance(second, dict):
        for key in first | second:
            pair = first.get(key, "absent"), second.get(key, "absent")
            yield from _unequal(f"{where}{joint}{key}", *pair)
    elif first != second and json.dumps(first) != json.dumps(second):  # NaN equals itself.
        yield f"{where} is {first!r} in the first and {second!r} in the second"


def _tasks(record: Json) -> dict[str, str]:
    """Each task's fingerprint, with which the names of its files end."""
    paths = next(iter(record["results"].values()))
    return {task: path.rpartition("-")[2] for task, path in paths.items()}


def _results(job: StoredJob, seed: int) -> dict[str, float]:
    rows = job.select(seed=seed)[[*COLUMNS[4:]]].itertuples(index=False)
    return {" ".join(str(c) for c in cells if c == c and c != ""): value for *cells, value in rows}


def _joined(parts: Sequence[_Part]) -> Json:
    """A job with all its seeds. One that failed fails it: leaving that out would pick seeds."""
    records = [record for _, record in parts]
    done = {seed for r in records if r["status"] == "finished" for seed in r["results"]}
    failed = [record for record in records if not done >= record["results"].keys()]
    first = (failed or [r for r in records if r["status"] == "finished"])[0]
    results = {seed: paths for record in records for seed, paths in record["results"].items()}
    return first | {"results": {seed: results[seed] for seed in sorted(results, key=int)}}


def _copy(record: Json, parts: Sequence[_Part], folder: AnyPath) -> Iterator[tuple]:
    """Copies a job's results, and yields its rows of `results.csv`."""
    jobs = [job for run, own in parts for job in run.jobs if job.record is own]
    owner = record["dataset"], record["method"], record["variant"]
    finished = record["status"] == "finished"
    for seed, paths in record["results"].items():
        for job in [job for job in jobs if int(seed) in job.seeds][:1]:
            for task, path in paths.items():
                workdir.write(folder / _inside(path), (job.folder / path).read_bytes())
                for r in job.piece(task, int(seed)).rows if finished else ():
                    yield *owner, seed, r.task, r.condition, r.strength, r.score, r.metric, r.value


def _inside(path: str) -> str:
    if not path.startswith("results/") or ".." in path.replace("\\", "/").split("/"):
        raise UsageError(f"A run.json names {path}, which is not among its results.")
    return path


def _copy_models(runs: Sequence[StoredRun], folder: AnyPath) -> None:
    found: dict[str, AnyPath] = {}
    for run, pattern in itertools.product(runs, _MODELS):
        for path in run.folder.glob(pattern):
            names = str(path).replace("\\", "/").split("/")[-1 - pattern.count("/") :]
            found.setdefault("/".join(names), path)
    for name, path in found.items():
        files = {f"/{n}": f for n, f in files_under(path).items()} if path.is_dir() else {"": path}
        for rest, file in files.items():
            workdir.write(folder / f"{name}{rest}", file.read_bytes())


def _config(runs: Sequence[StoredRun], records: Sequence[Json]) -> Json:
    """The first run's, with each method's own block, and the first unbroken range of the seeds."""
    seeds = sorted({int(seed) for record in records for seed in record["results"]})
    count = sum(seed == seeds[0] + place for place, seed in enumerate(seeds))
    blocks = {name: block for run in runs[::-1] for name, block in run.config["method"].items()}
    for run in runs:
        blocks |= {
            r["method"]: run.config["method"].get(r["method"], {}) for r in run.index["jobs"]
        }
    methods = [*dict.fromkeys(record["method"] for record in records)]
    joined = {"first_seed": seeds[0], "num_seeds": count, "methods": methods, "method": blocks}
    return runs[0].config | joined


def _index(runs: Sequence[StoredRun], records: Sequence[Json]) -> Json:
    index = runs[0].index | {"jobs": records}
    for name in ("datasets", "timings", "tuning"):
        index[name] = {k: v for run in runs[::-1] for k, v in run.index.get(name, {}).items()}
    index["sources"] = [*dict.fromkeys(t for run in runs for t in run.index.get("sources", ()))]
    machines = (each for run in runs for each in run.index.get("merged", [run.index]))
    return index | {"merged": [{k: each[k] for k in ("devices", "versions")} for each in machines]}
