"""HILP: distances between task features are the number of steps between states."""

import torch
from torch import Tensor, nn

from tdjepa_ray.methods.agent import Batch, Source, Term
from tdjepa_ray.methods.goals import GoalSettings, differs, mix
from tdjepa_ray.methods.losses import expectile_loss
from tdjepa_ray.methods.successor_features import SuccessorFeatures
from tdjepa_ray.methods.zero_shot import Step


class Hilp(SuccessorFeatures):
    settings_class = GoalSettings
    centred = True

    def build(self) -> None:
        super().build()
        self.task_head_2 = self.add("task_head_2", self.new_task_head(), self.settings.task_learning_rate, target=True)

    def draw(self, source: Source, rows: Tensor) -> Batch:
        future = source.future(rows, self.numbers.future_discount)
        goal = mix(source, future, rows + 1, self.numbers.random_goal_probability)
        return super().draw(source, rows) | {"goal": source.observation(goal)}

    def task_terms(self, step: Step) -> dict[str, Term]:
        goal = self.see(step.batch["goal"])

        def both(first: nn.Module, second: nn.Module, seen: Tensor) -> Tensor:
            return torch.stack([first(seen), second(seen)])

        targets = self.target["task_head"], self.target["task_head_2"]
        now, following, aim = both(*targets, torch.cat([step.seen, step.next_seen, goal])).chunk(3, dim=1)
        away = differs(step.batch, "observation", "goal")
        q = away * (self.numbers.discount * _value(following, aim) - 1)  # [2, B]; termination plays no part
        advantage = q.amin(0) - _value(now, aim).mean(0)
        current = torch.stack([step.task, self.task_head_2(step.seen)])
        value = _value(current, both(self.task_head, self.task_head_2, goal))
        return {"value": Term(2 * expectile_loss(q - value, advantage, self.numbers.expectile))}  # summed over heads


def _value(features: Tensor, goal_features: Tensor) -> Tensor:
    return -(features - goal_features).square().sum(-1).clamp_min(1e-6).sqrt()
