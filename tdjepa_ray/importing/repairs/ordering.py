"""A log's rows in the order in which they happened, each once."""

from collections.abc import Iterable, Iterator
from decimal import Decimal, InvalidOperation

import numpy as np

from tdjepa_ray.datasets.rows import Rows, joined, taken
from tdjepa_ray.errors import UserError
from tdjepa_ray.importing.log import PIECE_BYTES
from tdjepa_ray.importing.parsing.account import REPEATED
from tdjepa_ray.importing.parsing.clocks import Pace, intervals_of
from tdjepa_ray.importing.parsing.reading import LogReader, row_bytes
from tdjepa_ray.importing.repairs.chaining import as_bytes, chained
from tdjepa_ray.importing.roles import FLAGS, STATES
from tdjepa_ray.importing.source import natural_order

SORT_LIMIT = 4 * 2**30
_COMPARED = ("action", *STATES, *(f"next_{state}" for state in STATES), *FLAGS)


def ordered(reader: LogReader, to_sort: int) -> Iterator[Rows]:
    """The log's chunks, episode after episode. `to_sort` is the number of its rows, or 0 if they are in order."""
    chunks = _sorted(reader, to_sort) if to_sort else reader.chunks()
    return _without_repeats(chunks, reader) if reader.layout.clock else chunks


def _sorted(reader: LogReader, count: int) -> Iterator[Rows]:
    rows: Rows = {}
    filled = 0
    for chunk in reader.chunks():
        if not rows:
            if (size := count * row_bytes(chunk)) > SORT_LIMIT:
                raise UserError(
                    f"The rows of {reader.log.where} are out of order, and take {size / 2**30:.1f} GiB, over the "
                    f"limit of {SORT_LIMIT / 2**30:g} for sorting. Sort them by episode and step first."
                )
            rows = {name: np.empty((count, *values.shape[1:]), values.dtype) for name, values in chunk.items()}
        for name, values in chunk.items():
            rows[name][filled : filled + len(values)] = values
        filled += len(chunk["row"])
    order = _order(taken(rows, slice(filled)), reader)
    at_once = PIECE_BYTES // row_bytes(rows) + 1
    for start in range(0, len(order), at_once):
        yield taken(rows, order[start : start + at_once])


def _order(rows: Rows, reader: LogReader) -> np.ndarray:
    layout, groups = reader.layout, groups_of(rows, reader)
    if "episode" in rows and layout.clock:
        groups += episode_ranks(reader)[rows["episode"]] - rows["episode"]
    order = _by_clock(rows, groups, reader) if layout.clock else np.argsort(groups, kind="stable")
    if layout.has_next and not (layout.clock and "episode" in rows):
        moves = {name: rows[name][order] for name in _COMPARED if name in rows}
        if is_shuffled(moves, groups[order]):
            return order[chained(moves, groups[order])]
    return order


def _by_clock(rows: Rows, groups: np.ndarray, reader: LogReader) -> np.ndarray:
    """The file's order, its reverse or the clock's: whichever makes most rows follow each other.

    Sorting alone would interleave two runs whose clock restarted, or the hour that repeats in autumn.
    """
    role = reader.layout.clock
    times, clock = rows[role], reader.layout.clocks[role]

    def intervals(order: np.ndarray, pace: Pace | None = None) -> np.ndarray:
        return np.where(np.diff(groups[order]) == 0, intervals_of(times[order], clock, pace), np.nan)

    by_time = np.lexsort((times, groups))
    tied = np.flatnonzero(intervals(by_time) == 0)
    earlier: np.ndarray = by_time[tied]
    later: np.ndarray = by_time[tied + 1]
    equal = _equal(rows, earlier, later)
    # Where a counter restarts, two episodes may well begin alike.
    tied_in: np.ndarray = groups[earlier]
    restarts = np.isin(tied_in, tied_in[~equal])
    copies = later[equal if clock.kind == "date" else equal & ~restarts]
    reader.leave_out(REPEATED, rows, np.sort(copies))
    kept = np.ones(len(times), bool)
    kept[copies] = False
    by_time, forwards = by_time[kept[by_time]], np.argsort(groups, kind="stable")
    forwards = forwards[kept[forwards]]
    backwards = np.flip(forwards)
    ranks = np.argsort(groups.take(backwards), kind="stable")
    backwards = backwards[ranks]

    steps = intervals(forwards)
    rising, falling = np.sum(steps > 0), np.sum(steps < 0)
    shuffled = 3 * min(rising, falling) > max(rising, falling)
    pace = Pace.of(intervals(by_time) if shuffled else np.abs(steps))
    if pace is None:
        return forwards
    if shuffled and not pace.regular and clock.kind == "number" and rising + falling > 20:
        raise UserError(
            f"In {reader.log.where}, {reader.layout.roles[role][0]} neither runs on nor is evenly spaced. "
            f"If it does not tell the rows' order, say --column {role}= with no name."
        )
    band = pace if shuffled else Pace.around(pace.period)

    def following(order: np.ndarray) -> int:
        between = intervals(order, band)
        return int(np.sum(band.fits(between) & ~clashes(between == 0)))

    is_one_clock = "episode" in rows or equal.all()
    return max([by_time, forwards, backwards] if is_one_clock else [forwards, backwards, by_time], key=following)


