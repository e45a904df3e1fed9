"""RLDP: forward-backward, with a ψ that learns only by predicting its own next H values."""

from typing import Any

from tdjepa_ray.config.presets import Situation
from tdjepa_ray.methods.agent import Term
from tdjepa_ray.methods.losses import measure_loss, squared_distance
from tdjepa_ray.methods.sequences import Dynamics, SequenceAgent, SequenceSettings
from tdjepa_ray.methods.zero_shot import Step


class Rldp(SequenceAgent):
    settings_class = SequenceSettings
    inference = "average"
    learns_measure = True

    @classmethod
    def defaults(cls, situation: Situation) -> dict[str, Any]:
        return {"ortho_weight": situation.by_suite(0.1, 0.01, 1.0 if situation.pixels else 0.1)}

    def build(self) -> None:
        super().build()
        self.dynamics = self.add("dynamics", Dynamics(self, self.action_size), self.settings.task_learning_rate)

    def terms(self, step: Step) -> dict[str, Term]:
        ahead = self.sequence_features(step.batch)
        return {
            "measure": Term(measure_loss(step.prediction, step.next_task.detach(), step.bootstrap, ahead[0])),
            "latent": Term(squared_distance(self.dynamics.unroll(step.task, step.batch["actions"]), ahead)),
        } | self.ortho_term(step.task)
