"""Where a dataset's rows lie while they are trained on: all on the device, all on the host, or a window at a time."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tdjepa_ray.config.settings import Settings
from tdjepa_ray.errors import UserError
from tdjepa_ray.seeding import derive_seed
from tdjepa_ray.training.replay.fragments import Fragments

# The shares of free memory that data may take unasked. The rest is for the networks, and for other processes.
_DEVICE_SHARE, _HOST_SHARE = 0.7, 0.5
_FEWEST_PLACES = 4
_LARGEST_SEGMENT = 2**29  # bytes: a segment passes whole through Ray's object store
_UNITS_PER_SEGMENT = 8
_PARTS_PER_SHARD = 8  # enough to mix early and late episodes, and few enough that each file has few readers
_PIECE = 64  # transitions
_LONGEST_HELD_OUT, _MOST_HELD_OUT = 1000, 20_000  # transitions in a row, and in all


class MemoryBudget(NamedTuple):
    """Free bytes."""

    host: int
    gpu: int | None = None


@dataclass(frozen=True)
class WindowSegment:
    """Rows that are loaded together, laid end to end."""

    spans: np.ndarray  # [n, 2]: the dataset's rows, from and before
    fragments: Fragments  # in the segment's own row numbers

    @classmethod
    def of(cls, fragments: Fragments, margins: tuple[int, int]) -> WindowSegment:
        """Fragments that follow each other share a span, which has `margins` of rows before and after it."""
        heads = np.flatnonzero(np.append(True, fragments.start[1:] > (fragments.start + fragments.count)[:-1] + 1))
        spans = _spans(fragments, heads, margins)
        sizes = spans[:, 1] - spans[:, 0]
        span = np.repeat(np.arange(len(heads)), np.diff(heads, append=len(fragments)))
        first, last = np.maximum(fragments.first, spans[span, 0]), np.minimum(fragments.last, spans[span, 1] - 1)
        within = Fragments(fragments.start, fragments.count, first, last)
        return cls(spans, within.moved((np.cumsum(sizes) - spans[:, 1])[span]))

    @property
    def rows(self) -> int:
        return int(np.diff(self.spans).sum())


class Load(NamedTuple):
    """A segment, and the row of the store at which it begins."""

    segment: WindowSegment
    row: int


@dataclass(frozen=True)
class Layout:
    """The store has `places` for segments, then the held-out rows.

    With more segments than places they go round: every `period` updates the oldest gives way to the next. So each stays
    equally long, and what is in the store depends on the step alone.
    """

    kind: Literal["device", "host", "window"]
    segments: list[WindowSegment]
    places: int
    held_out: WindowSegment | None
    period: int = 0
    budget: int = 0  # bytes, of a window together with the segment that is on its way

    @property
    def place_rows(self) -> int:
        return max(segment.rows for segment in self.segments)

    @property
    def rows(self) -> int:
        return self.places * self.place_rows + (self.held_out.rows if self.held_out else 0)

    def turns(self, step: int) -> range:
        """The turns whose segments are in the store for the update after `step`."""
        oldest = step // self.period if self.period else 0
        return range(oldest, oldest + self.places)

    def load(self, turn: int) -> Load:
        return Load(self.segments[turn % len(self.segments)], turn % self.places * self.place_rows)

    @property
    def held_out_load(self) -> Load | None:
        return Load(self.held_out, self.places * self.place_rows) if self.held_out else None

    def loads(self, step: int) -> list[Load]:
        """All that the store holds at `step`."""
        return [*map(self.load, self.turns(step)), *filter(None, [self.held_out_load])]

    def fragments(self, step: int) -> Fragments:
        loads = sorted(map(self.load, self.turns(step)), key=lambda load: load.row)
        return Fragments.joined([load.segment.fragments.moved(load.row) for load in loads])


def plan_layout(
    lengths: np.ndarray,
    settings: Settings,
    row_bytes: int,
    available: MemoryBudget,
    files: ArrayLike = (0,),
    rank: int = 0,
    learners: int = 1,
) -> Layout:
    """For episodes of `lengths` transitions, in files that begin at the rows `files`, or one learner's shard."""
    margins = (settings.frame_stack - 1 if settings.pixels else 0, getattr(settings, "horizon", 1))
    trained, held = _hold_out(Fragments.of_episodes(lengths), settings.held_out)
    held = held[held.last - held.start >= margins[1]]  # no sequence could be drawn from the others
    whole = WindowSegment(np.array([[0, np.sum(lengths + 1)]]), trained)
    if learners > 1:
        trained = trained.shard(rank, learners, _PARTS_PER_SHARD)
        if not len(trained):
            raise UserError(f"The data has too few transitions for {learners} learners. Ask for fewer.")
        whole = WindowSegment.of(trained, margins)
    held_out = WindowSegment.of(held, margins) if len(held) else None
    needed = (whole.rows + (held_out.rows if held_out else 0)) * row_bytes

    def limit(free: int, share: float) -> int:
        return settings.memory if settings.memory and settings.memory <= free else int(free * share)

    on_host = limit(available.host, _HOST_SHARE)
    budget = (
        on_host if available.gpu is None else min(limit(available.gpu, _DEVICE_SHARE), settings.memory or available.gpu)
    )
    if needed <= budget:
        return Layout("device", [whole], 1, held_out)
    if available.gpu is not None and needed <= on_host:
        return Layout("host", [whole], 1, held_out)

    while held_out and held_out.rows * row_bytes > budget / 10:
        held = held[:-1:2]  # the rest stays out of training all the same
        held_out = WindowSegment.of(held, margins) if len(held) else None
    rows = budget // row_bytes - (held_out.rows if held_out else 0)
    places = max(_FEWEST_PLACES, rows * row_bytes // _LARGEST_SEGMENT)
    segment_rows = rows // (places + 1)
    if segment_rows < _UNITS_PER_SEGMENT * sum(margins, 4):
        least = (_FEWEST_PLACES + 2) * _UNITS_PER_SEGMENT * sum(margins, 4) * row_bytes
        raise UserError(f"{budget:,} bytes of memory are too few for a window on this data. Give --memory {least}.")
    # Short pieces let a small window hold parts of many episodes. Methods that look far ahead need long ones.
    longest = segment_rows if hasattr(settings, "future_discount") else _PIECE
    pieces = trained.cut(min(longest, segment_rows // _UNITS_PER_SEGMENT))
    segments = _pack_segments(pieces, np.asarray(files), segment_rows, margins, derive_seed(settings.seed, "window"))
    period = max(1, round(settings.window_reuse * trained.count.sum() / len(segments) / settings.batch_size * learners))
    return Layout("window", segments, min(places, len(segments)), held_out, period, budget)


def _hold_out(episodes: Fragments, share: float) -> tuple[Fragments, Fragments]:
    """Evenly spaced episodes, or pieces of long ones, so that every part of a log is on both sides."""
    total = int(episodes.count.sum())
    wanted = min(int(share * total), _MOST_HELD_OUT)
    if not wanted:
        return episodes, episodes[:0]
    pieces = episodes.cut(min(_LONGEST_HELD_OUT, max(1, wanted // 2)))
    count = max(1, round(len(pieces) * wanted / total))
    held = np.isin(np.arange(len(pieces)), ((np.arange(count) + 0.5) * len(pieces) / count).astype(int))
    return pieces[~held], pieces[held]


def _pack_segments(
    pieces: Fragments, files: np.ndarray, segment_rows: int, margins: tuple[int, int], seed: int
) -> list[WindowSegment]:
    """Make units of random pieces of one file, which are cheap to read together, and fill segments at random."""
    random = np.random.default_rng(seed)
    order = np.lexsort((random.random(len(pieces)), np.searchsorted(files, pieces.start, side="right")))
    sizes = np.diff(_spans(pieces, np.arange(len(pieces)), margins))[order, 0]
    units = (np.cumsum(sizes) - sizes) // (segment_rows // _UNITS_PER_SEGMENT)
    unit_rows = np.bincount(units, sizes)
    segment_of_unit, segment, filled = np.empty(len(unit_rows), int), 0, 0
    for unit in random.permutation(len(unit_rows)):
        segment, filled = (segment + 1, 0) if filled + unit_rows[unit] > segment_rows else (segment, filled)
        segment_of_unit[unit], filled = segment, filled + unit_rows[unit]
    segments = segment_of_unit[units][np.argsort(order)]
    members = np.split(np.argsort(segments, kind="stable"), np.bincount(segments).cumsum()[:-1])
    return [WindowSegment.of(pieces[chosen], margins) for chosen in members]


def _spans(fragments: Fragments, heads: np.ndarray, margins: tuple[int, int]) -> np.ndarray:
    """The rows that the fragments from each of `heads` to the next need."""
    head, tail = fragments[heads], fragments[np.append(heads[1:], len(fragments)) - 1]
    start = np.maximum(head.first, head.start - margins[0])
    return np.stack([start, np.minimum(tail.last + 1, tail.start + tail.count + margins[1])], axis=1)
