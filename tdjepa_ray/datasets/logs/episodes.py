"""From a log's ordered rows to the dataset's: finding where episodes end, and moving outcomes to the row arrived in."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from tdjepa_ray.datasets.logs.ordering import joined, taken
from tdjepa_ray.datasets.logs.reading import FURTHER, Reader
from tdjepa_ray.datasets.logs.roles import FLAGS, STATES
from tdjepa_ray.datasets.rows import TEXT, Rows, in_format
from tdjepa_ray.errors import UserError

_BEHIND = 2  # what a row becomes depends on this many rows before it, and on the one after it
_RESERVED = ("episode", "step", "action", "reward", "terminated", *STATES)


def kept_name(name: str) -> str:
    """What a further column is called in the dataset."""
    return f"logged_{name}" if name in _RESERVED else name


@dataclass
class Aligner:
    reader: Reader
    lone_rows: int = 0  # episodes of one row, which hold no transition
    idle_rows: int = 0  # rows whose action is zero
    idle_ends: int = 0  # those that end an episode
    idle_outcomes: int = 0  # those of the ends that have a reward or are terminal
    _episode: int = -1
    _step: int = 0
    _first_step: int | None = None

    def aligned(self, chunks: Iterable[Rows]) -> Iterator[Rows]:
        held, done = None, 0  # the last rows seen, and how many of them have been given out
        for chunk in chunks:
            if self._first_step is None and "step" in chunk:
                self._first_step = int(chunk["step"][0] == 1)
            rows = chunk if held is None else joined([held, chunk])
            yield self._window(rows, slice(done, len(rows["row"]) - 1))
            held = taken(rows, slice(-_BEHIND - 1, None))
            done = len(held["row"]) - 1
        if held is not None:
            yield self._window(held, slice(done, done + 1))

    def _window(self, rows: Rows, wanted: slice) -> Rows:
        """The dataset's rows for the `wanted` ones of the log."""
        marks = _Marks(rows, self.reader, self._first_step)
        index = np.arange(len(marks.last))[wanted]
        marks.check(index)
        self._count_idle(marks, index)
        # An added row holds the next state, or after a terminal transition that has none, the last state again.
        adds = marks.last & ~marks.closing & (bool(marks.following) | marks.terminated) & (not marks.on_arrival)
        lone = (marks.first & marks.last & ~adds)[index]
        self.lone_rows += int(lone.sum())
        index = np.repeat(index[~lone], 1 + adds[index[~lone]])
        added = np.diff(index, prepend=-1) == 0
        first, final = marks.first[index] & ~added, added | (marks.last & ~adds)[index]
        cause = index if marks.on_arrival else np.where(added, index, index - 1)  # the row that tells of the arrival

        out = {name: rows[name][index] for name in (*STATES, "action") if name in rows}
        for state in marks.following:
            out[state][added] = rows[f"next_{state}"][index[added]]
        out["action"][final] = 0
        out["terminated"] = final & (marks.terminated[cause] | (marks.terminated & marks.closing)[index])
        if "reward" in rows:
            reward = np.nan_to_num(rows["reward"][cause])
            reward[first & (not marks.on_arrival)] = 0
            out["reward"] = reward[:, 0] if reward.shape[1] == 1 else reward
        closing = np.flatnonzero(marks.closing[index])
        for name, kind in self.reader.layout.further.items():
            values = rows[FURTHER + name][index]
            empty = closing[_is_empty(values[closing])]
            values[empty] = rows[FURTHER + name][index[empty] - 1]
            out[kept_name(name)] = values == 1 if kind == "boolean" else values
        return in_format(self._numbered(first) | out)

    def _count_idle(self, marks: _Marks, index: np.ndarray) -> None:
        idle = index[~marks.rows["action"][index].any(1)]
        ends = idle[marks.last[idle]]
        rewarded = np.nan_to_num(marks.rows["reward"][ends]).any(1) if "reward" in marks.rows else False
        self.idle_rows += len(idle)
        self.idle_ends += len(ends)
        self.idle_outcomes += int((marks.terminated[ends] | rewarded).sum())

    def _numbered(self, first: np.ndarray) -> Rows:
        position = np.arange(len(first))
        episode = self._episode + np.cumsum(first)
        step = position - np.maximum.accumulate(np.where(first, position, -self._step))
        if len(first):
            self._episode, self._step = int(episode[-1]), int(step[-1]) + 1
        return {"episode": episode, "step": step}


