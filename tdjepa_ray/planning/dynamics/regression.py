"""What least squares tells about a log: how much history helps, its linear dynamics, and whether its actions vary."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from tdjepa_ray.planning.dynamics.history import History
from tdjepa_ray.planning.dynamics.trajectories import Trajectories, spaced

_STATE_LAGS, _ACTION_LAGS = (0, 1, 2, 4, 8, 16), (0, 1, 2, 4, 8, 12, 16, 24, 32, 48, 64)
_MOST_LAGGED = 160  # numbers in a history beside the present state
_ROWS_PER_WEIGHT = 10
# What history must take off the error of the entries together, or of one such as that with a dead time.
_WORTHWHILE, _WORTHWHILE_FOR_ONE = 0.07, 0.25
_NEGLIGIBLE = 0.01  # what more of it must
_EXACT = 0.01  # an error of this share of a typical step counts as none
_COMPARED_ROWS = 20_000
_MOST_ROWS, _MOST_NUMBERS = 60_000, 4_000_000
_RIDGE, _HUBER = 1e-7, 3.0


def least_squares(x: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
    """The coefficients of the columns of `x`, then the intercept."""
    x = with_ones(x)
    weighted = x if weights is None else x * weights[:, None]
    return _solved(weighted.mT @ x, weighted.mT @ y.double())


def most_rows(columns: int) -> int:
    """That a regression is given, so that a wide one takes no longer than a narrow one."""
    return max(_COMPARED_ROWS // 2, min(_MOST_ROWS, _MOST_NUMBERS // columns))


def with_ones(x: Tensor) -> Tensor:
    return torch.cat([x, torch.ones(len(x), 1)], 1).double()


def usual_rows(x: Tensor, y: Tensor) -> Tensor:
    """Huber's weights for a linear fit: below 1 for the rows, such as collisions, that it cannot explain."""
    weights = torch.ones(len(x), dtype=torch.float64)
    for _ in range(3):
        errors = (y - with_ones(x) @ least_squares(x, y, weights)).abs()
        scale = torch.maximum(errors.median(0).values, 0.1 * errors.mean(0)).clamp_min(1e-9)
        weights = (_HUBER / (errors / scale).mean(1)).clamp_max(1)
    return weights


def choose_history(data: Trajectories, from_present: Callable[[Tensor, Tensor], Tensor]) -> History:
    """The shortest that predicts held-out rows about as well as any.

    A network's prediction `from_present` stands beside it. Otherwise history would be chosen to make up for curvature.
    """
    plain = History(data.states.shape[1], data.actions.shape[1])
    back, total = int((data.before + data.after).median()) // 4, len(data.rows(False))
    most = min(_MOST_LAGGED, total // _ROWS_PER_WEIGHT)
    layouts = [
        layout
        for states in _STATE_LAGS
        for actions in _ACTION_LAGS
        if states <= actions <= back
        and (layout := replace(plain, state_lags=states, action_lags=actions)).size - plain.size <= most
    ]
    longest = replace(plain, state_lags=layouts[-1].state_lags, action_lags=max(each.action_lags for each in layouts))
    fitted, held = (spaced(data.rows(side, longest.rows), _COMPARED_ROWS) for side in (False, True))
    if len(layouts) == 1 or not len(held):
        return plain
    n, m = plain.state_size, plain.action_size

    def design(rows: Tensor) -> Tensor:
        state = data.states[rows]
        return with_ones(torch.cat([data.features(rows, longest), from_present(state, data.actions[rows]) - state], 1))

    x, y, held_x, held_y = design(fitted), data.steps(fitted).double(), design(held), data.steps(held)
    weighted = x * usual_rows(x[:, : longest.size + m], y)[:, None]
    gram, moments, floor = weighted.mT @ x, weighted.mT @ y, _EXACT * y.abs().mean(0) + 1e-7

    def error(layout: History) -> Tensor:
        moves, newest = longest.actions_at + m, longest.size
        columns = [*range(layout.actions_at + m), *range(moves, moves + m * max(layout.action_lags - 1, 0))]
        columns += range(newest if layout.action_lags else newest + m, x.shape[1])
        fit = torch.zeros_like(moments)
        fit[columns] = _solved(gram[columns][:, columns], moments[columns])
        return ((held_y - held_x @ fit).abs().mean(0) + floor).log()

    errors = {layout: error(layout) for layout in layouts}
    least = min(errors.values(), key=lambda each: float(each.sum()))
    gains = errors[plain] - least
    if gains.sum() < _WORTHWHILE * n**0.5 and gains.max() < _WORTHWHILE_FOR_ONE:
        return plain
    as_good = [each for each in layouts if (errors[each] - least).sum() < _NEGLIGIBLE * n**0.5]
    return min(as_good, key=lambda each: each.size)


def steady_actions(data: Trajectories, layout: History) -> Tensor:
    """[state + 1, action]: the logged action as an affine function of the state, given that nothing is changing."""
    rows, n = spaced(data.rows(False, layout.rows), most_rows(layout.size)), layout.state_size
    state, action, changes = data.features(rows, layout).tensor_split([n, n + layout.action_size], 1)
    fit = least_squares(torch.cat([state, changes, data.steps(rows)], 1), action).float()
    return torch.cat([fit[:n], fit[-1:]])


def excitation(data: Trajectories) -> list[float]:
    """For each action, the share of its unforeseen movement that the states and the other actions do not explain.

    Under a noiseless controller at one set-point it is zero, and cause cannot be told from effect. Saturated steps are
    left out, since they would pass for such movement.
    """
    n, m = data.states.shape[1], data.actions.shape[1]
    lags = min(4, _MOST_LAGGED // (n + m) + 1, int((data.before + data.after).median()) // 4)
    layout, shares = History(n, m, lags, lags), []
    rows = spaced(data.rows(False, lags), most_rows(m * layout.size))
    history, action = data.histories(rows, layout), data.actions[rows]
    for k in range(m):
        own = torch.cat([action[:, k, None], history[:, layout.actions_at + k :: m]], 1)
        free = ((own > own.min()) & (own < own.max())).all(1)
        free = free if free.sum() > _ROWS_PER_WEIGHT * (layout.size + m) else torch.ones_like(free)
        y, others = own[free, :1], action[free][:, torch.arange(m) != k]
        present, everything = (torch.cat([x[free], others], 1) for x in (layout.state(history), history))
        static = _unexplained(present, y) / max(float(y.std(correction=0)), 1e-9)
        dynamic = _unexplained(everything, y) / max(_unexplained(own[free, 1:], y), 1e-9)
        shares.append(min(static, dynamic))
    return shares


def _unexplained(x: Tensor, y: Tensor) -> float:
    x = with_ones(x - x.mean(0))
    return float((y - x @ torch.linalg.lstsq(x.mT @ x, x.mT @ y.double(), driver="gelsd").solution).std())


def _solved(gram: Tensor, moments: Tensor) -> Tensor:
    return torch.linalg.solve(gram + torch.diag(_RIDGE * gram.diagonal() + 1e-9), moments)
