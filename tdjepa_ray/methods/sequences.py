"""What methods that predict latents several steps ahead share."""

import torch
from pydantic import Field
from torch import Tensor

from tdjepa_ray.config.settings import Horizon, RegularisedSettings
from tdjepa_ray.methods.agent import Batch, Source
from tdjepa_ray.methods.zero_shot import ZeroShotAgent
from tdjepa_ray.networks import TwoStream, project


class SequenceSettings(RegularisedSettings):
    horizon: Horizon = Field(5, description="H, the steps predicted")


def draw_sequences(source: Source, rows: Tensor, horizon: int) -> Batch:
    """Each row's next H steps: `actions` [H, B, A] and the `observations` [H, B, ·] that they lead to."""
    steps = source.ahead(rows, torch.arange(horizon + 1, device=rows.device)[:, None])
    return {"actions": source.action(steps[:-1]), "observations": source.observation(steps[1:])}


class SequenceAgent(ZeroShotAgent):
    def draw(self, source: Source, rows: Tensor) -> Batch:
        return super().draw(source, rows) | draw_sequences(source, rows, self.horizon)

    def sequence_features(self, batch: Batch, target: bool = True) -> Tensor:
        """ψ⁻, or ψ, of each step ahead: [H, B, d]."""
        seen = self.see(batch["observations"].flatten(0, 1))
        features = self.task_target(seen) if target else self.task_features(seen)
        return features.unflatten(0, (self.horizon, -1))


class Dynamics(TwoStream):
    """P(h, a), an ensemble with p = h and q = h ‖ a."""

    def __init__(self, agent: ZeroShotAgent, action_size: int) -> None:
        s, d = agent.settings, agent.settings.task_size
        super().__init__(d, d + action_size, s.successor_width, s.successor_depth, d, ensemble=True)

    def step(self, latent: Tensor, action: Tensor) -> Tensor:
        return self(latent, torch.cat([latent, action.expand(*latent.shape[:-1], -1)], dim=-1))

    def unroll(self, latent: Tensor, actions: Tensor, projected: bool = False) -> Tensor:
        """[E, H, B, d] for `actions` [H, B, A]. Each member follows its own chain, and gradient flows along it."""
        chain = []
        for action in actions:
            latent = self.step(latent, action)
            latent = project(latent) if projected else latent
            chain.append(latent)
        return torch.stack(chain, dim=1)
