"""Which columns of a table a model rests on."""

import numpy as np

from uqjax.deploy.predictor import Model
from uqjax.inputs.encoders import TableEncoder
from uqjax.tasks import place, quality
from uqjax.types import Outputs, Split

_ROWS, _TOTAL_ROWS = 1000, 100_000
_SHOWN, _LEAST_SHARE = 3, 0.05


def of_columns(model: Model, encoder: TableEncoder, data: Split) -> dict[str, float]:
    """The few columns whose shuffling raises the loss most (Breiman, 2001), with their shares.

    The loss is the Brier score or the CRPS, which no single row decides.
    """
    if len(encoder.columns) < 2:
        return {}
    size = min(_ROWS, _TOTAL_ROWS // len(encoder.columns))
    rows = np.resize(np.arange(len(data.y)), min(size, 10 * len(data.y)))
    x, y = data.x[rows], data.y[rows]
    others = x[np.random.default_rng(0).permutation(len(x))]

    def loss(shuffled: slice) -> float:
        changed = x.copy()
        changed[:, shuffled] = others[:, shuffled]
        return quality.of(place(""), Outputs(model(changed), y))[-1].value

    harms = (np.array([*map(loss, encoder.places())]) - loss(slice(0))).clip(0)
    shares = harms / max(harms.sum(), 1e-12)
    top = (index for index in np.argsort(-shares)[:_SHOWN] if shares[index] >= _LEAST_SHARE)
    return {str(encoder.columns[index].name): float(shares[index]) for index in top}
