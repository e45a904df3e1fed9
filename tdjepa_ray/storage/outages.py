"""Waiting for storage that is away or full, so that a long run outlasts it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps

import tenacity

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
        if not _patient.get():
            return operation(*args, **kwargs)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Outage),
            stop=tenacity.stop_after_delay(PATIENCE_SECONDS),
            wait=tenacity.wait_fixed(_PAUSE_SECONDS),
            before_sleep=_warn_once,
            reraise=True,
        )
        with waiting_out_outages(False):  # a step of the operation fails the whole, which cleans up
            result = retrying(operation, *args, **kwargs)
        if retrying.statistics["attempt_number"] > 1:
            logger.warning("The storage works again.")
        return result

    return repeated


def _warn_once(state: tenacity.RetryCallState) -> None:
    if state.attempt_number == 1 and state.outcome:
        logger.warning("%s Trying again for up to %g minutes.", state.outcome.exception(), PATIENCE_SECONDS / 60)
