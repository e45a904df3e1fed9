"""Forward-backward representations: T (forward) and ψ (backward) factorise the successor measure."""

from typing import Any

from tdjepa_ray.config.presets import Situation
from tdjepa_ray.methods.agent import Term
from tdjepa_ray.methods.losses import measure_loss
from tdjepa_ray.methods.zero_shot import Step, ZeroShotAgent


class ForwardBackward(ZeroShotAgent):
    inference = "average"
    learns_measure = True
    reads_current_task = False

    @classmethod
    def defaults(cls, situation: Situation) -> dict[str, Any]:
        return {"ortho_weight": situation.by_suite(1.0, 100.0, 100.0)}

    def terms(self, step: Step) -> dict[str, Term]:
        measure = measure_loss(step.prediction, step.next_task, step.bootstrap, self.task_target(step.next_seen))
        return {"measure": Term(measure)} | self.ortho_term(step.next_task)
