"""kNN against the faster of scikit-learn and faiss, and Mahalanobis against pytorch-ood.

The features are synthetic: rectified noise about 1,000 class means. No side's time depends much on
the values. Each is fitted beforehand, and starts from queries that are not yet normalised.
"""

import importlib.util
import sys
from typing import Any

import faiss
import numpy as np
import torch
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from experiments.benchmarks.timing import Race, race, seconds
from uqjax import detectors

K, BATCH = 50, 2048


def pytorch_ood_detectors() -> Any:
    """`pytorch_ood.detector`, without the package's data sets, which need a working torchvision."""
    if spec := importlib.util.find_spec("pytorch_ood"):
        sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec))
    return importlib.import_module("pytorch_ood.detector")


def knn(train: np.ndarray, queries: np.ndarray) -> Race:
    tree = NearestNeighbors(n_neighbors=K, algorithm="brute").fit(normalize(train))
    index = faiss.IndexFlatL2(train.shape[1])
    index.add(normalize(train))

    def search(x: np.ndarray) -> np.ndarray:
        """faiss is faster on batches of queries than on all of them at once."""
        batches = np.array_split(normalize(x), -(-len(x) // BATCH))
        return np.sqrt(np.concatenate([index.search(batch, K)[0][:, -1] for batch in batches]))

    peers = {
        "scikit-learn": lambda x: tree.kneighbors(normalize(x))[0][:, -1],
        "faiss": search,
    }
    ours, some, times = detectors.knn(train, K), queries[:BATCH], {}
    for name, peer in peers.items():
        np.testing.assert_allclose(ours(some[:256]), peer(some[:256]), atol=1e-5, err_msg=name)
        times[name] = seconds(lambda peer=peer: peer(some))  # type: ignore[misc]
        print(f"{name} takes {times[name]:.3g} s on {len(some):,} queries")
    faster = peers[min(times, key=times.__getitem__)]
    flops = 2 * train.size * len(queries)
    return race("knn", lambda: faster(queries), lambda: ours(queries), 3, flops=flops)


def mahalanobis(train: np.ndarray, labels: np.ndarray, queries: np.ndarray) -> Race:
    peer = pytorch_ood_detectors().Mahalanobis(None)
    peer.fit_features(torch.from_numpy(train), torch.from_numpy(labels))
    ours, tensor = detectors.mahalanobis(train, labels), torch.from_numpy(queries)
    # pytorch-ood halves the distance, and does not divide the covariance by N.
    expected = 2 * len(train) * peer.predict_features(tensor[:64]).numpy()
    np.testing.assert_allclose(ours(queries[:64]), expected, rtol=1e-3)
    flops = 2 * queries.size * (train.shape[1] + labels.max() + 1)
    sides = lambda: peer.predict_features(tensor), lambda: ours(queries)
    return race("mahalanobis", *sides, 2, flops=flops)


def run() -> dict[str, Race]:
    """Each case's times, after checking that the values agree."""
    rng = np.random.default_rng(0)
    labels = np.arange(60_000) % 1000
    means = rng.standard_normal((1000, 512), dtype=np.float32)
    features = np.maximum(means[labels] + rng.standard_normal((60_000, 512), dtype=np.float32), 0)
    train, queries = features[:50_000], features[50_000:]
    return {
        "knn": knn(train, queries),
        "mahalanobis": mahalanobis(train, labels[:50_000], queries[:500]),
    }
