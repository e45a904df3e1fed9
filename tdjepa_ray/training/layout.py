"""Where a dataset's rows lie while they are trained on: all on the device, all on the host, or a window at a time."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tdjepa_ray.config.settings import Settings
from tdjepa_ray.errors import UserError
from tdjepa_ray.seeding import derive_seed
from tdjepa_ray.training.stretches import Stretches

# The shares of free memory that data may take unasked. The rest is for the networks, and for other processes.
_DEVICE_SHARE, _HOST_SHARE = 0.7, 0.5
_FEWEST_PLACES = 4
_LARGEST_PANE = 2**29  # bytes: a pane passes whole through Ray's object store
_UNITS_PER_PANE = 8
_PARTS_PER_SHARD = 8  # enough to mix early and late episodes, and few enough that each file has few readers
_PIECE = 64  # transitions
_LONGEST_HELD_OUT, _MOST_HELD_OUT = 1000, 20_000  # transitions in a row, and in all


class Room(NamedTuple):
    """Free bytes."""

    host: int
    gpu: int | None = None


@dataclass(frozen=True)
class Pane:
    """Rows that are loaded together, laid end to end."""

    spans: np.ndarray  # [n, 2]: the dataset's rows, from and before
    stretches: Stretches  # in the pane's own row numbers

    @classmethod
    def of(cls, stretches: Stretches, margins: tuple[int, int]) -> Pane:
        """Stretches that follow each other share a span, which has `margins` of rows before and after it."""
        heads = np.flatnonzero(np.append(True, stretches.start[1:] > (stretches.start + stretches.count)[:-1] + 1))
        spans = _spans(stretches, heads, margins)
        sizes = spans[:, 1] - spans[:, 0]
        span = np.repeat(np.arange(len(heads)), np.diff(heads, append=len(stretches)))
        first, last = np.maximum(stretches.first, spans[span, 0]), np.minimum(stretches.last, spans[span, 1] - 1)
        within = Stretches(stretches.start, stretches.count, first, last)
        return cls(spans, within.moved((np.cumsum(sizes) - spans[:, 1])[span]))

    @property
    def rows(self) -> int:
        return int(np.diff(self.spans).sum())


class Load(NamedTuple):
    """A pane, and the row of the store at which it begins."""

    pane: Pane
    row: int


@dataclass(frozen=True)
class Layout:
    """The store has `places` for panes, then the held-out rows.

    With more panes than places they go round: every `period` updates the oldest gives way to the next. So each stays
    equally long, and what is in the store depends on the step alone.
    """

    kind: Literal["device", "host", "window"]
    panes: list[Pane]
    places: int
    held_out: Pane | None
    period: int = 0
    budget: int = 0  # bytes, of a window together with the pane that is on its way

    @property
    def place_rows(self) -> int:
        return max(pane.rows for pane in self.panes)

    @property
    def rows(self) -> int:
        return self.places * self.place_rows + (self.held_out.rows if self.held_out else 0)

    def turns(self, step: int) -> range:
        """The turns whose panes are in the store for the update after `step`."""
        oldest = step // self.period if self.period else 0
        return range(oldest, oldest + self.places)

    def load(self, turn: int) -> Load:
        return Load(self.panes[turn % len(self.panes)], turn % self.places * self.place_rows)

    @property
    def held_out_load(self) -> Load | None:
        return Load(self.held_out, self.places * self.place_rows) if self.held_out else None

    def loads(self, step: int) -> list[Load]:
        """All that the store holds at `step`."""
        return [*map(self.load, self.turns(step)), *filter(None, [self.held_out_load])]

    def stretches(self, step: int) -> Stretches:
        loads = sorted(map(self.load, self.turns(step)), key=lambda load: load.row)
        return Stretches.joined([load.pane.stretches.moved(load.row) for load in loads])


def plan_layout(
    lengths: np.ndarray,
    settings: Settings,
    row_bytes: int,
    room: Room,
    files: ArrayLike = (0,),
    rank: int = 0,
    learners: int = 1,
) -> Layout:
    """For episodes of `lengths` transitions, in files that begin at the rows `files`, or one learner's shard."""
    margins = (settings.frame_stack - 1 if settings.pixels else 0, getattr(settings, "horizon", 1))
    trained, held = _hold_out(Stretches.of_episodes(lengths), settings.held_out)
    held = held[held.last - held.start >= margins[1]]  # no sequence could be drawn from the others
    whole = Pane(np.array([[0, np.sum(lengths + 1)]]), trained)
    if learners > 1:
        trained = trained.dealt(rank, learners, _PARTS_PER_SHARD)
        if not len(trained):
            raise UserError(f"The data has too few transitions for {learners} learners. Ask for fewer.")
        whole = Pane.of(trained, margins)
    held_out = Pane.of(held, margins) if len(held) else None
    needed = (whole.rows + (held_out.rows if held_out else 0)) * row_bytes

    def limit(free: int, share: float) -> int:
        return settings.memory if settings.memory and settings.memory <= free else int(free * share)

    on_host = limit(room.host, _HOST_SHARE)
    budget = on_host if room.gpu is None else min(limit(room.gpu, _DEVICE_SHARE), settings.memory or room.gpu)
    if needed <= budget:
        return Layout("device", [whole], 1, held_out)
    if room.gpu is not None and needed <= on_host:
        return Layout("host", [whole], 1, held_out)

    while held_out and held_out.rows * row_bytes > budget / 10:
        held = held[:-1:2]  # the rest stays out of training all the same
        held_out = Pane.of(held, margins) if len(held) else None
    rows = budget // row_bytes - (held_out.rows if held_out else 0)
    places = max(_FEWEST_PLACES, rows * row_bytes // _LARGEST_PANE)
    pane_rows = rows // (places + 1)
    if pane_rows < _UNITS_PER_PANE * sum(margins, 4):
        least = (_FEWEST_PLACES + 2) * _UNITS_PER_PANE * sum(margins, 4) * row_bytes
        raise UserError(f"{budget:,} bytes of memory are too few for a window on this data. Give --memory {least}.")
    # Short pieces let a small window hold parts of many episodes. Methods that look far ahead need long ones.
    longest = pane_rows if hasattr(settings, "future_discount") else _PIECE
    pieces = trained.cut(min(longest, pane_rows // _UNITS_PER_PANE))
    panes = _deal(pieces, np.asarray(files), pane_rows, margins, derive_seed(settings.seed, "window"))
    period = max(1, round(settings.window_reuse * trained.count.sum() / len(panes) / settings.batch_size * learners))
    return Layout("window", panes, min(places, len(panes)), held_out, period, budget)


def _hold_out(episodes: Stretches, share: float) -> tuple[Stretches, Stretches]:
    """Evenly spaced episodes, or pieces of long ones, so that every part of a log is on both sides."""
    total = int(episodes.count.sum())
    wanted = min(int(share * total), _MOST_HELD_OUT)
    if not wanted:
        return episodes, episodes[:0]
    pieces = episodes.cut(min(_LONGEST_HELD_OUT, max(1, wanted // 2)))
    count = max(1, round(len(pieces) * wanted / total))
    held = np.isin(np.arange(len(pieces)), ((np.arange(count) + 0.5) * len(pieces) / count).astype(int))
    return pieces[~held], pieces[held]


def _deal(pieces: Stretches, files: np.ndarray, pane_rows: int, margins: tuple[int, int], seed: int) -> list[Pane]:
    """Make units of random pieces of one file, which are cheap to read together, and fill panes with random units."""
    random = np.random.default_rng(seed)
    order = np.lexsort((random.random(len(pieces)), np.searchsorted(files, pieces.start, side="right")))
    sizes = np.diff(_spans(pieces, np.arange(len(pieces)), margins))[order, 0]
    units = (np.cumsum(sizes) - sizes) // (pane_rows // _UNITS_PER_PANE)
    unit_rows = np.bincount(units, sizes)
    pane_of_unit, pane, filled = np.empty(len(unit_rows), int), 0, 0
    for unit in random.permutation(len(unit_rows)):
        pane, filled = (pane + 1, 0) if filled + unit_rows[unit] > pane_rows else (pane, filled)
        pane_of_unit[unit], filled = pane, filled + unit_rows[unit]
    panes = pane_of_unit[units][np.argsort(order)]
    members = np.split(np.argsort(panes, kind="stable"), np.bincount(panes).cumsum()[:-1])
    return [Pane.of(pieces[chosen], margins) for chosen in members]


def _spans(stretches: Stretches, heads: np.ndarray, margins: tuple[int, int]) -> np.ndarray:
    """The rows that the stretches from each of `heads` to the next need."""
    head, tail = stretches[heads], stretches[np.append(heads[1:], len(stretches)) - 1]
    start = np.maximum(head.first, head.start - margins[0])
    return np.stack([start, np.minimum(tail.last + 1, tail.start + tail.count + margins[1])], axis=1)
