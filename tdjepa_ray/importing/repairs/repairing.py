"""What takes many rows to see: the pace of the clock, bad readings, and resets that nothing marks."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from tdjepa_ray.datasets.rows import Rows, joined, taken
from tdjepa_ray.errors import UserError, unknown
from tdjepa_ray.importing.parsing.clocks import Pace, intervals_of
from tdjepa_ray.importing.parsing.reading import LogReader, row_bytes
from tdjepa_ray.importing.repairs.ordering import groups_of
from tdjepa_ray.importing.repairs.outliers import valid_ranges
from tdjepa_ray.importing.repairs.resets import unmarked_resets
from tdjepa_ray.importing.roles import FLAGS

Valid = Mapping[str, tuple[float | None, float | None]]

WINDOW_ROWS, _WINDOW_BYTES = 2**16, 2**24
_OVERLAP = 3  # rows of the window before, so that a reset between two windows is seen
_VECTORS = ("observation", "action")


@dataclass(frozen=True)
class _Verdict:
    ranges: np.ndarray | None  # outside which a value is bad. None if none is.
    resets: np.ndarray


@dataclass
class Repairs:
    """Judged in the first pass through a log, and repeated in the second."""

    valid: Valid
    as_logged: bool
    paces: dict[str, Pace | None] = field(default_factory=dict)
    _verdicts: list[_Verdict] = field(default_factory=list)
    _known: np.ndarray | None = None  # the range of each entry's real values so far
    _first_time: float | None = None
    _fell: bool = False
    _restarts: bool = False

    def applied(self, chunks: Iterable[Rows], reader: LogReader) -> Iterator[Rows]:
        """Bad readings become infinite. The columns `reset` and `closing` are added."""
        before: Rows | None = None
        for number, rows in enumerate(_windows(chunks)):
            if number == len(self._verdicts):
                self._verdicts.append(self._judge(rows, before, reader))
            verdict, reset = self._verdicts[number], np.zeros(len(rows["row"]), bool)
            rows = _spoiled(rows, verdict.ranges)
            before = taken(rows, slice(-_OVERLAP, None))
            reset[verdict.resets] = True
            yield rows | {"reset": reset, "closing": _closing(rows, reader)}

    def _judge(self, rows: Rows, before: Rows | None, reader: LogReader) -> _Verdict:
        layout, within = reader.layout, np.diff(groups_of(rows, reader)) == 0
        for role, clock in layout.clocks.items():
            if not self.paces.get(role):
                self.paces[role] = Pace.of(intervals_of(rows[role], clock)[within])
        ranges = self._ranges(rows, reader)
        if layout.clock and layout.clocks[layout.clock].kind == "number":
            self._follow(rows[layout.clock])
        if (
            self.as_logged
            or self._restarts
            or layout.marks_episodes
            or reader.log.episodic
            or "observation" not in rows
        ):
            return _Verdict(ranges, np.zeros(0, int))
        rows = _spoiled(rows, ranges)
        rows = rows if before is None else joined([before, rows])
        linked = self._linked(rows, reader)
        with np.errstate(invalid="ignore", over="ignore"):
            found = unmarked_resets(rows["observation"], rows["action"], linked)
        found -= 0 if before is None else len(before["row"])
        return _Verdict(ranges, found[found >= 0])

    def _follow(self, times: np.ndarray) -> None:
        """A counter restarts if it falls and then counts the same numbers again. A ring buffer's only falls."""
        self._first_time = times[0] if self._first_time is None else self._first_time
        fallen = np.logical_or.accumulate(np.append(self._fell, np.diff(times) < 0))
        self._fell = bool(fallen[-1])
        self._restarts |= bool((times[fallen] > self._first_time).any())

    def _linked(self, rows: Rows, reader: LogReader) -> np.ndarray:
        """Whether each row follows the one before, as far as the log's marks tell."""
        linked = np.diff(groups_of(rows, reader)) == 0
        linked &= ~np.any([~linked, *(rows[flag][:-1] for flag in FLAGS if flag in rows)], axis=0)
        if pace := self.paces.get(reader.layout.clock):
            role = reader.layout.clock
            linked &= pace.fits(intervals_of(rows[role], reader.layout.clocks[role], pace))
        else:
            linked &= np.diff(rows["part"]) == 0
        return np.append(False, linked)

    def _ranges(self, rows: Rows, reader: LogReader) -> np.ndarray | None:
        roles = [role for role in _VECTORS if role in rows]
        stated = self._stated([name for role in roles for name in reader.entry_names(role)])
        if self.as_logged:
            return stated if self.valid else None
        values = np.array([entry for role in roles for entry in rows[role].T]).T  # reductions are fast in this order
        if self.valid or not np.isfinite(values).all():
            values[np.isinf(values) | (values < stated[0]) | (values > stated[1])] = np.nan
        is_action = np.arange(values.shape[1]) >= values.shape[1] - rows["action"].shape[1]
        known = np.full(stated.shape, np.nan) if self._known is None else self._known
        with np.errstate(invalid="ignore", over="ignore"):
            ranges, trimmed = valid_ranges(values, is_action, self._linked(rows, reader), known)
        real = np.where(np.isfinite(ranges), ranges, np.nan)
        self._known = np.array([np.fmin(known[0], real[0]), np.fmax(known[1], real[1])])
        guessed = np.where(trimmed, ranges, np.nan)
        return np.where(np.isnan(stated), guessed, stated) if self.valid or trimmed.any() else None

    def _stated(self, names: list[str]) -> np.ndarray:
        """The ranges that the user gave, [2, entries], and NaN for the other entries."""
        stated = np.full((2, len(names)), np.nan, np.float32)
        for name, (low, high) in self.valid.items():
            chosen = [name.casefold() in (each.casefold(), each.casefold().rpartition("[")[0]) for each in names]
            if not any(chosen):
                raise unknown("--valid column", name, names)
            limits = -np.inf if low is None else low, np.inf if high is None else high
            if not limits[0] <= limits[1]:
                raise UserError(f"--valid {name}={low}:{high} holds no value. Give the lower limit first.")
            stated[:, chosen] = np.array(limits)[:, None]
        return stated