class _Marks:
    """What each of some consecutive rows is to its episode."""

    def __init__(self, rows: Rows, reader: Reader, first_step: int | None) -> None:
        self.rows, self.reader, self.on_arrival = rows, reader, reader.log.on_arrival
        self.roles = reader.layout.roles
        self.following = [state for state in STATES if f"next_{state}" in rows]
        never = np.zeros(len(rows["row"]), bool)
        terminated, truncated, done = (rows.get(flag, never) for flag in FLAGS)
        self.terminated = terminated if "terminated" in rows else done & ~truncated
        self.flagged = terminated | truncated | done
        # A row with no action holds only the state that its episode ended in.
        self.closing = _is_empty(rows["action"]) & (not self.following)
        self.ends = self.flagged & ~(_next(self.closing) & (not self.on_arrival))
        self.counts_on = _next(rows["step"]) == rows["step"] + 1 if "step" in rows else never
        for state in self.following:
            if (found := rows[f"next_{state}"].shape[1:]) != (own := rows.get(state, never).shape[1:]):
                raise UserError(
                    f"In {reader.place(rows, 0)}, the next {state} has the shape {list(found)}, but the {state} has "
                    f"{list(own)}. Name the right columns with --column next_{state}=NAME."
                )
        self.jumps = {state: _differ(rows[f"next_{state}"], rows[state]) for state in self.following}
        self.last = self._borders(first_step)
        self.last[-1] = True
        self.first = np.roll(self.last, 1)

    def _borders(self, first_step: int | None) -> np.ndarray:
        rows = self.rows
        new_part = _next(rows["part"]) != rows["part"]
        if "episode" in rows:
            return (_next(rows["episode"]) != rows["episode"]) | (new_part & self.reader.log.episodic)
        if not self.reader.log.episodic:  # an episode goes on into the next file only where the rows show it
            new_part &= ~self.counts_on & (np.any(list(self.jumps.values()), axis=0) if self.jumps else True)
        borders = new_part | self.ends | (self.closing & np.append(False, self.flagged[:-1]))
        if "step" in rows:
            borders |= (_next(rows["step"]) == first_step) & (rows["step"] > _next(rows["step"]))
        return borders

    def check(self, index: np.ndarray) -> None:
        rows, inside = self.rows, ~self.last
        names = {role: columns[0] for role, columns in self.roles.items()}

        def refuse(bad: np.ndarray, problem: Callable[[int], str], offset: int = 0) -> None:
            for k in index[bad[index]][:1]:
                raise UserError(f"In {self.reader.place(rows, k + offset)}, {problem(k)}.")

        if "step" in rows:
            refuse(inside & ~self.counts_on, lambda k: self._miscounted(k, names["step"]), 1)
        refuse(
            np.isnan(rows["action"]).any(1) & ~(self.closing & self.last),
            lambda k: f"{self._empty_column('action', k)} is empty or NaN. Mend it, or remove that episode",
        )
        refuse(
            inside & self.ends,
            lambda k: (
                f"{next(names[flag] for flag in FLAGS if flag in rows and rows[flag][k])} ends the episode, but it "
                f"goes on in {self.reader.place(rows, k + 1)}. Give each episode its own id, or leave the action "
                "empty in a row that holds only the final state"
            ),
        )
        for state, jumps in self.jumps.items():
            refuse(inside & jumps, partial(self._not_following, state))
        if "reward" in rows:
            unused = self.last & (self.closing | ~(self.terminated | bool(self.following)))
            refuse(
                np.isnan(rows["reward"]).any(1) & ~(self.first if self.on_arrival else unused),
                lambda k: f"{self._empty_column('reward', k)} is empty or NaN. Mend it, or ignore that column",
            )
            refuse(
                self.closing & np.nan_to_num(rows["reward"]).any(1) & (not self.on_arrival),
                lambda k: (
                    f"{names['reward']} has a value but {names['action']} is empty or NaN. If rewards and flags are "
                    "for arriving in their row, say --on-arrival. Otherwise mend the row"
                ),
            )

    def _empty_column(self, role: str, k: int) -> str:
        return self._column(role, np.isnan(self.rows[role][k]))

    def _column(self, role: str, bad: np.ndarray) -> str:
        """The column that holds a row's first `bad` entry."""
        columns = self.roles[role]
        return columns[bad.argmax()] if len(columns) == bad.size else " or ".join(columns)

    def _miscounted(self, k: int, name: str) -> str:
        before, after = self.rows["step"][k : k + 2]
        if before == after:
            other = self.reader.place(self.rows, k)
            return f"{name} {after} repeats that of {other}. Remove one, or name the ids with --column episode=NAME"
        return f"{name} has a gap: it goes from {before} to {after}. Add the missing rows, or begin an episode there"

    def _not_following(self, state: str, k: int) -> str:
        role = f"next_{state}"
        name = self._column(role, self.rows[role][k] != self.rows[state][k + 1]) if role in self.roles else role
        return (
            f"{name} does not follow: it is not the state in {self.reader.place(self.rows, k + 1)}. "
            "Mend it, or mark where episodes end with --column episode=NAME or --column truncated=NAME"
        )


def _next(values: np.ndarray) -> np.ndarray:
    return np.append(values[1:], np.zeros_like(values[:1]))


def _differ(following: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Whether each row's next state is not the next row's state."""
    return np.append((following[:-1] != states[1:]).any(tuple(range(1, states.ndim))), False)


def _is_empty(values: np.ndarray) -> np.ndarray:
    return values == "" if values.dtype == TEXT else np.isnan(values).all(tuple(range(1, values.ndim)))
