"""Steps and times as numbers, and what their spacing says about which rows follow each other."""

import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tdjepa_ray.importing.parsing import cells

_HOUR, _DAY = 3600, 86400
_STAMP = r"\d:\d\d|\d[-/. ]\w+[-/. ,]+\d"
_OF_DAY = r"\d+:\d\d(:[\d.,]+)?( ?[AaPp][Mm])?"


@dataclass(frozen=True)
class Clock:
    """How a column tells the time."""

    kind: Literal["number", "date", "time of day"] = "number"  # dates and times of day are read as seconds
    day_first: bool = False

    def read(self, array: pa.Array) -> np.ndarray:
        """NaN where a cell tells no time."""
        if self.kind == "number":
            return cells.scalars(array, lenient=True).astype(np.float64)
        if pa.types.is_time(array.type):
            array = array.cast(pa.string())
        try:
            times = cells.KINDS["time"](array)
        except cells.BadCell, pa.ArrowInvalid:
            return self._parsed(cells.texts(array))
        return np.where(np.isnat(times), np.nan, times.view(np.int64) / 1e9)

    def _parsed(self, texts: pa.Array) -> np.ndarray:
        import pandas as pd

        column = texts.to_pandas()
        if self.kind == "time of day":
            if pc.match_substring_regex(texts, r"^\d+:\d\d:[\d.]+$").true_count:  # may run past 24 hours
                return pd.to_timedelta(column, errors="coerce").dt.total_seconds().to_numpy()
            column = "1970-01-01 " + column.where(column != "")
        seconds = np.full(len(column), np.nan)
        with warnings.catch_warnings(action="ignore"):
            for form in (None, "mixed"):  # that of the first cell is fast, and the others are read one by one
                left = np.isnan(seconds)
                times = pd.to_datetime(column[left], format=form, dayfirst=self.day_first, errors="coerce", utc=True)
                seconds[left] = (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
        return seconds


def clock_of(pieces: Iterable[pa.Array]) -> Clock:
    """Reads only as many pieces as it takes to tell days from months."""
    readings = [Clock("date"), Clock("date", day_first=True)]
    told, last = False, np.full(2, np.nan)
    for array in pieces:
        if not told:
            if pa.types.is_temporal(array.type):
                return Clock("time of day" if pa.types.is_time(array.type) else "date")
            if not cells.is_text(array):
                break
            texts = [text for text in cells.texts(array[:100]).to_pylist() if text]
            stamps = [text for text in texts if re.search(_STAMP, text) and not re.fullmatch(r"[\d ]*[.,]?\d*", text)]
            if 2 * len(stamps) <= len(texts):
                break
            if re.fullmatch(_OF_DAY, stamps[0]):
                return Clock("time of day")
            if re.match(r"\d{4}", stamps[0]):
                return readings[0]
            told = True
        # The wrong order of day and month turns the step past midnight into a month.
        times = np.array([clock.read(array) for clock in readings])
        spans = np.nansum(np.abs(np.diff(times, prepend=last[:, None])), axis=1)
        faults = list(zip(np.isnan(times).sum(1), spans.round(), strict=True))
        if faults[0] != faults[1]:
            return readings[int(faults[1] < faults[0])]
        last = times[:, -1]
    return readings[0] if told else Clock()


@dataclass(frozen=True)
class Pace:
    """The intervals after which one row follows another."""

    period: float
    shortest: float
    longest: float
    regular: bool = True

    @classmethod
    def around(cls, period: float) -> Pace:
        return cls(period, period / 2, 1.5 * period)

    @classmethod
    def of(cls, intervals: np.ndarray) -> Pace | None:
        """None if time never advances."""
        intervals = intervals[intervals > 0]
        if not len(intervals):
            return None
        median = np.quantile(intervals, 0.5, method="lower")
        periods = intervals / median
        # Lost rows leave whole multiples of the period.
        if np.mean(np.abs(periods - periods.round().clip(1)) < 0.25) < 0.75:
            return cls(_rounded(median), 0, 4 * np.quantile(intervals, 0.9), regular=False)
        return cls.around(_rounded(intervals[np.abs(periods - 1) < 0.25].mean()))

    def fits(self, intervals: np.ndarray) -> np.ndarray:
        return (intervals > self.shortest) & (intervals < self.longest)


def _rounded(period: float) -> float:
    return float(f"{period:.4g}")


def intervals_of(times: np.ndarray, clock: Clock, pace: Pace | None = None) -> np.ndarray:
    """From each row to the next, past midnight and, given the `pace`, past a change to or from summer time."""
    intervals = np.diff(times)
    if clock.kind == "time of day":
        intervals[intervals < -_DAY / 2] += _DAY
    if clock.kind == "date" and pace and pace.period <= _HOUR:
        odd = np.flatnonzero(~pace.fits(intervals))
        month = times[odd].astype("datetime64[s]").astype("datetime64[M]").astype(int) % 12 + 1
        # Clocks change on the hour, in a Sunday's first hours in spring or autumn. 1970 began on a Thursday.
        hour = (times[odd] + pace.longest + 4 * _DAY) % (7 * _DAY) / _HOUR
        odd = odd[np.isin(month, (3, 4, 9, 10, 11)) & (hour < 5 + pace.longest / _HOUR)]
        odd = odd[times[odd] % _HOUR + pace.longest >= _HOUR]
        for shift in (_HOUR, -_HOUR):
            intervals[odd] -= shift * pace.fits(intervals[odd] - shift)
    return intervals
