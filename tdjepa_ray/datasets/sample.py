"""The transitions that a run keeps, so that its folder alone is enough to infer tasks."""

import numpy as np

from tdjepa_ray.datasets.rows import Rows

_SIZE = 50_000  # five times the paper's draw, so that each evaluation's draw is nearly fresh


class Sampler:
    """Picks transitions uniformly, without replacement, from consecutive rows that arrive in any order."""

    def __init__(self, lengths: np.ndarray, at_least: int, seed: int) -> None:
        through = np.cumsum(lengths)
        size = min(max(_SIZE, at_least), through[-1])
        transitions = np.sort(np.random.default_rng(seed).choice(through[-1], size, replace=False))
        self._left = transitions + np.searchsorted(through, transitions, side="right")  # the rows that they leave
        self._columns: Rows = {}

    def add(self, first_row: int, rows: Rows) -> None:
        for name, values in rows.items():
            wanted = self._left if name == "action" else self._left + 1
            start, stop = np.searchsorted(wanted, [first_row, first_row + len(values)])
            if name not in self._columns:
                self._columns[name] = np.empty((len(wanted), *values.shape[1:]), values.dtype)
            self._columns[name][start:stop] = values[wanted[start:stop] - first_row]

    def sample(self) -> Rows:
        """The states arrived in, each with the action that led there."""
        return self._columns
