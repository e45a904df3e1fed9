"""The latest transitions of an online run, in a ring of rows behind the dataset's."""

import math
from collections import deque
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tdjepa_ray.config.settings import Settings
from tdjepa_ray.methods.finetune import FinetuneSettings
from tdjepa_ray.networks.team import team
from tdjepa_ray.training.replay.buffer import ReplayBuffer
from tdjepa_ray.training.replay.fragments import Fragments


class Piece(NamedTuple):
    """Consecutive rows of one episode. Those before `start` are only there for frame stacks to look back on."""

    columns: Mapping[str, np.ndarray]
    start: int


class _Held(NamedTuple):
    first: int
    start: int
    last: int


def ring_rows(settings: Settings) -> int:
    """Room for the buffer's transitions, and for the rows that each piece repeats. None for an offline run."""
    if not (isinstance(settings, FinetuneSettings) and settings.mode == "online"):
        return 0
    repeated = settings.stack + settings.horizon + 1
    transitions = min(settings.online_size, settings.environment_steps)
    # The factor allows for episodes that end within a fragment.
    return math.ceil(transitions * (1 + 3 * repeated / settings.fragment_steps)) + 4 * (
        settings.fragment_steps + repeated
    )


class Ring:
    """Which rows hold which piece. The oldest gives way when the rows or the transitions run out."""

    def __init__(self, rows: range, transitions: int) -> None:
        self.rows, self._most, self._count = rows, transitions, 0
        self._held: deque[_Held] = deque()

    def place(self, size: int, start: int) -> np.ndarray:
        """The rows for a new piece."""
        first = end = self._held[-1].last + 1 if self._held else self.rows.start
        if first + size > self.rows.stop:
            while self._held and self._held[0].first >= end:
                self._drop()
            first = self.rows.start
        while self._held and first <= self._held[0].first < first + size:
            self._drop()
        self._held.append(_Held(first, first + start, first + size - 1))
        self._count += size - 1 - start
        while self._count > self._most and len(self._held) > 1:
            self._drop()
        return np.arange(first, first + size)

    def fragments(self) -> Fragments:
        first, start, last = np.array(sorted(self._held), np.int64).reshape(-1, 3).T
        return Fragments(start, last - start, first, last)

    def _drop(self) -> None:
        oldest = self._held.popleft()
        self._count -= oldest.last - oldest.start


class MixedBuffer(ReplayBuffer):
    """Every other row of a batch comes from the last fragments, the online ones, once those have any to draw."""

    @cached_property
    def _ranges(self) -> Tensor:
        """For each half of a batch, the fraction of all rows at which its own begin, and their share."""
        return torch.zeros(2, 2, dtype=torch.float64, device=self.device)

    def mix(self, offline: Fragments, online: Fragments) -> None:
        self.draw_from(Fragments.joined([offline, online]))
        border, total = self._usable_through[[len(offline) - 1, -1]].tolist()
        share = border / total
        ranges = [[0, share or 1], [share, 1 - share] if share < 1 else [0, 1]]
        self._ranges.copy_(torch.tensor(ranges, dtype=torch.float64))

    def fractions(self, count: int) -> Tensor:
        uniform = super().fractions(count)
        half = (torch.arange(len(uniform), device=self.device) + team.rank * len(uniform)) % 2
        low, length = self._ranges.index_select(0, half).unbind(1)
        return (low + length * uniform).clamp_max(1 - 1e-15)
