"""The errors that reach users as one message, without a traceback."""

import difflib
from collections.abc import Iterable
from numbers import Integral


class TdjepaError(Exception):
    """Work that had to stop, for a reason that the message explains."""

    exit_status = 1


class UserError(TdjepaError, ValueError):
    """A mistake in the input. The message names the value and the fix."""

    exit_status = 2


class Refused(UserError):
    """A policy that would do harm, and so was not exported."""

    result: dict[str, object]  # from `prompt`: what it would have returned, with the forecast


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`, with the nearest one as a suggestion."""
    choices = list(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UserError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def check_count(option: str, value: object, least: int, most: int | None = None) -> int:
    """`value` as a whole number within the limits."""
    if not isinstance(value, Integral) or int(value) < least or (most is not None and int(value) > most):
        limits = f"{least} or more" if most is None else f"from {least} to {most:,}"
        raise UserError(f"{option} {value} is not valid: it must be a whole number, {limits}.")
    return int(value)
