"""The contrastive variant of symmetric TD-JEPA (appendix D.2): the measure loss takes the TD loss's place."""

from tdjepa_ray.methods.agent import Term
from tdjepa_ray.methods.losses import measure_loss
from tdjepa_ray.methods.td_jepa_sym import SymmetricTdJepa
from tdjepa_ray.methods.zero_shot import Step


class ContrastiveTdJepa(SymmetricTdJepa):
    def terms(self, step: Step) -> dict[str, Term]:
        measure = measure_loss(step.prediction, step.next_task, step.bootstrap, step.next_state_target)
        return {"measure": Term(measure)} | self.ortho_term(step.state)
