"""The part of a dataset that the predictors learn from, in memory."""

from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tdjepa_ray.datasets.actions import to_unit_range
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.networks import Standardiser
from tdjepa_ray.planning.dynamics.history import History
from tdjepa_ray.runs.config import RunConfig

Encode = Callable[[Tensor], Tensor]  # from stacks of frames to the agent's latent states
_MOST_ROWS, _MOST_NUMBERS, _MOST_FRAMES = 1_000_000, 30_000_000, 30_000
FEWEST_TRANSITIONS = 50
_ENCODED_AT_ONCE = 256
_HELD_OUT_BLOCK, _HELD_OUT_ONE_IN = 250, 10


class Trajectories:
    """Rows end to end: standardised states, and the actions in [-1, 1] that leave them."""

    def __init__(self, states: np.ndarray, actions: np.ndarray, begins: np.ndarray) -> None:
        """`begins` marks each row that does not follow from the one before it."""
        raw = torch.tensor(states)
        self.standardise = Standardiser(raw.shape[1])
        self.standardise.fit(raw.mean(0), raw.std(0))
        self.states, self.actions = self.standardise(raw), torch.tensor(actions)
        self.firsts, rows = torch.tensor(np.flatnonzero(begins)), torch.arange(len(raw))
        episode = torch.tensor(np.cumsum(begins) - 1)
        self.before = rows - self.firsts[episode]
        self.after = torch.cat([self.firsts[1:], torch.tensor([len(raw)])])[episode] - 1 - rows
        # Whole blocks, since neighbouring rows would give each other away.
        block = max(1, min(_HELD_OUT_BLOCK, len(raw) // (2 * _HELD_OUT_ONE_IN)))
        self.held_out = rows // block % _HELD_OUT_ONE_IN == _HELD_OUT_ONE_IN // 2
        self.blocks = rows // block

    @classmethod
    def read(cls, dataset: Dataset, config: RunConfig, encode: Encode | None) -> Self:
        """Of a large dataset, the first rows of evenly spaced files."""
        settings, shards = config.typed_settings(), dataset.manifest.shards
        end = int((dataset.lengths(settings.episodes) + 1).sum())
        most = _MOST_FRAMES if encode else min(_MOST_ROWS, _MOST_NUMBERS // config.data.observation_size)
        usable = int(np.searchsorted(dataset.first_rows, end))
        chosen = np.unique(np.linspace(0, usable - 1, min(usable, 2 + 2 * most * usable // end)).round().astype(int))
        share = min(1, most / sum(min(shards[k].rows, end - dataset.first_rows[k]) for k in chosen))
        parts = []
        for k in chosen:
            count = max(1, int(share * min(shards[k].rows, end - dataset.first_rows[k])))
            rows = {name: values[:count] for name, values in dataset.read(k).items()}
            begins = rows["step"] == 0
            begins[0] = True
            states = _encoded(rows["pixels"], begins, settings.stack, encode) if encode else rows["observation"]
            parts.append((states.copy(), to_unit_range(rows["action"], config.data.action_bounds), begins))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def suffices(self) -> bool:
        return int((self.after > 0).sum()) >= FEWEST_TRANSITIONS and len(self.rows(True)) > 0

    def rows(self, held_out: bool, back: int = 0, ahead: int = 1) -> Tensor:
        """Those with so many rows of their own episode before and after them."""
        return ((self.held_out == held_out) & (self.before >= back) & (self.after >= ahead)).nonzero()[:, 0]

    def histories(self, rows: Tensor, layout: History) -> Tensor:
        """An episode's first row stands in for those before it."""

        def lagged(values: Tensor, lags: Tensor) -> Tensor:
            at = rows[..., None] - torch.minimum(lags, self.before[rows][..., None])
            return values.index_select(0, at.flatten()).view(*rows.shape, len(lags) * values.shape[1])

        states = lagged(self.states, torch.arange(layout.state_lags + 1))
        return torch.cat([states, lagged(self.actions, torch.arange(layout.action_lags) + 1)], -1)

    def features(self, rows: Tensor, layout: History) -> Tensor:
        return layout.features(self.histories(rows, layout), self.actions[rows])

    def steps(self, rows: Tensor) -> Tensor:
        """xₜ₊₁ − xₜ."""
        return self.states[rows + 1] - self.states[rows]


def spaced[Rows: (Tensor, np.ndarray)](rows: Rows, most: int) -> Rows:
    """At most so many, from all over."""
    return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).astype(int).tolist()]


@torch.no_grad()
def _encoded(frames: np.ndarray, begins: np.ndarray, stack: int, encode: Encode) -> np.ndarray:
    rows = np.arange(len(frames))
    first = np.maximum.accumulate(np.where(begins, rows, 0))
    states = []
    for part in np.split(rows, range(_ENCODED_AT_ONCE, len(rows), _ENCODED_AT_ONCE)):
        stacks = [frames[np.maximum(part - back, first[part])] for back in reversed(range(stack))]
        states.append(encode(torch.from_numpy(np.concatenate(stacks, -1))))
    return torch.cat(states).numpy()
