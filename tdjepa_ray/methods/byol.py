"""BYOL*: ψ(s) and the action predict the target features of the next state."""

from torch import Tensor

from tdjepa_ray.methods.agent import Term
from tdjepa_ray.methods.losses import squared_distance
from tdjepa_ray.methods.sequences import Dynamics
from tdjepa_ray.methods.successor_features import SuccessorFeatures
from tdjepa_ray.methods.zero_shot import Step


class Byol(SuccessorFeatures):
    def build(self) -> None:
        super().build()
        self.dynamics = self.add("dynamics", Dynamics(self, self.action_size), self.settings.learning_rate)

    def predicted_state(self, step: Step) -> Tensor:
        return step.next_seen

    def task_terms(self, step: Step) -> dict[str, Term]:
        prediction = self.dynamics.step(step.task, step.batch["action"])
        latent = squared_distance(prediction, self.task_target(self.predicted_state(step)))
        return {"latent": Term(latent)} | self.ortho_term(step.task)
