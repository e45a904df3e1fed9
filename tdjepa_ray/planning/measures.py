"""How well episodes went. Each measure has one value for each episode, in the data's units."""

import torch
from torch import Tensor

from tdjepa_ray.planning.imagination import Episodes
from tdjepa_ray.planning.limits import Limits


def steady(series: Tensor) -> Tensor:
    """The last third."""
    return series[-max(1, len(series) // 3) :]


def errors(episodes: Episodes, held: Tensor, target: Tensor) -> Tensor:
    """[T + 1, ..., held]."""
    return episodes.states.index_select(-1, held) - target


def overshoot(errors: Tensor) -> Tensor:
    """[..., held]: the furthest that each entry went past its set-point."""
    return (-errors * errors[0].sign()).amax(0).relu()


def chatter(episodes: Episodes) -> Tensor:
    """[..., action]: the mean change of each action in the steady part, as a share of its range."""
    return steady(episodes.actions.diff(dim=0)).abs().mean(0) / 2


def excess(episodes: Episodes, limits: Limits) -> Tensor:
    """[T, ..., limits]: how far each limit is passed, or zero. A start beyond one counts once it has come within."""
    passed = limits.excess(episodes.states)
    return torch.where((passed <= 0).cumsum(0) > 0, passed.relu(), 0)[1:]
