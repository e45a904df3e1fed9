"""Self-predictive representations as a task encoder: a one-step model is unrolled on the sphere for H steps."""

from tdjepa_ray.methods.agent import Term
from tdjepa_ray.methods.byol import Byol
from tdjepa_ray.methods.losses import squared_distance
from tdjepa_ray.methods.sequences import SequenceAgent, SequenceSettings
from tdjepa_ray.methods.zero_shot import Step


class Spr(SequenceAgent, Byol):
    settings_class = SequenceSettings

    def task_terms(self, step: Step) -> dict[str, Term]:
        chain = self.dynamics.unroll(step.task, step.batch["actions"], projected=True)
        return {"latent": Term(squared_distance(chain, self.sequence_features(step.batch)))} | self.ortho_term(
            step.task
        )
