"""mAP and CMC at the size of Market-1501, against a NumPy argsort with a loop over queries.

Identities and cameras come from the file names in `$UQJAX_DATA_DIR/market1501_names`. Without
those they are drawn at random, and the output says so. The embeddings are always synthetic.
"""

import os
import pathlib
import re
from collections.abc import Iterable

import numpy as np

from experiments.benchmarks.timing import Race, race
from uqjax import metrics

MAX_RANK = 20


def identities(rng: np.random.Generator) -> list[np.ndarray]:
    """The `[2, N]` identities and cameras of the queries, and those of the gallery."""
    folder = pathlib.Path(os.environ.get("UQJAX_DATA_DIR", "."), "market1501_names")
    if not folder.is_dir():
        print("No market1501_names under UQJAX_DATA_DIR: using random identities and cameras.")
        return [rng.integers(0, [750, 6], (size, 2)).T for size in (3368, 15913)]
    lists = ((folder / f"market1501_{part}.csv").read_text() for part in ("query", "test"))
    # The pattern leaves out the junk images, whose identity is -1.
    return [np.array(re.findall(r"/(\d+)_c(\d)", text)).astype(int).T for text in lists]


def loop(orders: Iterable[np.ndarray], queries: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    """The mAP followed by the CMC curve, from each query's ordering of the gallery."""
    precisions, first_ranks = [], []
    for order, identity, camera in zip(orders, *queries, strict=True):
        same = gallery[0][order] == identity
        matches = same[~(same & (gallery[1][order] == camera))]
        if (ranks := np.flatnonzero(matches) + 1).size:
            precisions.append(np.mean(np.arange(1, len(ranks) + 1) / ranks))
            first_ranks.append(ranks[0])
    curve = np.mean(np.array(first_ranks)[:, None] <= np.arange(1, MAX_RANK + 1), axis=0)
    return np.r_[np.mean(precisions), curve]


def check(
    found: np.ndarray, distances: np.ndarray, queries: np.ndarray, gallery: np.ndarray
) -> None:
    """Requires `found` to lie midway between the peer's results with tied matches last and first.

    uqjax averages over the orders of a tie. Which distances tie in float32, and how `argsort`
    orders them, depends on the CPU.
    """

    def with_matches_moved(factor: float) -> np.ndarray:
        rows = zip(distances, queries[0], strict=True)
        orders = (np.argsort(row * np.where(gallery[0] == i, factor, 1.0)) for row, i in rows)
        return loop(orders, queries, gallery)

    worst, best = with_matches_moved(1 + 1e-12), with_matches_moved(1 - 1e-12)
    np.testing.assert_allclose(found, np.clip(found, worst, best), rtol=0, atol=1e-9)
    np.testing.assert_allclose(found, (worst + best) / 2, rtol=0, atol=1e-6)
    print(f"mAP {found[0]:.7f}; the peer's tie orders give {worst[0]:.7f} to {best[0]:.7f}")


def run() -> dict[str, Race]:
    """The times from one distance matrix, after checking that the values agree."""
    rng = np.random.default_rng(0)
    queries, gallery = identities(rng)
    centers = rng.standard_normal((1502, 128), dtype=np.float32)
    q, g = (
        centers[ids] + 1.3 * rng.standard_normal((len(ids), 128), dtype=np.float32)
        for ids in (queries[0], gallery[0])
    )
    distances = np.square(q).sum(1)[:, None] + np.square(g).sum(1) - 2 * q @ g.T

    def ours() -> np.ndarray:
        result = metrics.rank_distances(
            distances, queries[0], gallery[0], queries[1], gallery[1], max_rank=MAX_RANK
        )
        return np.r_[metrics.mean_average_precision(result), metrics.cmc(result)]

    print(f"{len(q):,} queries and {len(g):,} gallery images")
    check(ours(), distances, queries, gallery)
    sides = lambda: loop(np.argsort(distances), queries, gallery), ours
    return {"rank": race("rank", *sides, 3, bytes_read=distances.nbytes)}
