"""A control law with its actuators: what runs in the model, in Python and in an ONNX file alike."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tdjepa_ray.datasets.actions import Bounds, Levels
from tdjepa_ray.planning.dynamics.history import History


class Inputs(NamedTuple):
    """All have the same leading axes."""

    state: Tensor  # an observation in the data's units, or from pixels the agent's latent state
    target: Tensor  # the held entries' set-points, likewise
    noise: Tensor  # standard normal, shaped like the action
    previous: Tensor  # the last action, in [-1, 1]
    fresh: Tensor  # [..., 1]: this is an episode's first step
    memory: Tensor

    def history(self, layout: History, before: Tensor, state: Tensor) -> Tensor:
        """From the last step's history and the standardised `state`. An episode begins as if at rest."""
        at_rest, advanced = layout.at_rest(state, self.previous), layout.advanced(before, self.previous, state)
        return torch.where(self.fresh, at_rest, advanced)


class Law(nn.Module):
    kind = "zero-shot"  # as users are told
    memory_size = 0
    on_levels = True  # false: it was trained without the levels, and acts between them

    def initial(self, state: Tensor) -> Tensor | None:
        """What to take for the action before the first. None: the resting one."""
        return None

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The action, about [-1, 1], and the next memory."""
        raise NotImplementedError


class Actuators(nn.Module):
    """The actions' bounds, the most that each may change in a step, and the values of those that have only a few."""

    def __init__(self, bounds: Bounds, levels: Levels, rates: Mapping[int, float] = {}) -> None:
        super().__init__()
        self.low, self.high = torch.tensor(bounds, dtype=torch.float32)
        self.centre, self.radius = (self.low + self.high) / 2, (self.high - self.low) / 2
        self.size, self.has_rates = len(self.low), bool(rates)
        self.rates = torch.tensor([rates.get(k, torch.inf) for k in range(self.size)]) / self.radius.clamp_min(1e-30)
        levels = levels or [[]] * self.size
        self.stepped, self.has_levels = torch.tensor([bool(each) for each in levels]), any(levels)
        most = max(2, *map(len, levels))
        self.values = torch.tensor([(each + (each[-1:] or [0.0]) * most)[:most] for each in levels])  # padded
        self.levels = self.unit(self.values.mT).mT
        self.rest = self.nearest_level(self.unit(torch.zeros(self.size)))  # doing nothing

    def unit(self, action: Tensor) -> Tensor:
        return ((action - self.centre) / self.radius.clamp_min(1e-30)).clamp(-1, 1)

    def raw(self, action: Tensor) -> Tensor:
        """In the user's units. Rounding neither leaves the bounds nor misses a level."""
        raw = (self.centre + self.radius * action).clamp(self.low, self.high)
        if not self.has_levels:
            return raw
        on_level = self.stepped & ((self.nearest_level(action) - action).abs() < 1e-5)
        return torch.where(on_level, self._nearest(action, self.values), raw)

    def forward(self, wanted: Tensor, previous: Tensor, on_levels: bool) -> Tensor:
        action = wanted.clamp(-1, 1)
        if self.has_rates:
            action = action.clamp(previous - self.rates, previous + self.rates)
        if not (on_levels and self.has_levels):
            return action
        level = self.nearest_level(action)
        level = torch.where((level - previous).abs() <= self.rates + 1e-6, level, previous) if self.has_rates else level
        return level + (action - action.detach()) if action.requires_grad else level  # straight through

    def nearest_level(self, action: Tensor) -> Tensor:
        return torch.where(self.stepped, self._nearest(action, self.levels), action)

    def _nearest(self, action: Tensor, table: Tensor) -> Tensor:
        passed = action[..., None] > (self.levels[:, 1:] + self.levels[:, :-1]) / 2
        return ((passed.long().sum(-1, keepdim=True) == torch.arange(table.shape[1])) * table).sum(-1)


class Feedback(nn.Module):
    """The memory is zeros at an episode's start. Later it holds a 1, the last action, and the law's own."""

    def __init__(self, law: Law, actuators: Actuators) -> None:
        super().__init__()
        self.law, self.actuators = law, actuators
        self.memory_size = 1 + actuators.size + law.memory_size if law.memory_size or actuators.has_rates else 0

    def forward(self, state: Tensor, target: Tensor, noise: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The action in [-1, 1], and the next memory."""
        actuators, initial = self.actuators, self.law.initial(state)
        previous = actuators.rest.expand_as(noise) if initial is None else initial
        if not self.memory_size:
            wanted, _ = self.law(Inputs(state, target, noise, previous, torch.tensor([True]), memory))
            return actuators(wanted, previous, self.law.on_levels), memory
        fresh, first = memory[..., :1] == 0, actuators.nearest_level(previous) if actuators.has_levels else previous
        previous = torch.where(fresh, first, self.last_action(memory))
        wanted, own = self.law(Inputs(state, target, noise, previous, fresh, memory[..., 1 + actuators.size :]))
        action = actuators(wanted, previous, self.law.on_levels)
        return action, torch.cat([torch.ones_like(memory[..., :1]), action, own], -1)

    def last_action(self, memory: Tensor) -> Tensor:
        return memory[..., 1 : 1 + self.actuators.size]


class Resting(Law):
    """Does nothing."""

    def __init__(self, actuators: Actuators) -> None:
        super().__init__()
        self.rest = actuators.rest

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        return self.rest.expand_as(inputs.noise), inputs.memory
