"""Contrastive predictive coding as a task encoder: ψ(s) picks its own future out of the batch's."""

import math

import torch
from torch import nn

from tdjepa_ray.methods.agent import Term
from tdjepa_ray.methods.sequences import SequenceAgent, SequenceSettings
from tdjepa_ray.methods.successor_features import SuccessorFeatures
from tdjepa_ray.methods.zero_shot import Step
from tdjepa_ray.networks.team import everyone


class Cpc(SequenceAgent, SuccessorFeatures):
    settings_class = SequenceSettings
    has_task_target = False

    def build(self) -> None:
        super().build()
        d = self.settings.task_size
        maps = nn.Linear(d, self.horizon * d, bias=False)  # W_1 … W_H
        self.predictor = self.add("predictor", maps, self.settings.learning_rate)

    def task_terms(self, step: Step) -> dict[str, Term]:
        predicted = self.predictor(step.task).unflatten(-1, (self.horizon, -1)).transpose(0, 1)
        predicted = predicted / math.sqrt(self.settings.task_size)
        ahead = self.sequence_features(step.batch, target=False)
        info_nce = torch.logsumexp(predicted @ everyone(ahead, 1).mT, dim=-1) - (predicted * ahead).sum(-1)
        return {"info_nce": Term(info_nce.mean())} | self.ortho_term(step.task)
