"""Bounds on an observation's entries."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Limit(NamedTuple):
    entry: int
    sign: float  # 1 for an upper bound, and -1 for a lower one
    bound: float  # in the data's units


class Limits:
    def __init__(self, limits: Sequence[Limit] = ()) -> None:
        self.each = list(limits)
        self.entries = torch.tensor([limit.entry for limit in limits], dtype=torch.long)
        self.signs = torch.tensor([limit.sign for limit in limits])
        self.bounds = torch.tensor([limit.bound for limit in limits])

    def __len__(self) -> int:
        return len(self.each)

    def excess(self, state: Tensor) -> Tensor:
        """[..., limits], in the data's units: how far each is passed. Negative where it is kept."""
        return self.signs * (state.index_select(-1, self.entries) - self.bounds)
