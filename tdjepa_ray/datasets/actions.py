"""Actions are stored in the user's units, and learned in [-1, 1]."""

import numpy as np

Bounds = tuple[list[float], list[float]]  # low and high
Levels = list[list[float]]  # each entry's values in rising order, none for a continuous one. Empty if all are.

MOST_LEVELS = 256
_FEW, _FEW_IN_A_ROW = 5, 20  # values of any kind, and whole numbers from the lowest to the highest
_ROWS_PER_LEVEL = 10  # in a shorter log, a continuous entry has few values too


def to_unit_range(action: np.ndarray, bounds: Bounds) -> np.ndarray:
    """An entry that never varies becomes 0."""
    centre, radius = _box(bounds)
    return np.clip((action - centre) / np.where(radius > 0, radius, 1), -1, 1).astype(np.float32)


def to_bounds(action: np.ndarray, bounds: Bounds) -> np.ndarray:
    centre, radius = _box(bounds)
    return (centre + radius * action).astype(np.float32)


def unit_levels(levels: Levels, bounds: Bounds) -> tuple[tuple[float, ...], ...]:
    return tuple(
        tuple(to_unit_range(np.array(values, np.float32), ([low], [high])).tolist())
        for values, low, high in zip(levels, *bounds, strict=False)
    )


def distinct_values(actions: np.ndarray) -> Levels:
    """Those of each entry, or none where there are more than `MOST_LEVELS`."""

    def distinct(values: np.ndarray) -> list[float]:
        found = np.unique(values)
        return found.tolist() if len(found) <= MOST_LEVELS else []

    return [distinct(entry[: 4 * MOST_LEVELS]) and distinct(entry) for entry in actions.T]  # the head spares a sort


def are_levels(values: list[float], rows: int) -> bool:
    """Whether an entry that took these distinct values in so many rows is a relay, a mode or a count."""
    if not 1 < len(values) <= rows / _ROWS_PER_LEVEL:
        return False
    return len(values) <= _FEW or (values[-1] - values[0] < _FEW_IN_A_ROW and all(map(float.is_integer, values)))


def _box(bounds: Bounds) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.array(bounds)
    return (low + high) / 2, (high - low) / 2
