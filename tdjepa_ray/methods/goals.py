"""What methods that learn goal-conditioned values share."""

import torch
from pydantic import Field
from torch import Tensor

from tdjepa_ray.config.settings import Discount, Probability, TwoEncoderSettings
from tdjepa_ray.methods.agent import Batch, Source, unshifted


class GoalSettings(TwoEncoderSettings):
    future_discount: Discount = Field(0.99, description="β, for the distance to a goal in the same episode")
    random_goal_probability: Probability = Field(0.375, description="p_rand, the share of goals from other rows")
    expectile: float = Field(0.5, gt=0, lt=1, description="κ")


def mix(source: Source, goals: Tensor, next_rows: Tensor, probability: Tensor) -> Tensor:
    """Replace each goal row, with `probability`, by another transition's next state."""
    others = next_rows.index_select(0, source.permutation(len(goals)))
    return torch.where(source.uniform(len(goals)) < probability, others, goals)


def differs(batch: Batch, *names: str) -> Tensor:
    """[B]: 0 where the batch's two observations of those names are the same, otherwise 1."""
    first, second = (unshifted(batch, name).flatten(1) for name in names)
    if first.dtype == torch.uint8:
        return (first != second).any(-1).float()
    return (torch.linalg.vector_norm(first - second, dim=-1) >= 1e-6).float()
