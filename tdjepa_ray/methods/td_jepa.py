"""TD-JEPA (Algorithm 1): each encoder predicts the other's long-term future under every policy π_z."""

from typing import Any

from pydantic import Field

from tdjepa_ray.config.presets import Situation
from tdjepa_ray.config.settings import Depth, RegularisedSettings, Weight, Width
from tdjepa_ray.methods.agent import Term
from tdjepa_ray.methods.losses import orthonormality, squared_distance
from tdjepa_ray.methods.zero_shot import Step, ZeroShotAgent


class TdJepaSettings(RegularisedSettings):
    state_ortho_weight: Weight = Field(description="λ_φ, the weight of R(φ)")
    task_successor_width: Width | None = Field(None, description="w of T_ψ; none: that of T")
    task_successor_depth: Depth | None = Field(None, description="L of T_ψ; none: that of T")


def family_defaults(situation: Situation) -> dict[str, Any]:
    """What TD-JEPA shares with its symmetric variants."""
    return {"ortho_weight": situation.by_suite(0.1, 1.0, 1.0), "whiten_goal_z": situation.by_suite(False, True, True)}


# For `small` from states that are not narrow data. T_ψ only shapes ψ, so it can be small.
_SMALL: dict[str, Any] = {
    "target_rate": 0.05,
    "task_learning_rate": 5e-4,
    "successor_width": 192,
    "ensemble_size": 1,
    "task_successor_width": 32,
    "task_successor_depth": 0,
    "ortho_weight": 0.5,
    "state_ortho_weight": 0.5,
    "noise_scale": 0.15,
    "linear_z_probability": 0.25,
}


class TdJepa(ZeroShotAgent):
    settings_class = TdJepaSettings

    @classmethod
    def defaults(cls, situation: Situation) -> dict[str, Any]:
        values = family_defaults(situation) | {"state_ortho_weight": situation.by_suite(0.1, 1.0, 1.0)}
        if situation.paper or situation.pixels:
            return values
        return values | {"inference": "weighted"} | ({} if situation.fast or situation.narrow else _SMALL)

    def build(self) -> None:
        super().build()
        s = self.settings
        network = self.new_successor(s.task_size, self.state_size, s.task_successor_width, s.task_successor_depth)
        self.successor_2 = self.add("successor_2", network, s.learning_rate, target=True)  # the paper's T_ψ

    def terms(self, step: Step) -> dict[str, Term]:
        next_task = self.task_target(step.next_seen)
        prediction = self.successor_2(step.task, step.batch["action"], step.z)
        bootstrap = step.discount * self.target["successor_2"](next_task, step.next_action, step.z).mean(0)
        return {
            "td": Term(squared_distance(step.prediction, next_task + step.bootstrap)),
            "td_2": Term(squared_distance(prediction, step.next_state_target + bootstrap)),
            "ortho_state": Term(orthonormality(step.state), self.numbers.state_ortho_weight),
        } | self.ortho_term(step.task)
