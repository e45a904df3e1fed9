"""What became of each row of a log: kept, or left out and why."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from tdjepa_ray.datasets.manifest import RowCounts

logger = logging.getLogger(__name__)

# Why a row is left out, or why an episode is split after a row.
EMPTY = "empty or unreadable"
WILD = "sentinel or wild value"
REPEATED = "repeated row"
ALONE = "no neighbour in its episode"
GAP = "gap in the steps or times"
BACK = "clock going back"
CLASH = "same step or time as another row"
JUMP = "next state does not follow"
RESET = "unmarked reset"
BY_CLOCK = (GAP, BACK, CLASH)

_ADVICE = {
    WILD: " If such values are real, give their range with --valid NAME=LOW:HIGH.",
    GAP: " If the rows are evenly spaced all the same, say --column step= --column time=.",
    RESET: " If the state really jumps there, say --as-logged.",
}


@dataclass
class Account:
    read: int = 0
    kept: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    splits: Counter[str] = field(default_factory=Counter)
    firsts: dict[tuple[bool, str], str] = field(default_factory=dict)  # where each first happened

    def add(self, reason: str, count: int, first: Callable[[], str], split: bool = False) -> None:
        if count:
            (self.splits if split else self.left_out)[reason] += int(count)
            if (split, reason) not in self.firsts:
                self.firsts[split, reason] = first()

    def counts(self) -> RowCounts:
        return RowCounts(read=self.read, kept=self.kept, left_out=self.left_out, splits=self.splits)

    def lines(self) -> list[str]:
        lines = []
        for (split, reason), place in self.firsts.items():
            what, count = ("Splits in episodes", self.splits) if split else ("Rows left out", self.left_out)
            lines.append(f"{what} ({reason}): {count[reason]:,}, first in {place}.{_ADVICE.get(reason, '')}")
        return lines

    def report(self) -> None:
        for line in self.lines():
            logger.warning("%s", line)
