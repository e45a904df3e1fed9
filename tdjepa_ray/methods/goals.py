"""What methods that learn goal-conditioned values share."""

import torch
from pydantic import Field
from torch import Tensor

from tdjepa_ray.config.settings import Discount, Probability, TwoEncoderSettings
from tdjepa_ray.methods.agent import Source


class GoalSettings(TwoEncoderSettings):
    future_discount: Discount = Field(0.99, description="β, for the distance to a goal in the same episode")
    random_goal_probability: Probability = Field(0.375, description="p_rand, the share of goals from other rows")
    expectile: float = Field(0.5, gt=0, lt=1, description="κ")


def mix(source: Source, goals: Tensor, next_rows: Tensor, probability: Tensor) -> Tensor:
    """Replace each goal row, with `probability`, by another transition's next state."""
    others = next_rows.index_select(0, source.permutation(len(goals)))
    return torch.where(source.uniform(len(goals)) < probability, others, goals)


def differs(first: Tensor, second: Tensor) -> Tensor:
    """[B]: 0 where two raw observations are the same, otherwise 1."""
    return (torch.linalg.vector_norm((first.float() - second.float()).flatten(1), dim=-1) >= 1e-6).float()
