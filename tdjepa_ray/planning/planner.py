"""Sampling-based planning in the model, seeded by π_z and closed by the successor features' value."""

import torch
from torch import Tensor

from tdjepa_ray.planning.feedback import Inputs, Law
from tdjepa_ray.planning.holding import Setting
from tdjepa_ray.planning.imagination import TRAINERS, doubt
from tdjepa_ray.planning.objective import Objective
from tdjepa_ray.planning.prior import Prior

_LONGEST, _SAMPLES, _ELITE, _SEEDED = 12, 128, 8, 32
_SPREAD, _CORRELATION = 0.5, 0.7  # of the samples' noise, the second from step to step
_CLOSING = 0.3  # the weight of Tᵀz at the horizon, which is less exact than the rewards before it
_CLEARLY = 0.15  # deviations of the reward that a plan must gain on π_z in each step


class Planner(Law):
    """Its memory is the history and the rest of the last plan."""

    kind = "planner"

    def __init__(self, setting: Setting, objective: Objective, prior: Prior, value_scale: float) -> None:
        """`value_scale` takes Tᵀz to the reward's units."""
        super().__init__()
        self.setting, self.objective, self.prior, self.value_scale = setting, objective, prior, value_scale
        self.model, self.layout = setting.model, setting.model.layout
        self.predictors = self.model.predictors.only(TRAINERS)
        self.horizon, self.discount = min(_LONGEST, self.model.believed_steps), prior.agent.settings.discount
        self.sizes = [self.layout.size, self.horizon * self.layout.action_size]
        self.memory_size, self.random = sum(self.sizes), torch.Generator()

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        layout, x = self.layout, self.model.standardise(inputs.state)
        before, plan = inputs.memory.split(self.sizes, -1)
        history = inputs.history(layout, before, x)
        # The policy's own noise seeds the samples, so that its seed decides them.
        self.random.manual_seed(int(inputs.noise.flatten()[0].view(torch.int32)))
        rows = history.flatten(0, -2), plan.flatten(0, -2), inputs.previous.flatten(0, -2)
        plan = self._improved(*rows).view(*x.shape[:-1], self.horizon, -1)
        rest = torch.cat([plan[..., 1:, :], plan[..., -1:, :]], -2)
        return plan[..., 0, :], torch.cat([history, rest.flatten(-2)], -1)

    def _improved(self, history: Tensor, plan: Tensor, previous: Tensor) -> Tensor:
        """[B, horizon, action]: the mean of the best samples around the last plan and around π_z."""
        count, layout, model, actuators = len(history), self.layout, self.model, self.setting.actuators
        noise = torch.randn(self.horizon, count, _SAMPLES, layout.action_size, generator=self.random)
        for k in range(1, self.horizon):
            noise[k] = _CORRELATION * noise[k - 1] + (1 - _CORRELATION**2) ** 0.5 * noise[k]
        noise[:, :, [0, -1]] = 0  # π_z and the last plan themselves
        wanted = _SPREAD * noise
        wanted[:, :, _SEEDED:] += plan.view(count, self.horizon, 1, -1).transpose(0, 1)
        history, action = history.repeat_interleave(_SAMPLES, 0), previous.repeat_interleave(_SAMPLES, 0)
        states, actions, gaps = [], [], []
        for step in wanted:
            own = model.raw(layout.state(history[::_SAMPLES]))
            step[:, :_SEEDED] += self.prior.act(own, torch.zeros_like(previous))[:, None]
            action = actuators(step.flatten(0, 1), action, on_levels=True)
            answers = self.predictors.each(history, action)
            history = layout.advanced(history, action, state := answers.mean(0))
            states.append(state)
            actions.append(action)
            gaps.append(model.disagreement(answers[0], answers[-1]))
        taken = torch.stack(actions)
        worth = self._worth(model.raw(torch.stack(states)), taken)
        worth = (worth - self.objective.spread * doubt(torch.stack(gaps)).sum(0)).view(count, _SAMPLES)
        values, best = worth.topk(_ELITE)
        # A small gain within the horizon is often the model's error, or spoils a longer manoeuvre of π_z.
        clearly = values.mean(1) > worth[:, 0] + _CLEARLY * self.horizon * self.objective.spread
        best = best * clearly[:, None] + _SAMPLES * torch.arange(count)[:, None]
        elite = taken[:, best]
        # The mean of two choices would be a third that no sample has favoured.
        plan = (
            torch.where(actuators.stepped, elite.mode(2).values, elite.mean(2))
            if self.prior.on_levels
            else elite.mean(2)
        )
        return plan.transpose(0, 1).contiguous()

    def _worth(self, states: Tensor, actions: Tensor) -> Tensor:
        objective, limits, alive = self.objective, self.setting.limits, self.objective.alive(states, actions)
        passed = (limits.excess(states) / self.model.standardise.deviation[limits.entries] + 0.05).relu().sum(-1)
        rewards = (objective.reward(states, actions) - 100 * objective.spread * passed) * alive
        closing = self.value_scale and _CLOSING * self.value_scale * self.prior.value(states[-1]) * alive[-1]
        discounts = self.discount ** torch.arange(self.horizon + 1)
        return (discounts[:-1] @ rewards + discounts[-1] * closing).nan_to_num(-torch.inf)
