"""A Gymnasium action space as a flat vector of numbers, in which a discrete entry holds its own value."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from tdjepa_ray.errors import UserError


class Entry(NamedTuple):
    low: float
    high: float
    discrete: bool  # it takes the whole numbers from `low` to `high`


def entries_of(space: Space[Any]) -> list[Entry]:
    if members := _members(space):
        return [entry for member in members.values() for entry in entries_of(member)]
    low: Any
    high: Any
    if isinstance(space, spaces.Discrete):
        low, high = space.start, int(space.start) + int(space.n) - 1
    elif isinstance(space, spaces.MultiDiscrete):
        low, high = space.start, np.add(space.start, space.nvec) - 1
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    elif isinstance(space, spaces.Box) and space.is_bounded():
        low, high = space.low, space.high
    else:
        raise UserError("a Box with bounds, Discrete, MultiDiscrete, MultiBinary, or a Tuple or Dict of those")
    discrete = np.dtype(space.dtype).kind != "f"
    return [Entry(float(a), float(b), discrete) for a, b in zip(np.ravel(low), np.ravel(high), strict=True)]


def in_space(space: Space[Any], action: np.ndarray) -> Any:
    """A vector as a member of `space`. A batch of them keeps its leading axes within each array."""
    if members := _members(space):
        ends = np.cumsum([len(entries_of(member)) for member in members.values()])
        parts = map(in_space, members.values(), np.split(action, ends[:-1], axis=-1), strict=True)
        return dict(zip(members, parts, strict=True)) if isinstance(space, spaces.Dict) else tuple(parts)
    shape, dtype = space.shape or (), np.dtype(space.dtype)
    assert action.shape[-1] == math.prod(shape)
    member = (action if dtype.kind == "f" else action.round()).astype(dtype).reshape((*action.shape[:-1], *shape))
    return member[()] if isinstance(space, spaces.Discrete) else member


def _members(space: Space[Any]) -> dict[Any, Space[Any]]:
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else {}
