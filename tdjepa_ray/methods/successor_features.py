"""The family in which ψ learns by a loss of its own, and T learns its successor features by TD."""

from typing import Any

from tdjepa_ray.config.presets import Situation
from tdjepa_ray.methods.agent import Term
from tdjepa_ray.methods.losses import squared_distance
from tdjepa_ray.methods.zero_shot import Step, ZeroShotAgent


class SuccessorFeatures(ZeroShotAgent):
    """A method of this family adds only `task_terms`."""

    statistics_first = True

    @classmethod
    def defaults(cls, situation: Situation) -> dict[str, Any]:
        regularised = "ortho_weight" in cls.settings_class.model_fields
        return {"whiten_goal_z": True} | ({"ortho_weight": situation.by_suite(0.1, 0.01, 0.1)} if regularised else {})

    @property
    def td_weight(self) -> float:
        return 1 / self.settings.task_size

    def task_terms(self, step: Step) -> dict[str, Term]:
        """L_ψ."""
        raise NotImplementedError

    def terms(self, step: Step) -> dict[str, Term]:
        td = squared_distance(step.prediction, step.next_task - step.centre + step.bootstrap)
        return self.task_terms(step) | {"td": Term(td, self.td_weight)}
