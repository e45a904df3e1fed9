"""Closed-loop episodes inside the model."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from tdjepa_ray.planning.dynamics.model import WorldModel
from tdjepa_ray.planning.dynamics.predictors import MEMBERS, Predictors
from tdjepa_ray.planning.feedback import Feedback
from tdjepa_ray.planning.limits import Limits

# A policy exploits the members that train it, so the others judge it.
TRAINERS, JUDGES = slice(0, MEMBERS // 2), slice(MEMBERS // 2, MEMBERS)
_FEWEST_STARTS = 8
_DOUBT = 0.5


class Episodes(NamedTuple):
    """Time is the first axis, and members the second."""

    states: Tensor  # [T + 1, ...], in the data's units
    actions: Tensor  # [T, ...], in [-1, 1]
    disagreement: Tensor | None = None  # [T, ...], as a multiple of the most that the members show on logged steps
    history: Tensor | None = None  # at the end
    alive: Tensor | None = None  # [T, ...]: the episode had not ended before this step
    rewards: Tensor | None = None  # [T, ...], where a simulator gave them


@dataclass(frozen=True)
class Scenarios:
    """All that is random in some episodes, so that policies can be compared on the same ones."""

    model: WorldModel
    predictors: Predictors
    history: Tensor  # [members, ..., history]
    target: Tensor  # [members, ..., held]
    disturbance: Tensor  # [T, members, ..., state]
    seed: int  # of the policy's own noise
    gain: Tensor | None = None  # the actuators' strength, and the load on them, where they differ from the log's
    load: Tensor | None = None

    @classmethod
    def draw(cls, model: WorldModel, members: slice, starts: Tensor, count: int, steps: int, seed: int) -> Self:
        """`count` for each member, which replays stretches of its own held-out errors."""
        random, residuals = torch.Generator().manual_seed(seed), model.residuals[members]
        shape = len(residuals), count
        history = starts[torch.randperm(max(len(starts), shape[0] * count), generator=random) % len(starts)]
        rows = torch.randint(residuals.shape[1], shape, generator=random) + torch.arange(steps)[:, None, None]
        disturbance = residuals[torch.arange(shape[0])[:, None], rows % residuals.shape[1]]
        history = history[: shape[0] * count].unflatten(0, shape)
        return cls(model, model.predictors.only(members), history, torch.zeros(*shape, 0), disturbance, seed)

    def aiming(self, target: Tensor) -> Self:
        return replace(self, target=target.expand(*self.history.shape[:-1], -1))

    def repeated(self, count: int) -> Self:
        """For so many policies side by side: [members, count, scenarios]."""

        def each(x: Tensor) -> Tensor:
            return x.unsqueeze(-3).expand(*x.shape[:-2], count, -1, -1)

        names = ("history", "target", "disturbance", "gain", "load")
        fields: dict[str, Any] = {name: each(x) for name in names if (x := getattr(self, name)) is not None}
        return replace(self, **fields)

    def play(self, feedback: Feedback, compare: bool = False) -> Episodes:
        """With `compare`, another member answers at each step too."""
        model, layout, history = self.model, self.model.layout, self.history
        batch, random = history.shape[:-1], torch.Generator().manual_seed(self.seed)
        noises = torch.randn(len(self.disturbance), *batch, layout.action_size, generator=random)
        states, actions, gaps = [model.raw(layout.state(history))], [], []
        memory = torch.zeros(*batch, feedback.memory_size)
        for disturbance, noise in zip(self.disturbance, noises, strict=True):
            action, memory = feedback(states[-1], self.target, noise, memory)
            felt = action if self.gain is None or self.load is None else torch.addcmul(self.load, self.gain, action)
            rows = history.flatten(1, -2), felt.flatten(1, -2)
            state = self.predictors(*rows).view(*batch, -1)
            if compare:
                other = self.predictors(*(x.roll(1, 0) for x in rows)).roll(-1, 0).view(*batch, -1)
                gaps.append(model.disagreement(state, other))
            history = layout.advanced(history, felt, state := state + disturbance)
            states.append(model.raw(state))
            actions.append(action)
        return Episodes(torch.stack(states), torch.stack(actions), torch.stack(gaps) if compare else None, history)


def doubt(disagreement: Tensor) -> Tensor:
    """What a step costs, in deviations of the reward, where the members differ more than on logged steps."""
    return _DOUBT * (disagreement - 1).relu()


def starts_within(model: WorldModel, limits: Limits, anywhere: bool = False) -> Tensor:
    """Where logged episodes began, or with `anywhere` also where they went.

    Those at or past a limit are left out, since no policy could keep it from there.
    """
    everywhere = torch.cat([model.starts, model.histories])
    for starts in (everywhere,) if anywhere else (model.starts, everywhere):
        if not limits:
            return starts
        room = -limits.excess(model.raw(model.layout.state(starts))) / model.standardise.deviation[limits.entries]
        room = room.amin(-1)
        if (room > 0).sum() >= _FEWEST_STARTS:
            return starts[room >= room[room > 0].median() / 2]
    return starts[room.topk(min(_FEWEST_STARTS, len(room))).indices]
