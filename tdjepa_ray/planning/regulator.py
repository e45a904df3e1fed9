"""A controller for set-points: an LQR with a disturbance observer, whose few settings are tuned in the full model."""

from typing import NamedTuple

import torch
from torch import Tensor

from tdjepa_ray.planning.dynamics.model import WorldModel
from tdjepa_ray.planning.feedback import Inputs, Law
from tdjepa_ray.planning.limits import Limits
from tdjepa_ray.planning.lqr import EFFORTS, Gains, Linear

_SLOWEST_OBSERVER = 6.0  # time constants in a forecast, so that a disturbance is gone before its steady part
_LEAST_MARGIN = 3.0  # typical one-step errors between a limit and where the regulator stops


class Tuning(NamedTuple):
    """One setting each [..., 1], or one for each held entry. All are unbounded numbers."""

    effort: Tensor  # an index into `EFFORTS`
    observer: Tensor  # how fast the disturbance is learned
    pull: Tensor  # the log of a factor on the error
    reach: Tensor  # the log of the error beyond which the pull grows as its root, which leaves room to brake
    strength: Tensor  # the log of a factor on the action's change
    carry: Tensor  # the share of what the actuators could not do that is asked for again
    margin: Tensor  # the log of the further distance kept from limits
    schedule: Tensor  # how `strength` varies with the held entries, for a system whose gain does
    shift: Tensor  # moves a set-point that a reward has chosen

    @classmethod
    def prior(cls, held: int, free_target: bool) -> tuple[Tensor, Tensor]:
        """The mean and the deviation to begin a search with, as flat vectors."""
        middle = (len(EFFORTS) - 1) / 2
        each = [(middle, middle / 2), (-3, 1.5), (0, 0.3), (0, 1.5), (0, 0.2), (0, 0.5), (-4, 1)]
        return tuple(torch.tensor([*each, *[(0, 0.1)] * held, *[(0, 0.1 * free_target)] * held]).unbind(1))  # type: ignore[return-value]

    @classmethod
    def of(cls, flat: Tensor) -> Tuning:
        singles = len(cls._fields) - 2
        return cls(*flat[..., :singles].split(1, -1), *flat[..., singles:].chunk(2, -1))


class Regulator(Law):
    """Its memory is the history, the estimated disturbance, and the action that it last asked for.

    With a `tuning` [P, ·] it is P regulators, for inputs [..., P, B, ·].
    """

    kind = "regulator"

    def __init__(
        self,
        model: WorldModel,
        held: Tensor,
        limits: Limits,
        gains: Gains,
        tuning: Tensor,
        steps: int,
        target: Tensor | None = None,
        static: bool = False,
    ) -> None:
        """A standardised `target` replaces the input. A `static` one has no memory, and so may keep an offset."""
        super().__init__()
        self.standardise, self.steady_action = model.standardise, model.steady_action
        self.linear, self.held, self.limits, self.static = Linear.of(model), held, limits, static
        layout, t = self.linear.layout, Tuning.of(tuning[..., None, :])
        self.gains = gains.at(t.effort[..., 0, 0])
        self.observer = torch.lerp(torch.tensor(_SLOWEST_OBSERVER / steps), torch.tensor(1.0), t.observer.sigmoid())
        self.pull, self.reach, self.carry = t.pull.exp(), t.reach.exp(), t.carry.clamp(0, 1)
        self.strength, self.schedule = t.strength, t.schedule
        self.margin = t.margin.exp() + _LEAST_MARGIN * model.noise[limits.entries]
        self.target = None if target is None else target + t.shift
        self.mean, self.deviation = model.standardise.mean[held], model.standardise.deviation[held]
        self.lowest, self.highest = torch.tensor([-torch.inf, torch.inf])  # of the set-points that it accepts
        self.sizes = [layout.size, layout.state_size, layout.action_size]
        self.memory_size = 0 if static else sum(self.sizes)

    def initial(self, state: Tensor) -> Tensor:
        return self.steady_action(self.standardise(state))

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        layout, x, previous = self.linear.layout, self.standardise(inputs.state), inputs.previous
        if self.static:
            history = layout.at_rest(x, previous)
            change = self._change(inputs, history, self._predicted(history, previous) - x)
            return previous + change @ self.gains.instant, inputs.memory
        before, disturbance, asked = inputs.memory.split(self.sizes, -1)
        surprise = x - self._predicted(before, previous) - disturbance
        disturbance = torch.where(inputs.fresh, 0.0, disturbance + self.observer * surprise)
        history = inputs.history(layout, before, x)
        change = self._change(inputs, history, self._predicted(history, previous) + disturbance - x)
        wanted = previous + change + torch.where(inputs.fresh, 0.0, self.carry * (asked - previous))
        return wanted, torch.cat([history, disturbance, wanted.clamp(-1, 1)], -1)

    def _set_point(self, target: Tensor) -> Tensor:
        return (target.clamp(self.lowest, self.highest) - self.mean) / self.deviation

    def _predicted(self, history: Tensor, action: Tensor) -> Tensor:
        return torch.cat([history, action], -1) @ self.linear.weights + self.linear.offset

    def _change(self, inputs: Inputs, history: Tensor, drift: Tensor) -> Tensor:
        held = history.index_select(-1, self.held)
        error = held - (self._set_point(inputs.target) if self.target is None else self.target)
        error = self.pull * error * (1 + error.square().sum(-1, keepdim=True).sqrt() / self.reach).rsqrt()
        deviations = torch.cat([self.linear.layout.changes(history), drift, error], -1)
        change = deviations @ self.gains.gain
        if self.limits:
            change = change + self._correction(inputs.state, deviations)
        return change * (self.strength + (self.schedule * held.clamp(-3, 3)).sum(-1, keepdim=True)).exp()

    def _correction(self, state: Tensor, deviations: Tensor) -> Tensor:
        """The least that keeps the predicted closed loop within the limits, by projecting on the worst in turn."""
        gains, limits = self.gains, self.limits
        checks = gains.free.shape[-1]
        now = limits.excess(state) / self.standardise.deviation[limits.entries] + self.margin
        excess = now.index_select(-1, torch.arange(checks) * len(limits) // checks) + deviations @ gains.free
        corrections = []
        for _ in range(1 + min(len(limits), 4)):
            worst = torch.arange(checks) == (excess * gains.urgency).argmax(-1, keepdim=True)
            corrections.append(-(worst * excess.relu()) @ gains.remedy)
            excess = excess + corrections[-1] @ gains.forced
        return torch.stack(corrections).sum(0)
