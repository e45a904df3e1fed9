"""The reward for being near some states. It uses no learned features, so that it can be used to judge them."""

import numpy as np
import torch
from torch import Tensor

_PROBES, _MOST_TARGETS = 32, 128
_NEIGHBOURHOOD = 0.01  # the share of the data that is near a typical state of it
_THUMBNAIL = 16  # pixels on a side, at least


class Nearness:
    """Distances are between standardised states, or between the newest frames."""

    def __init__(self, sampled: np.ndarray) -> None:
        """`sampled` holds the data's states, or its frames."""
        points = _points(sampled)
        self._mean, deviation = points.mean(0), points.std(0, correction=0)
        varies = deviation > 1e-6 * self._mean.abs() + 1e-12
        self._scale = torch.where(varies, deviation, 1.0) if sampled.ndim == 2 else torch.tensor(255.0)
        self._sampled = (points - self._mean) / self._scale
        neighbours = self._distances(sampled, _PROBES).kthvalue(int(_NEIGHBOURHOOD * len(sampled)) + 1).values
        self._radius = max(float(neighbours.median()), 1e-2)  # where states repeat, more than the distances' rounding

    def reward(self, targets: np.ndarray) -> np.ndarray:
        """For each sampled state: 1 at a target, and a half at the edge of its neighbourhood."""
        nearest = self._distances(targets, _MOST_TARGETS).amin(0).double().numpy()
        return 0.5 ** np.square(nearest / self._radius)

    def _distances(self, targets: np.ndarray, most: int) -> Tensor:
        """[targets, sampled], for evenly spaced targets."""
        points = _points(targets[:: -(-len(targets) // most)])
        return torch.cdist((points - self._mean) / self._scale, self._sampled)


def _points(observations: np.ndarray) -> Tensor:
    if observations.ndim > 2:
        stride = max(1, min(observations.shape[1:3]) // _THUMBNAIL)
        observations = observations[:, ::stride, ::stride, -3:]
    return torch.from_numpy(observations.astype(np.float32)).flatten(1)
