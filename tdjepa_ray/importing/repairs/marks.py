"""Which rows of a log follow each other, and why the others do not."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.errors import UserError
from tdjepa_ray.importing.parsing.account import ALONE, BACK, CLASH, EMPTY, GAP, JUMP, RESET, WILD
from tdjepa_ray.importing.parsing.clocks import Pace, intervals_of
from tdjepa_ray.importing.parsing.reading import LogReader
from tdjepa_ray.importing.repairs.ordering import clashes, groups_of, jumps
from tdjepa_ray.importing.roles import FLAGS, STATES

_OUTAGE = 5  # periods. A counter that runs on is believed through shorter delays.


class Marks:
    """What each of some consecutive rows is to its episode. A mask of links is true at the row that a link leaves."""

    def __init__(self, rows: Rows, reader: LogReader, paces: Mapping[str, Pace | None]) -> None:
        self.rows, self.reader, self.on_arrival = rows, reader, reader.log.on_arrival
        self.following = [state for state in STATES if f"next_{state}" in rows]
        self.never = never = np.zeros(len(rows["row"]), bool)
        terminated, truncated, done = (rows.get(flag, never) for flag in FLAGS)
        self.terminated = terminated if "terminated" in rows else done & ~truncated & ("truncated" in rows)
        self.flagged, self.closing = terminated | truncated | done, rows["closing"]
        self.ends = self.flagged & ~(_next(self.closing) & (not self.on_arrival))
        self.marked, self.splits = self._borders(paces)

        self.bad_state, self.bad_move = self._faults(*STATES), self._faults("action", *(f"next_{s}" for s in STATES))
        bad_reward = self._faults("reward")
        self.bad_move |= _next(bad_reward) if self.on_arrival else bad_reward
        self.last = np.any(
            [self.marked, self.bad_state, _next(self.bad_state), self.bad_move, *self.splits.values()], 0
        )
        self.first = np.roll(self.last, 1)
        # An added row holds the next state, or after a terminal transition that has none, the last state again.
        repeats = self.terminated & ~(_next(self.closing) & ~self.marked) & (not self.on_arrival)
        self.adds = self.last & ~self.bad_state & ~self.bad_move & (bool(self.following) | repeats)
        self.lone = self.first & self.last & ~self.adds

    def _borders(self, paces: Mapping[str, Pace | None]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The links across which the log itself begins an episode, and by their reason, the others that do not hold."""
        rows, layout = self.rows, self.reader.layout
        marked = np.append(np.diff(groups_of(rows, self.reader)) != 0, True) | _next(rows.get("first", self.never))
        if "episode" not in rows:
            marked |= self.ends | (self.closing & np.append(False, self.flagged[:-1]))
        new_part = _next(rows["part"]) != rows["part"]
        splits = {RESET: _next(rows["reset"]), EMPTY: _next(rows.get("after_loss", self.never))}
        if self.following:
            splits[JUMP] = np.append(jumps(rows), False)
        elif not layout.clock:
            marked |= new_part
        if layout.clock:
            pace, clock = paces[layout.clock], layout.clocks[layout.clock]
            intervals = np.append(intervals_of(rows[layout.clock], clock, pace), np.nan)
            if clock.kind == "number" and "episode" not in rows:
                marked |= intervals < 0  # a counter that restarts
            if not self.following:  # a next state shows by itself what happened
                off = ~pace.fits(intervals) if pace else ~self.never
                marked |= new_part & off & (intervals != 0)
                splits |= {
                    CLASH: clashes((intervals == 0) & ~marked),
                    BACK: intervals < 0,
                    GAP: off | self._outages(paces),
                }
        marked |= new_part & splits.get(JUMP, self.never)
        return marked, splits

    def _outages(self, paces: Mapping[str, Pace | None]) -> np.ndarray:
        layout = self.reader.layout
        if layout.clock == "time" or not (pace := paces.get("time")) or not pace.regular:
            return self.never
        return np.append(intervals_of(self.rows["time"], layout.clocks["time"], pace) > _OUTAGE * pace.period, False)

    def _faults(self, *roles: str) -> np.ndarray:
        found = self.never.copy()
        for values in (self.rows[role] for role in roles if role in self.rows and not role.endswith("pixels")):
            if not (finite := np.isfinite(values)).all():
                found[np.flatnonzero(~finite) // values.shape[1]] = True
        return found

    def check(self, index: np.ndarray) -> None:
        rows, roles = self.rows, self.reader.layout.roles
        for k in index[(self.ends & ~self.last)[index]][:1]:
            name = next(roles[flag][0] for flag in FLAGS if flag in rows and rows[flag][k])
            raise UserError(
                f"In {self.reader.place(rows, k)}, {name} ends the episode, but it goes on in "
                f"{self.reader.place(rows, k + 1)}. Give each episode its own id, or leave the action empty in a row "
                "that holds only the final state."
            )

    def count(self, index: np.ndarray) -> None:
        """Enter these rows in the account."""
        account, rows = self.reader.account, self.rows
        account.kept += int(np.sum(~self.lone[index]))
        lone = index[self.lone[index]]
        self._count_faults(lone[self.bad_state[lone]], STATES, split=False)
        self.reader.leave_out(ALONE, rows, lone[~self.bad_state[lone]])
        # The splits beside a bad state are told by its row.
        split = index[(self.last & ~self.marked & ~self.bad_state & ~_next(self.bad_state))[index]]
        self._count_faults(
            split[self.bad_move[split]], ("action", "reward", *(f"next_{s}" for s in STATES)), split=True
        )
        split = split[~self.bad_move[split]]
        for reason, links in self.splits.items():
            found, split = split[links[split]], split[~links[split]]
            account.add(reason, len(found), partial(self._place, found + 1), split=True)

    def _count_faults(self, index: np.ndarray, roles: tuple[str, ...], split: bool) -> None:
        for role in (role for role in roles if len(index) and role in self.rows and not role.endswith("pixels")):
            for reason, is_bad in ((WILD, np.isinf), (EMPTY, np.isnan)):
                at = index + (role == "reward" and self.on_arrival)
                bad = is_bad(self.rows[role][at])
                found = bad.any(1)
                self.reader.account.add(reason, found.sum(), partial(self._place, at[found], role, bad[found]), split)
                index = index[~found]

    def _place(self, index: np.ndarray, role: str = "", bad: np.ndarray | None = None) -> str:
        entry = "" if bad is None else f", {self.reader.entry_names(role)[bad[0].argmax()]}"
        return self.reader.place(self.rows, index[0]) + entry


def _next(values: np.ndarray) -> np.ndarray:
    return np.append(values[1:], np.zeros_like(values[:1]))
