"""BYOL*: ψ(s) and the action predict the target features of the next state."""

from typing import Any

from torch import Tensor

from tdjepa_ray.config.presets import Situation
from tdjepa_ray.methods.agent import Term
from tdjepa_ray.methods.losses import squared_distance
from tdjepa_ray.methods.sequences import Dynamics
from tdjepa_ray.methods.successor_features import SuccessorFeatures
from tdjepa_ray.methods.zero_shot import Step


class Byol(SuccessorFeatures):
    @classmethod
    def defaults(cls, situation: Situation) -> dict[str, Any]:
        # Nothing regularises φ, and at the small preset's rate it shrinks to a few directions.
        return super().defaults(situation) | ({} if situation.paper else {"state_learning_rate": 1e-4})

    def build(self) -> None:
        super().build()
        self.dynamics = self.add("dynamics", Dynamics(self, self.action_size), self.settings.learning_rate)

    def predicted_state(self, step: Step) -> Tensor:
        return step.next_seen

    def task_terms(self, step: Step) -> dict[str, Term]:
        prediction = self.dynamics.step(step.task, step.batch["action"])
        latent = squared_distance(prediction, self.task_target(self.predicted_state(step)))
        return {"latent": Term(latent)} | self.ortho_term(step.task)
