"""Which transitions may be drawn, and how far their episodes reach."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np


@dataclass(frozen=True)
class Fragments:
    """Runs of consecutive transitions, each within one episode, in the order of their rows."""

    start: np.ndarray  # the row that the first transition leaves
    count: np.ndarray  # transitions
    first: np.ndarray  # frame stacks look no further back than this row,
    last: np.ndarray  # and sequences and future states no further ahead than this one

    @classmethod
    def of_episodes(cls, lengths: np.ndarray) -> Fragments:
        last = np.cumsum(lengths + 1) - 1
        return cls(last - lengths, lengths, last - lengths, last)

    @classmethod
    def joined(cls, parts: Sequence[Fragments]) -> Fragments:
        return cls(*map(np.concatenate, zip(*map(astuple, parts), strict=True)))

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, chosen: np.ndarray | slice) -> Fragments:
        return Fragments(self.start[chosen], self.count[chosen], self.first[chosen], self.last[chosen])

    def moved(self, rows: np.ndarray | int) -> Fragments:
        return Fragments(self.start + rows, self.count, self.first + rows, self.last + rows)

    def cut(self, longest: int) -> Fragments:
        """The same transitions, in fragments of at most `longest`."""
        pieces = -(-self.count // longest)
        whole = self[np.repeat(np.arange(len(self)), pieces)]
        before = longest * (np.arange(len(whole)) - np.repeat(np.cumsum(pieces) - pieces, pieces))
        return Fragments(whole.start + before, np.minimum(whole.count - before, longest), whole.first, whole.last)

    def shard(self, rank: int, shards: int, rounds: int) -> Fragments:
        """One of `shards` equal shares of the transitions, each made of `rounds` evenly spaced parts."""
        through = np.cumsum(self.count)
        borders = np.linspace(0, through[-1], shards * rounds + 1).round().astype(int)
        cuts = np.union1d(borders, through)
        owner = np.searchsorted(through, cuts[:-1], side="right")
        whole, before = self[owner], cuts[:-1] - (through - self.count)[owner]
        parts = Fragments(whole.start + before, np.diff(cuts), whole.first, whole.last)
        return parts[(np.searchsorted(borders, cuts[:-1], side="right") - 1) % shards == rank]
