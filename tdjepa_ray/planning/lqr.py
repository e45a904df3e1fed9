"""Linear-quadratic regulators for the model's linear part, from brisk to gentle.

They act on deviations f = [the history's changes, the predicted drift, the error], which are zero exactly where the
system rests at its set-point, and they give a change of action. So they can come to rest nowhere else.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from tdjepa_ray.planning.dynamics.history import History
from tdjepa_ray.planning.dynamics.model import WorldModel
from tdjepa_ray.planning.limits import Limits

EFFORTS = torch.logspace(-6, 3, 16, dtype=torch.float64)  # the cost of a change of action, beside the error's
_DAMPING = 0.003  # the cost of any entry's drift, beside the effort's. It settles what is not held.
_CHECKS, _FAINT = 14, 0.05


class Linear(NamedTuple):
    """x′ = [history, action]·weights + offset, with the last action always in the history."""

    layout: History
    weights: Tensor
    offset: Tensor

    @classmethod
    def of(cls, model: WorldModel) -> Linear:
        own, weights = model.layout, model.predictors.linear.mean(0)
        layout = replace(own, action_lags=max(1, own.action_lags))
        unused = torch.zeros(layout.size - own.size, own.state_size)
        offset = model.predictors.offset.mean(0)[0]
        return cls(layout, torch.cat([weights[: own.size], unused, weights[own.size :]]), offset)


class Gains(NamedTuple):
    """The first axis is the effort."""

    gain: Tensor  # [·, f, action]
    # For each limit, at several times ahead: how far its entry will have moved towards it,
    free: Tensor  # [·, f, checks]
    forced: Tensor  # [·, action, checks]: what a standing correction of the action's change adds to that,
    remedy: Tensor  # [·, checks, action]: and the correction that takes one off at the least cost in error.
    urgency: Tensor  # [·, 1, checks]: the size of that cost
    instant: Tensor  # [·, action, action]: without history, from a change of action to where repeating it would end

    def at(self, effort: Tensor) -> Gains:
        """Between the efforts, by their fractional numbers."""
        shares = (1 - (effort.clamp(0, len(EFFORTS) - 1)[..., None] - torch.arange(len(EFFORTS))).abs()).relu()
        return Gains(*(torch.tensordot(shares, part, 1) for part in self))


def design(linear: Linear, held: Tensor, limits: Limits, typical_step: Tensor, steps: int) -> Gains:
    """For about `steps` ahead. An endless horizon would have no answer where the actions cannot steer some entry."""
    n, m, p = linear.layout.state_size, linear.layout.action_size, len(held)
    a, b = _dynamics(linear, held)
    size, effect = len(a), linear.weights[-m:].double()
    drift, error = slice(size - p - n, size - p), slice(size - p, size)
    cost = torch.zeros(len(EFFORTS), size, dtype=torch.float64)
    cost[:, error], cost[:, drift] = 1, _DAMPING / n * EFFORTS[:, None] / typical_step.clamp_min(1e-3) ** 2
    value = _riccati(a.mT, (b.mT @ b) / EFFORTS[:, None, None], torch.diag_embed(cost), steps)
    gain = -torch.linalg.solve(b @ value @ b.mT + EFFORTS[:, None, None] * torch.eye(m), b @ value @ a.mT).mT
    step = torch.eye(size, dtype=torch.float64)[:, drift], effect
    instant = -torch.linalg.pinv(effect @ gain[:, drift], rtol=1e-3)
    parts = gain, *_lookahead(a, b, gain, step, held, limits, steps), instant
    return Gains(*(part.float().nan_to_num(0, 0, 0) for part in parts))


def _dynamics(linear: Linear, held: Tensor) -> tuple[Tensor, Tensor]:
    """f′ = f·a + Δu·b, found by sending unit vectors through a step."""
    layout, weights = linear.layout, linear.weights.double()
    n, m = layout.state_size, layout.action_size
    sizes = [layout.size, n, len(held), m]
    history, disturbance, target, change = torch.eye(sum(sizes), dtype=torch.float64).split(sizes, 1)

    def last(history: Tensor) -> Tensor:
        return history[:, layout.actions_at :][:, :m]

    def deviations(history: Tensor) -> Tensor:
        state = layout.state(history)
        drift = torch.cat([history, last(history)], 1) @ weights + disturbance - state
        return torch.cat([layout.changes(history), drift, state[:, held] - target], 1)

    action = last(history) + change
    after = deviations(layout.advanced(history, action, torch.cat([history, action], 1) @ weights + disturbance))
    return torch.linalg.pinv(deviations(history)[:-m]) @ after[:-m], after[-m:]


def _riccati(a: Tensor, g: Tensor, h: Tensor, steps: int) -> Tensor:
    """The cost to go, by doubling the horizon (Anderson, 1978)."""
    unit, a = torch.eye(len(a), dtype=a.dtype), a.expand_as(g)
    for _ in range(steps.bit_length() - 1):
        first, second = torch.linalg.solve_ex(unit + g @ h, torch.cat([a, g], -1))[0].chunk(2, -1)
        a, g, h = a @ first, g + a @ second @ a.mT, h + a.mT @ h @ first
    return h


def _lookahead(
    a: Tensor, b: Tensor, gain: Tensor, step: tuple[Tensor, Tensor], held: Tensor, limits: Limits, steps: int
) -> tuple[Tensor, ...]:
    """The closed loop is stepped with the correction and the state's total change beside f."""
    (drift, effect), (efforts, size, m) = step, gain.shape
    n = drift.shape[1]
    loop = torch.eye(size + m + n, dtype=a.dtype).repeat(efforts, 1, 1)
    loop[:, :size, :size], loop[:, size:-n, :size] = a + gain @ b, b
    loop[:, :size, -n:], loop[:, size:-n, -n:] = drift + gain @ effect, effect
    times = torch.logspace(0, 1, _CHECKS, base=steps // 3).round().unique().long().tolist() if limits else [1]
    moved, seen = loop[..., -n:], []
    for time in range(1, times[-1] + 1):
        seen += [moved[:, :-n]] * (time in times)
        moved = loop @ moved
    towards = (torch.stack(seen, -1)[:, :, limits.entries] * limits.signs[:, None]).flatten(2)
    free, forced, error = towards[:, :size], towards[:, size:], seen[-1][:, size:, held]
    metric = error @ error.mT
    metric = metric + (1e-3 * metric.diagonal(0, 1, 2).mean(1) + 1e-12)[:, None, None] * torch.eye(m)
    direction = torch.linalg.solve_ex(metric, forced)[0]
    reach = (forced * direction).sum(1).unflatten(1, (len(limits), len(times)))
    # What no correction can change in time, as within a dead time, must not ask for a huge one.
    usable = reach > _FAINT**2 * reach.amax(2, keepdim=True)
    inverse = torch.where(usable, 1 / reach, 0).flatten(1)[:, None]
    return free, forced, (direction * inverse).mT, inverse.sqrt()
