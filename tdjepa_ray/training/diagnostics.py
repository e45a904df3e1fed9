"""Signs of whether the features are healthy."""

import torch
from torch import Tensor

from tdjepa_ray.methods.agent import Agent
from tdjepa_ray.methods.zero_shot import ZeroShotAgent
from tdjepa_ray.training.buffer import ReplayBuffer

_PROBE_ROWS = 1024


@torch.no_grad()
def feature_ranks(agent: Agent, buffer: ReplayBuffer) -> dict[str, float]:
    """The effective rank of ψ and of φ. The rows are always the same, so the training stream is left alone."""
    if not isinstance(agent, ZeroShotAgent):
        return {}
    # Multiples of the golden ratio spread evenly, without falling in step with the episodes' length.
    fractions = (torch.arange(_PROBE_ROWS, dtype=torch.float64, device=buffer.device) * (5**0.5 - 1) / 2).frac()
    observation = buffer.observation((fractions * buffer.size).long())
    return {
        "feature_rank": effective_rank(agent.reward_features(observation)),
        "state_feature_rank": effective_rank(agent.state_features(agent.see(observation))),
    }


def effective_rank(features: Tensor) -> float:
    """(tr C)² / ‖C‖² for C = ⟨ffᵀ⟩: d for orthonormal features, and 1 when all lie on one line."""
    moment = features.double().mT @ features.double()
    return float(moment.trace().square() / moment.square().sum().clamp_min(1e-300))
