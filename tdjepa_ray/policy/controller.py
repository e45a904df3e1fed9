"""From a raw observation to an action in the user's units: what an RLModule runs."""

import torch
from torch import Tensor, nn

from tdjepa_ray.datasets.actions import Bounds
from tdjepa_ray.methods import method_class
from tdjepa_ray.methods.agent import Agent
from tdjepa_ray.methods.zero_shot import ZeroShotAgent
from tdjepa_ray.runs.config import RunConfig


class Controller(nn.Module):
    def __init__(self, agent: Agent, bounds: Bounds) -> None:
        super().__init__()
        self.agent = agent
        self.low, self.high = torch.tensor(bounds, dtype=torch.float32)

    def forward(self, observation: Tensor, z: Tensor, noise: Tensor, explore: bool = False) -> Tensor:
        """States [B, n] or uint8 stacks [B, H, W, 3·stack], z [d] or [B, d], and standard normal noise [B, A]."""
        action = self.agent.act(observation, z.expand(observation.shape[0], -1), noise)
        if explore:
            action = self.agent.policy.perturb(action, noise, clipped=False)  # type: ignore[union-attr, operator]
        low, high = self.low.to(action.device), self.high.to(action.device)
        return ((low + high) / 2 + (high - low) / 2 * action).clamp(low, high)  # rounding must not leave the bounds


def acting_agent(config: RunConfig) -> Agent:
    """A run's networks without their targets, ready to load `Agent.weights()`."""
    agent = method_class(config.method)(config.typed_settings(), *config.network_sizes)
    agent.target.clear()
    return agent


def task_size(agent: Agent) -> int:
    """The length of z. An agent that is not zero-shot has an empty one."""
    return len(agent.mean) if isinstance(agent, ZeroShotAgent) else 0
