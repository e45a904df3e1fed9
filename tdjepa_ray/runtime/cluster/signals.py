"""Ctrl-C and SIGTERM. Only the main thread can handle them; elsewhere these contexts do nothing."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any


@contextmanager
def _handling(signals: tuple[int, ...], handler: Callable[[int, Any], None]) -> Iterator[None]:
    main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in signals if main}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)


def exit_on_sigterm() -> AbstractContextManager[None]:
    """Unwind, so that the cluster is shut down, and leave with the shell's usual status."""
    return _handling((signal.SIGTERM,), lambda number, frame: sys.exit(128 + number))


@contextmanager
def deferred_stop() -> Iterator[list[int]]:
    """Note a first signal in the yielded list and deliver it on leaving. A second one stops at once."""
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    try:
        with _handling((signal.SIGINT, signal.SIGTERM), note):
            yield received
    finally:
        if received:
            signal.raise_signal(received[0])
            raise KeyboardInterrupt  # in case the earlier handler ignored it
