"""The transitions that a run keeps, so that its folder alone is enough to infer tasks."""

import numpy as np

from tdjepa_ray.datasets.rows import Rows

_STATES = 50_000  # five times the paper's draw, so that each evaluation's draw is nearly fresh
_EARLIER = "pixels before"  # the rest of each frame's stack


def sample_size(transitions: int, at_least: int, stack: int) -> int:
    """With a `stack` of frames it is no more than it must be, since they are large."""
    return min(at_least if stack else max(_STATES, at_least), transitions)


class Sampler:
    """Picks transitions uniformly, without replacement, from rows that arrive in any order."""

    def __init__(self, lengths: np.ndarray, at_least: int, seed: int, stack: int = 0) -> None:
        through = np.cumsum(lengths)
        size = sample_size(through[-1], at_least, stack)
        transitions = np.sort(np.random.default_rng(seed).choice(through[-1], size, replace=False))
        episodes = np.searchsorted(through, transitions, side="right")
        self._arrived = transitions + episodes + 1
        first = (through - lengths)[episodes] + episodes
        self._earlier = [np.maximum(self._arrived - back, first) for back in range(stack - 1, 0, -1)]
        self._columns: Rows = {}

    @property
    def rows(self) -> np.ndarray:
        """All that it needs to see."""
        return np.unique([self._arrived, self._arrived - 1, *self._earlier])

    def add(self, numbers: np.ndarray, rows: Rows) -> None:
        """`numbers` counts the `rows` through the dataset."""
        order = np.argsort(numbers, kind="stable")

        def matches(wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            nearest = order[np.searchsorted(numbers, wanted, sorter=order).clip(max=len(order) - 1)]
            found = np.flatnonzero(numbers[nearest] == wanted)
            return found, nearest[found]

        states, actions = matches(self._arrived), matches(self._arrived - 1)
        for name, values in rows.items():
            places, sources = actions if name == "action" else states
            self._column(name, values.shape[1:], values.dtype)[places] = values[sources]
        for k, (places, sources) in enumerate(map(matches, self._earlier)):
            shape = (*rows["pixels"].shape[1:3], 3 * len(self._earlier))
            self._column(_EARLIER, shape, np.dtype(np.uint8))[places, ..., 3 * k : 3 * k + 3] = rows["pixels"][sources]

    def sample(self) -> Rows:
        """The states arrived in, each with the action that led there."""
        return self._columns

    def _column(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if name not in self._columns:
            self._columns[name] = np.empty((len(self._arrived), *shape), dtype)
        return self._columns[name]


def observations(sample: Rows, rows: np.ndarray, pixels: bool) -> np.ndarray:
    """Those of a sample as an agent reads them: states, or stacks of frames."""
    if not pixels:
        return sample["observation"][rows]
    return np.concatenate([sample[name][rows] for name in (_EARLIER, "pixels") if name in sample], axis=-1)
