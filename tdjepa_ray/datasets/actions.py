"""Actions are stored in the user's units, and learned in [-1, 1]."""

import numpy as np

Bounds = tuple[list[float], list[float]]  # low and high


def to_unit_range(action: np.ndarray, bounds: Bounds) -> np.ndarray:
    """An entry that never varies becomes 0."""
    centre, radius = _box(bounds)
    return np.clip((action - centre) / np.where(radius > 0, radius, 1), -1, 1).astype(np.float32)


def to_bounds(action: np.ndarray, bounds: Bounds) -> np.ndarray:
    centre, radius = _box(bounds)
    return (centre + radius * action).astype(np.float32)


def _box(bounds: Bounds) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.array(bounds)
    return (low + high) / 2, (high - low) / 2
