"""Signs of whether training is healthy. None of them touches the training stream of random numbers."""

import torch
from torch import Tensor

from tdjepa_ray.methods.agent import Agent
from tdjepa_ray.methods.zero_shot import ZeroShotAgent
from tdjepa_ray.networks.team import average
from tdjepa_ray.training.replay.buffer import ReplayBuffer

_PROBE_ROWS = {False: 1024, True: 256}  # by whether they are frames
_HELD_OUT_BATCHES = 4
_HELD_OUT_TERMS = {"loss": "loss", "td": "td", "measure": "td"}  # the measure loss is a TD error too


@torch.no_grad()
def feature_ranks(agent: Agent, buffer: ReplayBuffer) -> dict[str, float]:
    """The effective rank of ψ and of φ."""
    if not isinstance(agent, ZeroShotAgent):
        return {}
    # Multiples of the golden ratio spread evenly, without falling in step with the episodes' length.
    numbers = torch.arange(_PROBE_ROWS[agent.settings.pixels], dtype=torch.float64, device=buffer.device)
    observation = buffer.observation(buffer.rows_at((numbers * (5**0.5 - 1) / 2).frac())).to(agent.device)
    return {
        "feature_rank": effective_rank(agent.reward_features(observation)),
        "state_feature_rank": effective_rank(agent.state_features(agent.see_state(observation))),
    }


@torch.no_grad()
def held_out_errors(agent: Agent, buffer: ReplayBuffer, drawer: Agent) -> dict[str, float]:
    """The loss and its TD term on transitions that are never trained on. Each call has the same draws."""
    buffer.generator.manual_seed(0)
    batches = [drawer.new_batch(buffer) for _ in range(_HELD_OUT_BATCHES)]
    metrics = [agent.batch_losses({k: value.to(agent.device) for k, value in each.items()}).metrics for each in batches]
    names = {key: name for name, key in _HELD_OUT_TERMS.items() if name in metrics[0]}
    means = {f"held_out_{key}": torch.stack([each[name] for each in metrics]).mean() for key, name in names.items()}
    average(list(means.values()))
    return {key: float(mean) for key, mean in means.items()}


def effective_rank(features: Tensor) -> float:
    """(tr C)² / ‖C‖² for C = ⟨ffᵀ⟩: d for orthonormal features, and 1 when all lie on one line."""
    moment = features.double().mT @ features.double()
    return float(moment.trace().square() / moment.square().sum().clamp_min(1e-300))
