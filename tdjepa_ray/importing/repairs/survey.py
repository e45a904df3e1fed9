"""A first look at all of a log: how it tells the time, what its flags and further columns hold, and its order."""

import logging
import re
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tdjepa_ray.datasets.rows import Rows, joined, taken
from tdjepa_ray.errors import UserError
from tdjepa_ray.importing.log import Log
from tdjepa_ray.importing.parsing import cells
from tdjepa_ray.importing.parsing.cells import KINDS, kinds_of
from tdjepa_ray.importing.parsing.clocks import clock_of, intervals_of
from tdjepa_ray.importing.parsing.reading import CLOCKS, LogLayout, LogReader, row_bytes
from tdjepa_ray.importing.repairs import ordering
from tdjepa_ray.importing.repairs.ordering import episode_ranks, groups_of, is_shuffled
from tdjepa_ray.importing.roles import OUTCOME_NAMES

logger = logging.getLogger(__name__)

_ENOUGH = 1000  # rows that settle a question


@dataclass(frozen=True)
class Survey:
    layout: LogLayout
    to_sort: int  # rows; none if they are in order


def survey(log: Log, layout: LogLayout) -> Survey:
    """Reads only the episodes, the clock, the flags and the further columns, but for a few rows."""
    layout = _with_clocks(log, layout)
    reader, roles = LogReader(log, layout), layout.roles
    kinds = {name: list(KINDS) for name in layout.further}
    rewards = _Rewards(list(kinds) if len(roles.get("reward", ())) == 1 else [])
    order, flagged, held = _Order(reader), 0, 0
    keys = [name for role in ("episode", layout.clock) for name in roles.get(role, ())]
    names = [*kinds, *keys, *roles.get("terminated", ()), *(roles["reward"] if rewards.twins else ())]
    for columns, rows in reader.pieces(names) if names else ():
        for name, possible in kinds.items():
            kinds[name] = kinds_of(columns[name], possible, reader.is_text)
        if rewards.twins:
            rewards.compare(reader.converted(roles["reward"][0], cells.readings, columns, rows), columns, kinds)
        if "terminated" in roles:
            flags = reader.converted(roles["terminated"][0], cells.flags, columns, rows)
            flagged, held = flagged + flags.sum(), held + np.sum(flags[1:] & flags[:-1])
        order.add(reader.keyed(columns, rows, ("episode", layout.clock)))
    unfit = [name for name, possible in kinds.items() if not possible]
    if unfit:
        logger.warning("These columns hold no numbers, times or text, and are left out: %s.", ", ".join(unfit))
    further = {name: possible[0] for name, possible in kinds.items() if possible and possible[0] != "empty"}
    left_out = [*layout.left_out, *(name for name in kinds if name not in further)]
    outcomes = _outcomes(log, layout, further, rewards.twins * rewards.varies)
    layout = replace(layout, further=further, left_out=left_out, outcomes=outcomes)
    if 4 * held > flagged and _goes_on_after_flags(LogReader(log, layout)):
        layout = _without_terminals(layout)
    return Survey(layout, order.to_sort(layout))


def _with_clocks(log: Log, layout: LogLayout) -> LogLayout:
    clocks = {}
    for role in CLOCKS:
        if role in layout.roles:
            with closing(_clock_cells(LogReader(log, layout), role)) as pieces:
                clocks[role] = clock_of(pieces)
    layout = replace(layout, clocks=clocks)
    if "time" in clocks and not layout.chose("time") and not _tells_time(LogReader(log, layout)):
        names = layout.roles.get("time", [])
        logger.warning("%s does not tell one step from the next, and is only kept.", ", ".join(names))
        del clocks["time"]
        return replace(layout, roles={role: names for role, names in layout.roles.items() if role != "time"})
    return layout


def _clock_cells(reader: LogReader, role: str) -> Generator[pa.Array]:
    for columns, _ in reader.pieces(reader.layout.roles[role]):
        yield reader.clock_cells(role, columns)


def _tells_time(reader: LogReader) -> bool:
    """Whether a column with the name of a time is one, and changes more than a date or a start time would."""
    try:
        with closing(_clock_cells(reader, "time")) as pieces:
            times = reader.layout.clocks["time"].read(next(pieces, pa.nulls(0)))
    except cells.BadCell, pa.ArrowException:
        return False
    changes = np.sum(np.diff(times[np.isfinite(times)]) != 0)
    is_date = reader.layout.roles["time"][0].lower() == "date"
    return len(times) < 3 or changes > len(times) * (0.5 if is_date else 0.01)


class _Rewards:
    """Finds the further columns that repeat the reward, or its negative."""

    def __init__(self, names: list[str]) -> None:
        self.twins, self.varies = names, False

    def compare(self, reward: np.ndarray, columns: dict[str, pa.Array], kinds: dict[str, list[str]]) -> None:
        def repeats(values: np.ndarray) -> bool:
            return values.size == reward.size and not np.any(np.abs(np.abs(values.ravel()) - size) > 1e-6 * size)

        size = np.abs(reward.ravel().astype(np.float64))
        self.varies |= bool(np.nansum(size))
        self.twins = [name for name in self.twins if "real" in kinds[name] and repeats(KINDS["real"](columns[name]))]


