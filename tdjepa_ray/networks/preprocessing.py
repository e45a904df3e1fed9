"""What turns a raw observation into a network's input."""

import torch
from torch import Tensor, nn


class Standardiser(nn.Module):
    """(x − mean) / deviation, saved with the weights. It is the identity until it is fitted."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("deviation", torch.ones(size))

    def fit(self, mean: Tensor, deviation: Tensor) -> None:
        # Scaling up a column that varies only by rounding would turn that rounding into a signal.
        constant = deviation <= 1e-6 * mean.abs() + 1e-12
        self.mean.copy_(mean)
        self.deviation.copy_(torch.where(constant, 1.0, deviation))

    def forward(self, observation: Tensor) -> Tensor:
        return (observation - self.mean) / self.deviation
