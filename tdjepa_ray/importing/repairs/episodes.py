"""From a log's ordered rows to the dataset's: numbering the episodes, and moving outcomes to the row arrived in."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from tdjepa_ray.datasets.rows import TEXT, Rows, in_format, joined, taken
from tdjepa_ray.importing.parsing.reading import FURTHER, LogReader
from tdjepa_ray.importing.repairs.marks import Marks
from tdjepa_ray.importing.repairs.repairing import Repairs
from tdjepa_ray.importing.roles import STATES

_BEHIND, _AHEAD = 4, 3  # what a row becomes depends on so many rows before and after it
_RESERVED = ("episode", "step", "action", "reward", "terminated", *STATES)


def kept_name(name: str) -> str:
    """What a further column is called in the dataset."""
    return f"logged_{name}" if name in _RESERVED else name


@dataclass
class Signs:
    """Counts of what a log looks like if its rows mean something else than they were taken to."""

    links: int = 0  # between rows that the log puts in one episode
    ends: int = 0
    idle_rows: int = 0  # rows whose action is zero
    idle_ends: int = 0  # those that end an episode
    idle_outcomes: int = 0  # those of the ends that have a reward or are terminal
    empty_starts: int = 0  # first rows that have no action
    empty_ends: int = 0
    rewarded_end: str = ""  # the first place where such an end has a reward

    def add(self, marks: Marks, index: np.ndarray) -> None:
        rows, ends = marks.rows, index[marks.marked[index]]

        def rewarded(index: np.ndarray) -> np.ndarray:
            return np.nan_to_num(rows["reward"][index]).any(1) if "reward" in rows else np.zeros(len(index), bool)

        self.links, self.ends = self.links + len(index) - len(ends), self.ends + len(ends)
        idle = index[rows["action"][index, 0] == 0]
        idle = idle[~rows["action"][idle].any(1)]
        idle_ends = idle[marks.last[idle]]
        self.idle_rows += len(idle)
        self.idle_ends += len(idle_ends)
        self.idle_outcomes += int((marks.terminated[idle_ends] | rewarded(idle_ends)).sum())
        starts = index[np.roll(marks.marked, 1)[index]]
        self.empty_starts += int(np.isnan(rows["action"][starts]).all(1).sum())
        empty = ends[np.isnan(rows["action"][ends]).all(1)]
        self.empty_ends += len(empty)
        for k in empty[rewarded(empty)][: not self.rewarded_end]:
            self.rewarded_end = marks.reader.place(rows, k)


@dataclass
class Aligner:
    reader: LogReader
    repairs: Repairs
    signs: Signs = field(default_factory=Signs)
    _episode: int = -1
    _step: int = 0

    def aligned(self, chunks: Iterable[Rows]) -> Iterator[Rows]:
        held, done = None, 0  # the last rows seen, and how many of them have been given out
        for chunk in self.repairs.applied(chunks, self.reader):
            rows = chunk if held is None else joined([held, chunk])
            count = len(rows["row"])
            stop = max(count - _AHEAD, done)
            yield self._window(rows, slice(done, stop))
            held = taken(rows, slice(max(stop - _BEHIND, 0), None))
            done = len(held["row"]) - (count - stop)
        if held is not None:
            yield self._window(held, slice(done, None))

    def _window(self, rows: Rows, wanted: slice) -> Rows:
        """The dataset's rows for the `wanted` ones of the log."""
        marks, layout = Marks(rows, self.reader, self.repairs.paces), self.reader.layout
        index = np.arange(len(marks.last))[wanted]
        marks.check(index)
        marks.count(index)
        self.signs.add(marks, index)
        index = index[~marks.lone[index]]
        index = np.repeat(index, 1 + marks.adds[index])
        added = np.diff(index, prepend=-1) == 0
        first, final = marks.first[index] & ~added, added | (marks.last & ~marks.adds)[index]
        cause = index if marks.on_arrival else np.where(added, index, index - 1)  # the row that tells of the arrival

        def on_arrival(values: np.ndarray) -> np.ndarray:
            values = values.take(cause, axis=0)
            values[first & (not marks.on_arrival)] = 0
            return values

        out = {name: rows[name].take(index, axis=0) for name in (*STATES, "action") if name in rows}
        for state in marks.following:
            out[state][added] = rows[f"next_{state}"][index[added]]
        out["action"][final] = 0
        out["terminated"] = final & (marks.terminated[cause] | (marks.terminated & marks.closing)[index])
        if "reward" in rows:
            reward = np.nan_to_num(on_arrival(rows["reward"]), posinf=0, neginf=0)
            out["reward"] = reward[:, 0] if reward.shape[1] == 1 else reward
        closing = np.flatnonzero(marks.closing[index])
        for name, kind in layout.further.items():
            if name in layout.outcomes:
                values = on_arrival(rows[FURTHER + name])
            else:
                values = rows[FURTHER + name][index]
                empty = closing[_is_empty(values[closing])]
                values[empty] = rows[FURTHER + name][index[empty] - 1]
            out[kept_name(name)] = values == 1 if kind == "boolean" else values
        return in_format(self._numbered(first) | out)

    def _numbered(self, first: np.ndarray) -> Rows:
        position = np.arange(len(first))
        episode = self._episode + np.cumsum(first)
        step = position - np.maximum.accumulate(np.where(first, position, -self._step))
        if len(first):
            self._episode, self._step = int(episode[-1]), int(step[-1]) + 1
        return {"episode": episode, "step": step}


def _is_empty(values: np.ndarray) -> np.ndarray:
    return values == "" if values.dtype == TEXT else np.isnan(values).all(tuple(range(1, values.ndim)))