def _outcomes(log: Log, layout: LogLayout, further: dict[str, str], twins: list[str]) -> list[str]:
    """The further columns that tell of their row's action, as a reward does."""
    with closing(log.parts()) as parts:
        lengths = next(parts).lengths
    # An array with a row for the final state is aligned with the states already.
    steps = lengths.get(layout.roles["action"][0])
    usual = [name for name in further if name in twins or re.search(OUTCOME_NAMES, name)]
    usual = [name for name in usual if further[name] in ("real", "boolean") and lengths.get(name) == steps]
    return [name for name in layout.outcomes if name in further] if layout.chose("outcome") else usual


def _goes_on_after_flags(reader: LogReader) -> bool:
    """Whether the state moves on smoothly from terminal rows, as in D4RL's mazes, where they mark being at the goal."""
    after: list[np.ndarray] = []
    ordinary, spread = [], []
    with closing(reader.chunks()) as chunks:
        for rows in chunks:
            if "observation" not in rows or sum(map(len, after)) > _ENOUGH:
                break
            states, flags = np.nan_to_num(rows["observation"]).astype(np.float64), rows["terminated"][:-1]
            if (flags & rows["terminated"][1:]).any() and not flags.all():
                steps = np.linalg.norm(np.diff(states, axis=0), axis=1)
                after.append(steps[flags])
                ordinary.append(np.quantile(steps[~flags], 0.75))
                spread.append(np.linalg.norm(states.std(0)))
    if sum(map(len, after)) < 5:
        return False
    moves = np.concatenate(after)
    return bool(np.median(moves) > 0 and np.quantile(moves, 0.6) < min(3 * np.median(ordinary), np.median(spread) / 2))


def _without_terminals(layout: LogLayout) -> LogLayout:
    (name,) = layout.roles["terminated"]
    logger.warning("%s stays set while the state moves on. It is kept as a column, and ends no episode.", name)
    return replace(
        layout,
        roles={role: names for role, names in layout.roles.items() if role != "terminated"},
        further=layout.further | {name: "boolean"},
        outcomes=[*layout.outcomes, name],
    )


class _Order:
    """Whether the rows can be streamed as they lie in the files."""

    def __init__(self, reader: LogReader) -> None:
        self.reader = reader
        self.last: Rows | None = None
        self.interleaved, self.rising, self.falling = False, 0, 0
        self.earliest, self.latest_restart = np.inf, -np.inf
        self.start, self.end = np.nan, np.nan

    def add(self, rows: Rows) -> None:
        layout = self.reader.layout
        if not len(rows["row"]):
            return
        rows = rows if self.last is None else joined([self.last, rows])
        self.last = taken(rows, slice(-1, None))
        moved = np.diff(groups_of(rows, self.reader))
        if (moved < 0).any():
            self.interleaved = True
            if not (layout.clock or layout.has_next):  # nothing would show it if two episodes with one id were joined
                index = int((moved < 0).argmax()) + 1
                raise UserError(
                    f"In {self.reader.place(rows, index)}, episode "
                    f"{list(self.reader.episodes)[rows['episode'][index]][1]} comes back after another. "
                    "Name the column that orders its rows with --column step=NAME, or give each its own id."
                )
        if layout.clock:
            times = rows[layout.clock]
            intervals = intervals_of(times, layout.clocks[layout.clock]) * (moved == 0)
            self.rising, self.falling = self.rising + np.sum(intervals > 0), self.falling + np.sum(intervals < 0)
            self.start, self.end = times[0] if np.isnan(self.start) else self.start, times[-1]
            self.earliest = min(self.earliest, times.min())
            self.latest_restart = times[1:][intervals < 0].max(initial=self.latest_restart)

    def to_sort(self, layout: LogLayout) -> int:
        """The number of rows if they are to be sorted, and otherwise 0."""
        log, count = self.reader.log, self.reader.account.read
        by_id = "episode" in layout.roles and bool(layout.clock) and not log.episodic
        ids_unsorted = by_id and "step" in layout.roles and (np.diff(episode_ranks(self.reader)) < 0).any()
        if self.interleaved or ids_unsorted or 3 * self.falling > self.rising:
            return count
        wraps = self.falling == 1 and self.end < self.start  # as a ring buffer does
        restarts = not (by_id or wraps) and self.latest_restart - self.earliest <= 1
        goes_back = self.falling and not (restarts and layout.clocks[layout.clock].kind == "number")
        if not (goes_back or layout.has_next):
            return 0
        with closing(LogReader(log, layout).chunks()) as chunks:
            head = next(chunks, None)
        if head is None or not (goes_back or is_shuffled(head, groups_of(head, self.reader))):
            return 0
        count = count or sum(len(rows["row"]) for _, rows in self.reader.pieces(layout.roles["action"]))
        # Unsorted, such a log only has more and shorter episodes.
        return count if count * row_bytes(head) <= ordering.SORT_LIMIT else 0
