"""The zero-shot policy π_z as a control law, and its value."""

import torch
from torch import Tensor

from tdjepa_ray.methods.agent import Agent
from tdjepa_ray.methods.zero_shot import ZeroShotAgent
from tdjepa_ray.planning.feedback import Inputs, Law


class Prior(Law):
    """`z` is one task vector, or one for each row."""

    def __init__(self, agent: Agent, z: Tensor) -> None:
        super().__init__()
        self.agent, self.z = agent, z
        self.on_levels = bool(agent.choices.counts)

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        return self.act(inputs.state, inputs.noise), inputs.memory

    def act(self, state: Tensor, noise: Tensor) -> Tensor:
        rows = state.flatten(0, -2)
        act = self.agent.act_on if self.agent.frame_shape else self.agent.act
        return act(rows, self.z.expand(rows.shape[0], -1), noise.flatten(0, -2)).view_as(noise)

    def value(self, state: Tensor) -> Tensor:
        """Tᵀz of states [B, ·], under π_z."""
        agent, z = self.agent, self.z.expand(len(state), -1)
        assert isinstance(agent, ZeroShotAgent)
        action = agent.choices.encode(self.act(state, torch.zeros(len(state), agent.choices.entries)))
        features = agent.state_features(state if agent.frame_shape else agent.see_state(state))
        return (agent.successor(features, action, z) * z).sum(-1).mean(0)