def clashes(tied: np.ndarray) -> np.ndarray:
    """The links of rows that are `tied` in time with a neighbour. Either of two such rows could be the right one."""
    return tied | np.append(tied[1:], False)[: len(tied)] | np.append(False, tied[:-1])[: len(tied)]


def _without_repeats(chunks: Iterable[Rows], reader: LogReader) -> Iterator[Rows]:
    last = None
    for chunk in chunks:
        rows = chunk if last is None else joined([last, taken(chunk, slice(1))])
        copies = _copies(chunk, reader)
        if last is not None and len(_copies(rows, reader)):
            copies = np.append(0, copies)
        last = taken(chunk, slice(-1, None))
        reader.leave_out(REPEATED, chunk, copies)
        if len(copies) < len(chunk["row"]):
            yield taken(chunk, np.delete(np.arange(len(chunk["row"])), copies)) if len(copies) else chunk


def _copies(rows: Rows, reader: LogReader) -> np.ndarray:
    """The rows that have the time and the values of the row before."""
    tied = np.flatnonzero((np.diff(rows[reader.layout.clock]) == 0) & (np.diff(groups_of(rows, reader)) == 0))
    return tied[_equal(rows, tied, tied + 1)] + 1


def _equal(rows: Rows, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if not len(first):
        return np.zeros(0, bool)
    left, right = (as_bytes([rows[name][index] for name in _COMPARED if name in rows]) for index in (first, second))
    return (left == right).all(1)


def groups_of(rows: Rows, reader: LogReader) -> np.ndarray:
    """A number for the episode that the log puts each row in."""
    return (rows["part"] << 32) * reader.log.episodic + rows.get("episode", 0)


def jumps(rows: Rows) -> np.ndarray:
    """Whether each row's next state, if the log has one, is not the state of the row after it."""
    found = np.zeros(len(rows["action"]) - 1, bool)
    for state in STATES:
        if f"next_{state}" in rows:
            found |= (rows[f"next_{state}"][:-1] != rows[state][1:]).any(tuple(range(1, rows[state].ndim)))
    return found


def is_shuffled(rows: Rows, groups: np.ndarray) -> bool:
    """Whether most transitions are not followed by their successor, though their episode goes on."""
    inside = ~np.any([np.diff(groups) != 0, *(rows[flag][:-1] for flag in FLAGS if flag in rows)], axis=0)
    return bool(2 * np.sum(jumps(rows) & inside) > inside.sum())


def episode_ranks(reader: LogReader) -> np.ndarray:
    """Each episode's place in the order of the ids, which no order of the rows changes."""

    def key(episode: tuple[int, str]) -> tuple[object, ...]:
        try:
            number = Decimal(name := episode[1])
        except InvalidOperation:
            number = Decimal("inf")
        return Decimal("inf") if number.is_nan() else number, natural_order(name), name

    return np.argsort([reader.episodes[episode] for episode in sorted(reader.episodes, key=key)])
