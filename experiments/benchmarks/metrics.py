"""Uncertainty scores against closed-form PyTorch, and AUROC against scikit-learn.

Both sides start from NumPy arrays, and uqjax's time includes its checks of the input. On a GPU,
`scores_on_device` starts from logits that are there already, with uqjax under `jit`.
"""

import jax
import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from experiments.benchmarks import device, workloads
from experiments.benchmarks.timing import Race, race
from uqjax import metrics


def torch_scores(logits: np.ndarray | torch.Tensor) -> dict[str, np.ndarray]:
    """The three entropies and pairwise KL, each in a form that is linear in the samples."""
    log_probs = torch.as_tensor(logits, device=device.DEVICE).log_softmax(-1)
    probs, samples = log_probs.exp(), len(logits)
    mean = probs.mean(0)
    aleatoric = -(probs * log_probs).sum(-1).mean(0)
    predictive = torch.special.entr(mean).sum(-1)
    cross_entropy = -(mean * log_probs.mean(0)).sum(-1)
    scores = {
        "aleatoric_entropy": aleatoric,
        "predictive_entropy": predictive,
        "mutual_information": predictive - aleatoric,
        "pairwise_kl": samples / (samples - 1) * (cross_entropy - aleatoric),
    }
    return {name: values.cpu().numpy() for name, values in scores.items()}


def run() -> dict[str, Race]:
    """Each case's times, after checking that the values agree."""
    print(device.describe())
    rng = np.random.default_rng(0)
    logits = workloads.random_logits(rng)
    _check(metrics.uncertainty_scores(logits), torch_scores(logits))

    inside, outside = rng.normal(0, 1, 500_000), rng.normal(1, 1, 500_000)
    scores, is_outside = np.r_[inside, outside], np.arange(1_000_000) >= len(inside)
    np.testing.assert_allclose(metrics.auroc(inside, outside), roc_auc_score(is_outside, scores))
    ratios = {
        "scores": race(
            "scores",
            lambda: torch_scores(logits),
            lambda: metrics.uncertainty_scores(logits),
            bytes_read=logits.nbytes,
        ),
        "auroc": race(
            "auroc",
            lambda: roc_auc_score(is_outside, scores),
            lambda: metrics.auroc(inside, outside),
            bytes_read=scores.nbytes,
        ),
    }
    if device.ON_GPU:
        ratios["scores_on_device"] = _on_device(logits)
    return ratios


def _on_device(logits: np.ndarray) -> Race:
    array, tensor = jax.device_put(logits), torch.as_tensor(logits, device=device.DEVICE)
    scores = jax.jit(metrics.uncertainty_scores)
    ratio = race(
        "scores_on_device", lambda: torch_scores(tensor), lambda: jax.device_get(scores(array)), 20
    )
    _check(scores(array), torch_scores(tensor))
    return ratio


def _check(ours: dict[str, np.ndarray], peer: dict[str, np.ndarray]) -> None:
    for name, expected in peer.items():
        np.testing.assert_allclose(ours[name], expected, rtol=1e-4, err_msg=name)
