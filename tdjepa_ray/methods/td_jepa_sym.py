"""Symmetric TD-JEPA (Eq. 7): one encoder, shaped like the task head, is both φ and ψ."""

from typing import Any

from tdjepa_ray.config.presets import Situation
from tdjepa_ray.config.settings import OrthonormalSettings
from tdjepa_ray.methods.agent import Term
from tdjepa_ray.methods.losses import squared_distance
from tdjepa_ray.methods.td_jepa import family_defaults
from tdjepa_ray.methods.zero_shot import Step, ZeroShotAgent


class SymmetricTdJepa(ZeroShotAgent):
    settings_class = OrthonormalSettings
    shares_encoder = True

    @classmethod
    def defaults(cls, situation: Situation) -> dict[str, Any]:
        return family_defaults(situation)

    def terms(self, step: Step) -> dict[str, Term]:
        td = squared_distance(step.prediction, step.next_state_target + step.bootstrap)
        return {"td": Term(td)} | self.ortho_term(step.state)
