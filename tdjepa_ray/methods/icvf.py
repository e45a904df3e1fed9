"""ICVF*: φ(s), ψ(g) and ψ(y) factorise the value of reaching g while heading for the intent y."""

from typing import Any, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from tdjepa_ray.config.presets import Situation, preset_values
from tdjepa_ray.config.settings import Probability
from tdjepa_ray.methods.agent import Batch, Source, Term
from tdjepa_ray.methods.goals import GoalSettings, differs, mix
from tdjepa_ray.methods.losses import expectile_loss
from tdjepa_ray.methods.successor_features import SuccessorFeatures
from tdjepa_ray.methods.zero_shot import Step
from tdjepa_ray.networks import MEMBERS, Head, Layer
from tdjepa_ray.networks.layers import fill_orthogonal


class IcvfSettings(GoalSettings):
    intent_goal_probability: Probability = Field(0.5, description="the share of goals that are the intent")

    @model_validator(mode="after")
    def _sizes_match(self) -> Self:
        if not self.state_encoder or self.state_size != self.task_size:
            raise ValueError("icvf multiplies φ by ψ, so it needs state_encoder=true and state_size equal to task_size")
        return self


class Bilinear(Layer):
    """x·U·W for each member."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.U = nn.Parameter(torch.zeros(MEMBERS, size, size))
        self.W = nn.Parameter(torch.zeros(MEMBERS, size, size))

    def initialise(self) -> None:
        for matrices in (self.U, self.W):
            fill_orthogonal(matrices, gain=1.0)

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.U @ self.W


class Intent(nn.Module):
    def __init__(self, size: int, width: int, depth: int) -> None:
        super().__init__()
        self.gate = Head(size, width, depth + 2, size, ensemble=True)
        self.mixer = Bilinear(size)

    def forward(self, state: Tensor, goal: Tensor, intent: Tensor) -> Tensor:
        """V(s, g, y) and V(s, y, y), as [2, E, B], from features."""
        gate = self.gate(intent)
        return (self.mixer(state * gate) * gate * torch.stack([goal, intent])[:, None]).sum(-1)


class Icvf(SuccessorFeatures):
    settings_class = IcvfSettings

    @classmethod
    def defaults(cls, situation: Situation) -> dict[str, Any]:
        values = super().defaults(situation) | {"expectile": 0.9, "state_size": preset_values(situation)["task_size"]}
        # Nothing regularises either head, and they do not bear the small preset's rates.
        return values if situation.paper else values | {"state_learning_rate": 1e-4, "task_learning_rate": 2e-4}

    def build(self) -> None:
        super().build()
        s = self.settings
        network = Intent(s.task_size, s.successor_width, s.successor_depth)
        self.intent = self.add("intent", network, s.task_learning_rate, target=True)
        for name in self.rates.keys() & {"state_trunk", "state_head"}:
            self.rates[name] += s.task_learning_rate  # φ serves both losses, and learns at both rates

    def draw(self, source: Source, rows: Tensor) -> Batch:
        count, random = len(rows), self.numbers.random_goal_probability
        future = source.future(rows, self.numbers.future_discount)
        intent = mix(source, future.index_select(0, source.permutation(count)), rows + 1, random)
        goal = mix(source, future, rows + 1, random)
        goal = torch.where(source.uniform(count) < self.numbers.intent_goal_probability, intent, goal)
        return super().draw(source, rows) | {"goal": source.observation(goal), "intent": source.observation(intent)}

    def task_terms(self, step: Step) -> dict[str, Term]:
        aims = ("goal", "intent")
        seen = self.see(torch.cat([step.batch[aim] for aim in aims]))
        away = torch.stack([differs(step.batch, "next_observation", aim) for aim in aims])[:, None]
        following = self.target["intent"](step.next_state_target, *self.task_target(seen).chunk(2))
        q_goal, q_intent = away * (step.discount[:, 0] * following - 1)
        value_goal, value_intent = self.intent(step.state, *self.task_features(seen).chunk(2))
        advantage = q_intent.amin(0) - value_intent.detach().mean(0)
        return {"value": Term(expectile_loss(q_goal - value_goal, advantage, self.numbers.expectile))}
