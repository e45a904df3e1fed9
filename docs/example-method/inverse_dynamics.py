"""A method of your own: ψ keeps what is needed to tell which action was taken."""

import torch

from tdjepa_ray.config.settings import RegularisedSettings, Weight
from tdjepa_ray.methods.agent import Term
from tdjepa_ray.methods.losses import squared_distance
from tdjepa_ray.methods.successor_features import SuccessorFeatures
from tdjepa_ray.methods.zero_shot import Step
from tdjepa_ray.networks import Plain


class InverseDynamicsSettings(RegularisedSettings):
    inverse_weight: Weight = 1.0


class InverseDynamics(SuccessorFeatures):
    settings_class = InverseDynamicsSettings
    has_task_target = False

    def build(self) -> None:
        super().build()
        decoder = Plain(2 * self.settings.task_size, self.settings.task_width, 2, self.action_size)
        self.decoder = self.add("decoder", decoder, self.settings.task_learning_rate)

    def task_terms(self, step: Step) -> dict[str, Term]:
        guess = self.decoder(torch.cat([step.task, step.next_task], dim=-1))
        inverse = Term(squared_distance(guess, step.batch["action"]), self.numbers.inverse_weight)
        return {"inverse": inverse} | self.ortho_term(step.task)
