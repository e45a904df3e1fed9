"""Where the data has been."""

import torch
from torch import Tensor, nn

from tdjepa_ray.networks import Standardiser

_MARGIN = 0.1  # of each entry's range
_FARTHER = 1.5  # than the data's farthest state, by Mahalanobis distance
_THINNEST = 0.05  # deviations: the data counts as at least so thick in every direction


class Support(nn.Module):
    """A state is inside if each entry is near its range, and their combination is not far beyond the data's."""

    def __init__(self, states: Tensor) -> None:
        super().__init__()
        self.standardise = Standardiser(states.shape[1])
        self.standardise.fit(states.mean(0), states.std(0, correction=0))
        self.low, self.high = states.amin(0), states.amax(0)
        margin = _MARGIN * (self.high - self.low) + 1e-5 * self.high.abs() + 1e-12
        self.floor, self.ceiling = self.low - margin, self.high + margin
        x = self.standardise(states).double()
        variances, axes = torch.linalg.eigh(x.mT @ x / len(x))
        self.whitening = (axes / (variances + _THINNEST**2).sqrt()).float()
        self.radius = _FARTHER**2 * self._squared_distance(states).max()

    def forward(self, state: Tensor) -> Tensor:
        """False for NaN too, since no comparison with it holds."""
        near = (state >= self.floor) & (state <= self.ceiling)
        return near.all(-1) & (self._squared_distance(state) <= self.radius)

    def _squared_distance(self, state: Tensor) -> Tensor:
        return (self.standardise(state) @ self.whitening).square().sum(-1)
