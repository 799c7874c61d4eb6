"""Labelled shifted sets for any data set of images: made from its test set, or read from files."""

import dataclasses
import pathlib
from collections.abc import Iterator

import jax
import numpy as np

from uqjax._checks import Count, Whole, checked, count, one_of, positive
from uqjax.data import files
from uqjax.data.corruptions import SEVERITIES, Corruption, rotation, translation
from uqjax.data.splits import stratified_sample
from uqjax.errors import MissingFileError, UsageError
from uqjax.io import images
from uqjax.io.arrays import read_arrays
from uqjax.types import Array, Bounds, Dataset, Key, Split

_PUBLISHED_SEVERITIES = 5


@checked
def with_shifts(
    dataset: Dataset,
    /,
    *,
    corruptions: tuple[str, ...] = tuple(SEVERITIES),
    rotations: tuple[float, ...] = (),
    translations: tuple[int, ...] = (),
    folder: str = "",
    num_examples: Count | None = 1000,
    seed: Whole = 0,
) -> Dataset:
    """The data set with further `shifted` sets. A config's `shifts` block gives these settings.

    Args:
        dataset: Images `[N, H, W, C]` in [0, 1].
        corruptions: Each gives a set of that name at the severities 1 to 5.
        rotations: The severities of the set `rotation`, in degrees.
        translations: Those of the set `translation`, in pixels.
        folder: The unpacked CIFAR-10-C or MNIST-C, as a path or a name in `UQJAX_DATA_DIR`. Its
            sets are called `FOLDER/CORRUPTION`.
        num_examples: The size of each set, with the classes in proportion. None is all.
        seed: Chooses those examples and the noise.
    """
    if not isinstance(dataset, Dataset) or dataset.test.x.ndim != 4 or dataset.folds:
        raise UsageError(
            "Shifts are made of images [N, H, W, C] with one test set. Give other data its "
            "shifted sets as Dataset(shifted=...)."
        )
    for name in corruptions:
        one_of("corruption", name, SEVERITIES)
    for angle in rotations:
        positive(rotations=angle)
    for pixels in translations:
        count(translations=pixels)
    changes: dict[str, tuple[Corruption, dict[float, float]]]
    changes = {n: (SEVERITIES[n][0], dict(enumerate(SEVERITIES[n][1], 1))) for n in corruptions}
    changes["rotation"] = rotation, {angle: angle for angle in rotations}
    changes["translation"] = translation, {pixels: pixels for pixels in translations}
    labels = np.asarray(dataset.test.y)
    rows = stratified_sample(labels if dataset.num_classes else labels * 0, num_examples, seed)
    x, key = dataset.test.x[rows], jax.random.key(seed)
    images.check_fits(
        "The shifted data", len(x) * sum(len(a) for _, a in changes.values()), x.shape[1:]
    )
    made = {
        name: {
            float(severity): Split(corrupted(change, key, x, amount, dataset.bounds), labels[rows])
            for severity, amount in amounts.items()
        }
        for name, (change, amounts) in changes.items()
        if amounts
    }
    groups = dict(dataset.groups)
    if "test" in groups:
        groups |= {f"shifted/{name}": np.asarray(groups["test"])[rows] for name in made}
    made |= _published(folder, x.shape[1:], num_examples, seed) if folder else {}
    if taken := made.keys() & dataset.shifted.keys():
        raise UsageError(f"{dataset.name} has a shifted set called {min(taken)} already.")
    return dataclasses.replace(dataset, shifted={**dataset.shifted, **made}, groups=groups)


def corrupted(change: Corruption, key: Key, x: Array, amount: float, bounds: Bounds) -> np.ndarray:
    """The changed inputs on the host, within the data's bounds."""
    found = np.asarray(change(key, np.asarray(x, np.float32), float(amount)), np.float32)
    return found if bounds is None else found.clip(*bounds)


def _published(
    folder: str, shape: tuple[int, ...], size: int | None, seed: int
) -> dict[str, dict[float, Split]]:
    root = pathlib.Path(folder).expanduser()
    root = (root if root.is_dir() else (files.data_dir() or pathlib.Path()) / root).resolve()
    found: dict[str, dict[float, Split]] = {}
    for name, path, labels, parts in _layout(root):
        x, y = _array(path), _array(labels)
        if x.dtype != np.uint8 or x.shape[1:] != shape or y.shape != (len(x),) or len(x) % parts:
            raise UsageError(
                f"{path} holds {x.dtype} {x.shape} for labels {y.shape}. This data set needs uint8 "
                f"images of shape {shape}, with a label each, in {parts} equal parts."
            )
        sets = found[f"{root.name}/{name}"] = {}
        for severity, part in enumerate(np.split(np.arange(len(x)), parts), 1):
            rows = part[stratified_sample(y[part], size, seed)]
            if len(found) * parts * len(rows) * np.prod(shape) > images.MAX_VALUES:
                raise UsageError(f"The sets of {root} do not fit in 4 GiB. Lower num_examples.")
            sets[float(severity)] = Split(images.to_float(x[rows]), y[rows].astype(np.int32))
    if not found:
        raise MissingFileError(
            f"{root} is neither CIFAR-10-C (labels.npy beside fog.npy and the others) nor MNIST-C "
            "(fog/test_images.npy and the others). Unpack the published archive there."
        )
    return found


def _layout(root: pathlib.Path) -> Iterator[tuple[str, pathlib.Path, pathlib.Path, int]]:
    """Each corruption's name, its files of images and labels, and how many severities they hold."""
    for path in sorted(root.glob("*.npy")):  # Hendrycks and Dietterich (2019).
        if path.stem != "labels":
            yield path.stem, path, root / "labels.npy", _PUBLISHED_SEVERITIES
    for path in sorted(root.glob("*/test_images.npy")):  # Mu and Gilmer (2019).
        if path.parent.name != "identity":
            yield path.parent.name, path, path.with_name("test_labels.npy"), 1


def _array(path: pathlib.Path) -> np.ndarray:
    if not path.is_file():
        raise MissingFileError(f"{path} is missing. Unpack the published archive again.")
    return next(iter((read_arrays(path) or {}).values()))
