"""TD-JEPA (Algorithm 1): each encoder predicts the other's long-term future under every policy π_z."""

from typing import Any

from pydantic import Field

from tdjepa_ray.config.presets import Situation
from tdjepa_ray.config.settings import RegularisedSettings, Weight
from tdjepa_ray.methods.agent import Term
from tdjepa_ray.methods.losses import orthonormality, squared_distance
from tdjepa_ray.methods.zero_shot import Step, ZeroShotAgent


class TdJepaSettings(RegularisedSettings):
    state_ortho_weight: Weight = Field(description="λ_φ, the weight of R(φ)")


def family_defaults(situation: Situation) -> dict[str, Any]:
    """What TD-JEPA shares with its symmetric variants."""
    return {"ortho_weight": situation.by_suite(0.1, 1.0, 1.0), "whiten_goal_z": situation.ogbench}


# For `small` from states. They serve only where they were found, since they lose on pointmass and quadruped.
_TUNED_ON = ("cheetah", "walker")
TUNED: dict[str, Any] = {
    "steps": 4000,
    "decay_steps": 3000,
    "target_rate": 0.08,
    "learning_rate": 4e-3,
    "task_learning_rate": 3e-4,
    "state_learning_rate": 6e-3,
    "actor_learning_rate": 3e-3,
    "successor_width": 192,
    "task_depth": 1,
    "ortho_weight": 0.5,
    "state_ortho_weight": 0.5,
    "noise_scale": 0.1,
    "goal_z_probability": 0.4,
    "linear_z_probability": 0.5,
}


class TdJepa(ZeroShotAgent):
    settings_class = TdJepaSettings

    @classmethod
    def defaults(cls, situation: Situation) -> dict[str, Any]:
        values = family_defaults(situation) | {"state_ortho_weight": situation.by_suite(0.1, 1.0, 1.0)}
        if situation.paper or situation.ogbench or situation.pixels:
            return values
        return (
            values | {"inference": "weighted"} | (TUNED if situation.domain in _TUNED_ON and not situation.fast else {})
        )

    def build(self) -> None:
        super().build()
        network = self.new_successor(self.settings.task_size, self.state_size)
        self.successor_2 = self.add("successor_2", network, self.settings.learning_rate, target=True)  # the paper's T_ψ

    def terms(self, step: Step) -> dict[str, Term]:
        next_task = self.task_target(step.next_seen)
        prediction = self.successor_2(step.task, step.batch["action"], step.z)
        bootstrap = step.discount * self.target["successor_2"](next_task, step.next_action, step.z).mean(0)
        return {
            "td": Term(squared_distance(step.prediction, next_task + step.bootstrap)),
            "td_2": Term(squared_distance(prediction, step.next_state_target + bootstrap)),
            "ortho_state": Term(orthonormality(step.state), self.numbers.state_ortho_weight),
        } | self.ortho_term(step.task)
