"""Laplacian eigenfunctions: ψ is orthonormal and changes slowly along transitions."""

from typing import Any

from tdjepa_ray.config.presets import Situation
from tdjepa_ray.methods.agent import Term
from tdjepa_ray.methods.successor_features import SuccessorFeatures
from tdjepa_ray.methods.zero_shot import Step


class Laplacian(SuccessorFeatures):
    has_task_target = False

    @classmethod
    def defaults(cls, situation: Situation) -> dict[str, Any]:
        return super().defaults(situation) | {"ortho_weight": 1.0}

    def task_terms(self, step: Step) -> dict[str, Term]:
        return {"smooth": Term((step.task - step.next_task).square().mean())} | self.ortho_term(step.task, factor=2.0)
