"""Waiting for storage that is away or full, so that a long run outlasts it."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps

from tdjepa_ray.errors import TdjepaError

PATIENCE_SECONDS = 1800.0
_PAUSE_SECONDS = 2.0

logger = logging.getLogger(__name__)
_patient = ContextVar("patient", default=False)


class Outage(TdjepaError):
    """A store that does not answer, or a disk that is full: it may mend."""


@contextmanager
def waiting_out_outages(patient: bool = True) -> Iterator[None]:
    token = _patient.set(patient)
    try:
        yield
    finally:
        _patient.reset(token)


def repeatable[**P, T](operation: Callable[P, T]) -> Callable[P, T]:
    """Within `waiting_out_outages`, try the operation until it works."""

    @wraps(operation)
    def repeated(*args: P.args, **kwargs: P.kwargs) -> T:
        deadline = None
        while _patient.get():
            try:
                with waiting_out_outages(False):  # a step of the operation fails the whole, which cleans up
                    result = operation(*args, **kwargs)
            except Outage as outage:
                if deadline is None:
                    deadline = time.monotonic() + PATIENCE_SECONDS
                    logger.warning("%s Trying again for up to %g minutes.", outage, PATIENCE_SECONDS / 60)
                if time.monotonic() > deadline:
                    raise
                time.sleep(_PAUSE_SECONDS)
            else:
                if deadline:
                    logger.warning("The storage works again.")
                return result
        return operation(*args, **kwargs)

    return repeated