def _windows(chunks: Iterable[Rows]) -> Iterator[Rows]:
    """Equally many rows however the log was read, so that its form does not change the verdicts. The last has more."""
    held: list[Rows] = []
    count = 0
    for chunk in chunks:
        held.append(chunk)
        count += len(chunk["row"])
        size = min(WINDOW_ROWS, max(_WINDOW_BYTES // row_bytes(chunk), 64))
        while count >= 1.25 * size:
            sizes = np.cumsum([len(each["row"]) for each in held])
            cut = int(np.searchsorted(sizes, size))
            rest = sizes[cut] - size
            last = len(held[cut]["row"]) - rest
            yield joined([*held[:cut], taken(held[cut], slice(last))])
            held, count = [taken(held[cut], slice(last, None)), *held[cut + 1 :]], count - size
    if count:
        yield joined(held)


def _spoiled(rows: Rows, ranges: np.ndarray | None) -> Rows:
    if ranges is None:
        return rows
    width = rows["action"].shape[1]
    limits = dict.fromkeys(["observation", "next_observation"], ranges[:, :-width]) | {"action": ranges[:, -width:]}
    return rows | {
        role: np.where((rows[role] < low) | (rows[role] > high), np.inf, rows[role])
        for role, (low, high) in limits.items()
        if role in rows
    }


def _closing(rows: Rows, reader: LogReader) -> np.ndarray:
    """The rows that hold only the state that an episode ended in, as opposed to those whose action was lost."""
    empty = np.isnan(rows["action"][:, 0])
    if reader.layout.has_next or not empty.any():
        return np.zeros_like(empty)
    empty &= np.isnan(rows["action"]).all(1)
    flagged = np.any([np.zeros_like(empty), *(rows[flag] for flag in FLAGS if flag in rows)], axis=0)
    closed = flagged & (empty | np.append(empty[1:], False))
    return empty if 2 * closed.sum() > flagged.sum() else empty & np.append(np.diff(rows["part"]) != 0, True)
