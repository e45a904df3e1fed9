"""One writer to a folder, where there are no locks.

A writer puts a file of its own into the folder and then looks for those of others. Of two that start together, at least
one sees the other. The file holds the time of its last renewal, so that a killed writer's runs out.
"""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol, Self

from tdjepa_ray.errors import TdjepaError, UserError

SUFFIX = ".lease"
SECONDS = 60.0  # from a lease's last renewal until another writer may take over
_RENEWED, _TRUSTED, _POLLED = 1 / 12, 2 / 3, 1 / 60  # shares of that time. The last third allows for unequal clocks.

logger = logging.getLogger(__name__)


class Place(Protocol):
    """What a lease needs of a `Location`, which imports this module."""

    @property
    def name(self) -> str: ...
    @property
    def parent(self) -> Self: ...
    def __truediv__(self, name: str) -> Self: ...
    def holds(self, file: Self) -> bool: ...
    def children(self) -> list[Self]: ...
    def exists(self) -> bool: ...
    def read(self) -> bytes: ...
    def write(self, content: bytes) -> None: ...
    def remove(self) -> None: ...


class _Lease:
    def __init__(self, folder: Place) -> None:
        self.file = folder / f".{uuid.uuid4().hex}{SUFFIX}"
        self.renewed, self.lost = time.time(), False
        self._lock = threading.Lock()

    @property
    def lapsed(self) -> bool:
        return time.time() - self.renewed > _TRUSTED * SECONDS

    def renew(self) -> None:
        """One that has lapsed is still ours if no other writer has come. Whoever takes over removes it."""
        with self._lock:
            self.lost = self.lost or (self.lapsed and not self.file.exists())
            if not self.lost:
                now = time.time()
                self.file.write(repr(now).encode())
                self.lost = self.lapsed and bool(_others(self.file))
                self.renewed = now


_held: dict[str, _Lease] = {}  # by folder, in this process


def busy(folder: Place) -> UserError:
    return UserError(f"Another process is writing {folder}. Wait for it, or name another folder.")


def check(file: Place) -> None:
    """Refuse to change a file whose folder another writer may have taken over."""
    for lease in list(_held.values()) if not file.name.endswith(SUFFIX) else ():
        folder = lease.file.parent
        if folder.holds(file):
            if lease.lapsed:
                lease.renew()
            if lease.lost:
                raise TdjepaError(f"The lease on {folder} could not be renewed in time, and another writer took over.")


@contextmanager
def held(folder: Place) -> Iterator[None]:
    lease, stop = _Lease(folder), threading.Event()

    def keep() -> None:
        while not stop.wait(_RENEWED * SECONDS):
            with suppress(TdjepaError):  # the next try may be in time, and `check` tells if none was
                lease.renew()

    if str(folder) in _held:
        raise busy(folder)
    keeper = threading.Thread(target=keep, daemon=True)
    lease.renew()
    _held[str(folder)] = lease
    keeper.start()
    try:
        _outlast_others(lease.file)
        yield
    finally:
        stop.set()
        keeper.join()
        del _held[str(folder)]
        with suppress(TdjepaError):  # then it runs out
            lease.file.remove()


def _outlast_others(own: Place) -> None:
    """A lease that is renewed has a live writer. One that is not is waited for."""
    first, began = _others(own), time.time()
    # A lease that is dated in the future counts from now.
    expiry = {name: min(renewed, began) + SECONDS for name, renewed in first.items()}
    if (wait := max(expiry.values(), default=0) - began) > 0:
        logger.warning(f"{own.parent} has another writer. If that was killed, its lease runs out in {wait:.0f} s.")
    others = first
    while any(time.time() < expiry[name] for name in others):
        time.sleep(_POLLED * SECONDS)
        others = _others(own)
        if others.items() - first.items():
            raise busy(own.parent)
    for name in others:
        (own.parent / name).remove()


def _others(own: Place) -> dict[str, float]:
    found = {}
    for file in own.parent.children():
        if file.name.endswith(SUFFIX) and file.name != own.name:
            try:
                found[file.name] = float(file.read() or 0)
            except TdjepaError:
                if file.exists():  # or else it was given up just now
                    raise
    return found
