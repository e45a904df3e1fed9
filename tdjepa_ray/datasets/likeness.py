"""Whether two datasets come from one system, where no column's name and no domain tells.

Another controller visits other states, so the states' statistics cannot tell. But one system has one law of motion.
"""

import numpy as np

from tdjepa_ray.datasets.dataset import Dataset

_MOST_STEPS, _STEPS_PER_CAUSE = 5000, 10
_WORSE = 3  # times the error of a dataset's own model. Two controllers of a nonlinear system stay below it.


def move_alike(first: Dataset, second: Dataset) -> bool | None:
    """Whether one linear model predicts most entries of both nearly as well as their own. None if data is too scant."""
    pairs = _steps(first), _steps(second)
    count = min(len(causes) for causes, _ in pairs)
    if count < _STEPS_PER_CAUSE * pairs[0][0].shape[1]:
        return None
    rows = [np.linspace(0, len(causes) - 1, count, dtype=int) for causes, _ in pairs]
    causes, moves = (np.stack([pair[k][own] for pair, own in zip(pairs, rows, strict=True)]) for k in range(2))
    causes /= causes.std((0, 1)) + ~causes.std((0, 1)).astype(bool)
    joint = np.linalg.lstsq(np.concatenate(causes), np.concatenate(moves), rcond=1e-6)[0]
    for cause, move in zip(causes, moves, strict=True):
        own = np.linalg.lstsq(cause, move, rcond=1e-6)[0]
        shared, best = (np.abs(move - cause @ weights).mean(0) for weights in (joint, own))
        moving = move.std(0) > 0
        if 3 * np.sum((shared > _WORSE * best + 0.1 * move.std(0))[moving]) >= max(moving.sum(), 1):
            return False
    return True


def _steps(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The first shard's states and actions with a constant, and how the state moved."""
    rows = dataset.read(0)
    left = np.flatnonzero(rows["step"][1:] > 0)
    left = left[:: len(left) // _MOST_STEPS + 1]
    states = rows["observation"].astype(np.float64)
    return np.column_stack([states[left], rows["action"][left], np.ones(len(left))]), states[left + 1] - states[left]
