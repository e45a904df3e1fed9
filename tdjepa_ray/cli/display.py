"""Progress and notes, on standard error: a live bar in a terminal, and plain lines in a log."""

import logging
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tdjepa_ray import progress
from tdjepa_ray.cli.columns import plain

_SECONDS_BETWEEN_LINES = 15
_SECONDS_BETWEEN_TABLES = 60


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)  # looked up now, since a live bar redirects it


@contextmanager
def showing_progress() -> Iterator[None]:
    logger, handler = logging.getLogger("tdjepa_ray"), _Notes()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    token = progress.display.set(_bar if sys.stderr.isatty() else _lines)
    table_token = progress.tables.set(_live_table if sys.stderr.isatty() else _logged_table)
    try:
        yield
    finally:
        progress.tables.reset(table_token)
        progress.display.reset(token)
        logger.removeHandler(handler)


class _Pace:
    def __init__(self, unit: str, total: int, first: int) -> None:
        self.unit, self.total, self.first, self.began = unit, total, first, time.monotonic()

    def describe(self, done: int, remark: str) -> str:
        elapsed = time.monotonic() - self.began
        parts = [f"{done:,}/{self.total:,} {self.unit}"]
        if done > self.first:
            rate = (done - self.first) / elapsed
            seconds, word = (elapsed, "taken") if done >= self.total else ((self.total - done) / rate, "left")
            parts += [f"{rate:,.{0 if rate >= 100 else 1}f}/s", f"{progress.duration(seconds)} {word}"]
        return "  ".join([*parts, remark]).rstrip()


@contextmanager
def _bar(label: str, unit: str, total: int, done: int) -> Iterator[progress.Report]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    pace = _Pace(unit, total, done)
    columns = TextColumn(f"{label:<10}"), BarColumn(bar_width=None), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False) as bar:
        task = bar.add_task(pace.describe(done, ""), total=total, completed=done)
        yield lambda done, remark: bar.update(task, completed=done, description=pace.describe(done, remark))


@contextmanager
def _lines(label: str, unit: str, total: int, done: int) -> Iterator[progress.Report]:
    pace, printed = _Pace(unit, total, done), time.monotonic()

    def report(done: int, remark: str) -> None:
        nonlocal printed
        if done >= total or time.monotonic() - printed >= _SECONDS_BETWEEN_LINES:
            print(f"{label}: {pace.describe(done, remark)}", file=sys.stderr, flush=True)
            printed = time.monotonic()

    yield report


@contextmanager
def _live_table(header: Sequence[str]) -> Iterator[progress.Table]:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    with Live(console=Console(stderr=True), auto_refresh=False, redirect_stdout=False, transient=True) as live:
        yield lambda summary, rows: live.update(Text(f"{summary}\n{plain(header, rows)}", no_wrap=True), refresh=True)


@contextmanager
def _logged_table(header: Sequence[str]) -> Iterator[progress.Table]:
    printed = time.monotonic()

    def show(summary: str, rows: Sequence[Sequence[str]]) -> None:
        nonlocal printed
        if rows and time.monotonic() - printed >= _SECONDS_BETWEEN_TABLES:
            print(summary, plain(header, rows), sep="\n", file=sys.stderr, flush=True)
            printed = time.monotonic()

    yield show
