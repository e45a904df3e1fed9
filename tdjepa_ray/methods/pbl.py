"""Predictions of bootstrapped latents as a task encoder: ψ(s) and k actions predict ψ⁻ k steps on, in one jump."""

import torch

from tdjepa_ray.methods.agent import Term
from tdjepa_ray.methods.losses import squared_distance
from tdjepa_ray.methods.sequences import Dynamics, SequenceAgent, SequenceSettings
from tdjepa_ray.methods.successor_features import SuccessorFeatures
from tdjepa_ray.methods.zero_shot import Step


class Pbl(SequenceAgent, SuccessorFeatures):
    settings_class = SequenceSettings

    def build(self) -> None:
        super().build()
        network = Dynamics(self, self.horizon * (self.action_size + 1))
        self.dynamics = self.add("dynamics", network, self.settings.learning_rate)

    def task_terms(self, step: Step) -> dict[str, Term]:
        # Plan k holds the first k actions, each marked with a 1, and zeros in place of the rest.
        marked = torch.nn.functional.pad(step.batch["actions"], (0, 1), value=1.0).transpose(0, 1)  # [B, H, A + 1]
        taken = marked.new_ones(self.horizon, self.horizon).tril()
        plans = (taken[:, None, :, None] * marked).flatten(2).flatten(0, 1)
        prediction = self.dynamics.step(step.task.repeat(self.horizon, 1), plans)
        latent = squared_distance(prediction, self.sequence_features(step.batch).flatten(0, 1))
        return {"latent": Term(latent)} | self.ortho_term(step.task)
