"""Checks on what callers hand to a domain."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tdjepa_ray.domains.base import Domain
from tdjepa_ray.errors import UserError


def _rows(what: str, values: ArrayLike, width: int, count: int | None) -> np.ndarray:
    try:
        rows = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(f"The {what} must be an array of numbers: {error}") from None
    if rows.ndim != 2 or rows.shape[1] != width or count not in (None, len(rows)):
        expected = f"({'n' if count is None else count}, {width})"
        raise UserError(f"The {what} must have shape {expected}, one row per state, but has shape {rows.shape}.")
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        kind = "NaN" if np.isnan(rows[row, column]) else "an infinite value"
        raise UserError(f"The {what} has {kind} in row {row}, column {column}. Every value must be finite.")
    return rows


def checked_physics(domain: Domain, physics: ArrayLike, count: int | None = None) -> np.ndarray:
    """[count, physics_size] float64, all finite."""
    return _rows(f"{domain.name} physics", physics, domain.physics_size, count)


def checked_action(domain: Domain, action: ArrayLike, count: int) -> np.ndarray:
    """[count, action_size] float64, clipped to [-1, 1] as the actuators would."""
    return _rows(f"{domain.name} action", action, domain.action_size, count).clip(-1.0, 1.0)


def checked_seeds(seeds: Sequence[int]) -> list[int]:
    if len(seeds) == 0:
        raise UserError("A simulator needs at least one seed.")
    for seed in seeds:
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise UserError(f"A seed must be a whole number of 0 or more, not {seed!r}.")
    return [int(seed) for seed in seeds]


def task_indices(domain: Domain, tasks: Sequence[str] | None, episodes: int) -> list[int] | None:
    """The position in `domain.tasks` of each episode's task."""
    if tasks is None:
        return None
    if isinstance(tasks, str) or len(tasks) != episodes:
        raise UserError(f"Give a list with one task for each of the {episodes} seeds, not {tasks!r}.")
    return [domain.tasks.index(domain.task(task)) for task in tasks]
