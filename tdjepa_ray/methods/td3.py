"""Offline TD3 on one task's labels: the reference for what zero-shot methods give up.

As in the paper's baseline, twins are averaged, and there is no target actor and no delay.
"""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from tdjepa_ray.config.presets import Situation, preset_values
from tdjepa_ray.config.settings import Depth, Settings, Width
from tdjepa_ray.methods.actors import add_actor
from tdjepa_ray.methods.agent import Agent, Batch, Losses, Source, Term, weigh
from tdjepa_ray.networks import Plain


class Td3Settings(Settings):
    critic_width: Width = Field(description="w of the critic")
    critic_depth: Depth = Field(description="L of the critic")
    critic_norm: bool = Field(description="an LN after each of the critic's activations")


class OneStream(Plain):
    """A plain network in an actor's place. With an empty z, its second input holds all there is."""

    def forward(self, p: Tensor, q: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(q)


class Td3(Agent):
    settings_class = Td3Settings
    needs_reward = True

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
        s, inputs, actions = self.settings, self.observation_size, self.action_size
        self.see = self.add_trunk("state_trunk", s.learning_rate)
        critic = Plain(inputs + actions, s.critic_width, s.critic_depth, 1, ensemble=True, normed=s.critic_norm)
        self.critic = self.add("critic", critic, s.learning_rate, target=True)
        self.policy = add_actor(self, inputs, lambda e: OneStream(inputs + e, s.actor_width, s.actor_depth, actions))

    def draw(self, source: Source, rows: Tensor) -> Batch:
        return super().draw(source, rows) | {"reward": source.reward(rows + 1)} | self.policy.draw(source, len(rows))

    def losses(self, batch: Batch) -> Losses:
        seen, next_seen = self.see(batch["observation"]), self.see(batch["next_observation"])
        no_z = seen.detach()[:, :0]
        with torch.no_grad():
            next_action = self.policy.sample(next_seen, no_z, batch["next_action_noise"])
            following = self.target["critic"](torch.cat([next_seen, next_action], dim=-1)).mean(0)
            target = batch["reward"][:, None] + self.discounts(batch) * following
        q = self.critic(torch.cat([seen, batch["action"]], dim=-1))

        def value(action: Tensor) -> Tensor:
            return self.critic(torch.cat([seen.detach(), action], dim=-1), frozen=True)[..., 0]

        actor_terms = self.policy.terms(seen.detach(), no_z, batch, value, clipped=False)
        return weigh({"td": Term(functional.mse_loss(q, target.expand_as(q)))}, actor_terms)

    def act(self, observation: Tensor, z: Tensor, noise: Tensor) -> Tensor:
        return self.policy.act(self.see(observation), z, noise)
