"""Rebuilding episodes from shuffled transitions: each one's next state is the state of its successor."""

import numpy as np

from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.importing.roles import FLAGS, STATES


def chained(rows: Rows, groups: np.ndarray) -> np.ndarray:
    """An order of the rows in which each is followed by its successor, if only one row could be that."""
    count, names = len(groups), [state for state in STATES if f"next_{state}" in rows]
    keys = np.vstack([as_bytes([groups, *(rows[side + name] for name in names)]) for side in ("", "next_")])
    state, following = np.unique(keys.view(f"V{keys.shape[1]}")[:, 0], return_inverse=True)[1].reshape(2, count)
    goes_on = ~np.any([np.zeros(count, bool), *(rows[flag] for flag in FLAGS if flag in rows)], axis=0)
    certain = (np.bincount(state, minlength=2 * count) == 1) & (
        np.bincount(following[goes_on], minlength=2 * count) == 1
    )
    arriving = np.zeros(2 * count, int)
    arriving[following[goes_on]] = np.flatnonzero(goes_on)
    own = np.arange(count)
    before = np.where(certain[state], arriving[state], own)
    first, depth = _firsts(before)
    if (circling := before[first] != first).any():  # a periodic orbit has no first row, so its lowest is taken
        lowest, ahead = own, before
        for _ in range(count.bit_length()):
            lowest, ahead = np.minimum(lowest, lowest[ahead]), ahead[ahead]
        first, depth = _firsts(np.where(circling & (lowest == own), own, before))
    return np.lexsort((depth, first, state[first], groups))


def _firsts(before: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each row's chain and the steps from it, by doubling the stride."""
    depth = (before != np.arange(len(before))).astype(int)
    for _ in range(len(before).bit_length()):
        before, depth = before[before], depth + depth[before]
    return before, depth


def as_bytes(columns: list[np.ndarray]) -> np.ndarray:
    """[rows, bytes], in which NaN equals NaN."""
    return np.hstack([np.ascontiguousarray(each).reshape(len(each), -1).view(np.uint8) for each in columns])
