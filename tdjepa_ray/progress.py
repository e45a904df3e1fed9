"""How long work tells a display where it is. Notes go to the `tdjepa_ray` logger instead."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from datetime import timedelta

Report = Callable[[int, str], None]  # units done so far, and a remark
Display = Callable[[str, str, int, int], AbstractContextManager[Report]]  # label, unit, total, done at the start
Table = Callable[[str, Sequence[Sequence[str]]], None]  # a summary, and the rows


@contextmanager
def _silent(label: str, unit: str, total: int, done: int) -> Iterator[Report]:
    yield lambda done, remark: None


@contextmanager
def _no_table(header: Sequence[str]) -> Iterator[Table]:
    yield lambda summary, rows: None


tables: ContextVar[Callable[[Sequence[str]], AbstractContextManager[Table]]] = ContextVar("tables", default=_no_table)
display: ContextVar[Display] = ContextVar("display", default=_silent)


def track(label: str, unit: str, total: int, done: int = 0) -> AbstractContextManager[Report]:
    return display.get()(label, unit, total, done)


def table(header: Sequence[str]) -> AbstractContextManager[Table]:
    return tables.get()(header)


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
