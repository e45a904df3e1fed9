"""Offline TD3 on one task's labels: the reference for what zero-shot methods give up."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from tdjepa_ray.config.presets import Situation, preset_values
from tdjepa_ray.config.settings import Depth, Width
from tdjepa_ray.methods.actors import add_actor
from tdjepa_ray.methods.single_task import SingleTaskAgent, SingleTaskSettings
from tdjepa_ray.networks import Plain


class Td3Settings(SingleTaskSettings):
    critic_width: Width = Field(description="w of the critic")
    critic_depth: Depth = Field(description="L of the critic")
    critic_norm: bool = Field(description="an LN after each of the critic's activations")


class OneStream(Plain):
    """A plain network in an actor's place. With an empty z, its second input holds all there is."""

    def forward(self, p: Tensor, q: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(q)


class Td3(SingleTaskAgent):
    settings_class = Td3Settings
    clips_actor_noise = False

    @classmethod
    def defaults(cls, situation: Situation) -> dict[str, Any]:
        ogbench, pixels = situation.ogbench, situation.pixels
        width, depth = preset_values(situation)["actor_width"], 4 if ogbench and situation.paper else 2
        values = {"critic_width": width, "critic_depth": depth, "actor_depth": depth, "critic_norm": ogbench}
        values |= {"actor_learning_rate": None}
        if not situation.paper:
            # Its Q is many times smaller than Tᵀz, and at the preset's rates it runs past the largest possible return.
            return values | {
                "saturation_weight": 0.001,
                "critic_norm": True,
                "learning_rate": 1e-3,
                "target_rate": 0.02,
            }
        return values | {
            "steps": 1_000_000 if ogbench or pixels else 3_000_000,
            "discount": 0.99 if ogbench else 0.98,
            "target_rate": 0.001 if pixels and not ogbench else 0.005,
            "learning_rate": 3e-4 if ogbench else 1e-4,
            "bc_weight": situation.by_suite(0.0, 0.1, 1.0) if pixels else situation.by_suite(0.0, 0.3, 3.0),
        }

    def build(self) -> None:
        s, actions = self.settings, self.action_size
        inputs = self.add_encoders(s.learning_rate)
        critic = Plain(inputs + actions, s.critic_width, s.critic_depth, 1, ensemble=True, normed=s.critic_norm)
        self.critic = self.add("critic", critic, s.learning_rate, target=True)
        self.policy = add_actor(self, inputs, lambda e: OneStream(inputs + e, s.actor_width, s.actor_depth, actions))

    def q(self, x: Tensor, action: Tensor, frozen: bool = False, target: bool = False) -> Tensor:
        both = torch.cat([x, action], dim=-1)
        return (self.target["critic"](both) if target else self.critic(both, frozen))[..., 0]
