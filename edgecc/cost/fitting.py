"""Finding the prices that explain measured times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from ..arrays import Array

_REWEIGHTINGS = 4
_OUTLIER_ERROR = 0.05
# Just enough to share a price between features that the rows cannot tell apart.
_RIDGE = 0.01


@dataclass(frozen=True)
class Observation:
    work: Mapping[str, float]
    ms: float
    weight: float = 1.0
    """How much its relative error counts in a fit."""

    def predicted_ms(self, prices_ns: Mapping[str, float]) -> float:
        return sum(amount * prices_ns[feature] for feature, amount in self.work.items()) / 1e6

    def ratio(self, prices_ns: Mapping[str, float]) -> float:
        """Measured over predicted."""
        return self.ms / self.predicted_ms(prices_ns)


def fit_prices(observations: Sequence[Observation]) -> dict[str, float]:
    """Non-negative least squares on relative error, with Huber weights so that one bad timing moves little."""
    features = sorted({feature for each in observations for feature in each.work})
    shares = relative_work(observations, features)
    norms = np.maximum(np.linalg.norm(shares, axis=0), 1e-30)
    shares /= norms
    weights = trust = np.array([each.weight for each in observations])
    for _ in range(_REWEIGHTINGS):
        system = np.vstack([shares * weights[:, None], _RIDGE * np.eye(len(features))])
        prices, _ = nnls(system, np.concatenate([weights, np.zeros(len(features))]), maxiter=100 * len(features))
        weights = trust * np.sqrt(_OUTLIER_ERROR / np.maximum(np.abs(shares @ prices - 1), _OUTLIER_ERROR))
    return dict(zip(features, (prices / norms).tolist(), strict=True))


def relative_work(observations: Sequence[Observation], features: Sequence[str]) -> Array:
    """A row for each observation, which times the right prices gives 1."""
    return np.array([[each.work.get(feature, 0.0) / (each.ms * 1e6) for feature in features] for each in observations])
