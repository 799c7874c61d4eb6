"""The features of DINOv2-small beside those of `transformers`, at 224 pixels."""

import sys

import numpy as np
import torch

from experiments.benchmarks.timing import Race, race
from uqjax import nets
from uqjax.methods.frozen import Frozen
from uqjax.nets import pretrained

BATCH, TOKENS = 8, 257


def run(size: int = 16) -> dict[str, Race]:
    """The times. Both have the published weights, and neither has a cache."""
    sys.modules["torchvision"] = None  # type: ignore[assignment]  # Unused, and may not load.
    import transformers

    x = np.random.default_rng(0).random((size, 224, 224, 3), np.float32)
    peer = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small").eval()
    inputs = torch.tensor(np.asarray(pretrained.standardised(x))).permute(0, 3, 1, 2)
    ours = Frozen.of(nets.dinov2_small(), normalize=False)

    def expected() -> np.ndarray:
        with torch.inference_mode():
            return torch.cat([peer(batch).pooler_output for batch in inputs.split(BATCH)]).numpy()

    flops = 2 * size * TOKENS * sum(weight.numel() for weight in peer.encoder.parameters())
    ratio = race("features", expected, lambda: ours.features(x), 3, flops=flops)
    difference = np.abs(ours.features(x) - expected()).max()
    print(f"The features differ by at most {difference:.2g}.")
    np.testing.assert_array_less(difference, 1e-3)
    return {"features": ratio}
