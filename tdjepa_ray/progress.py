"""How long work tells a display where it is. Notes go to the `tdjepa_ray` logger instead."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Report = Callable[[int, str], None]  # units done so far, and a remark
Display = Callable[[str, str, int, int], AbstractContextManager[Report]]  # label, unit, total, done at the start


@contextmanager
def _silent(label: str, unit: str, total: int, done: int) -> Iterator[Report]:
    yield lambda done, remark: None


display: ContextVar[Display] = ContextVar("display", default=_silent)


def track(label: str, unit: str, total: int, done: int = 0) -> AbstractContextManager[Report]:
    return display.get()(label, unit, total, done)
