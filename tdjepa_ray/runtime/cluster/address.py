"""Which cluster a command uses. This imports no Ray, so that a command that needs none starts quickly."""

import os
import sys


def is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def named_address(address: str | None) -> str | None:
    return address or os.environ.get("RAY_ADDRESS") or None


def has_cluster(address: str | None) -> bool:
    """Whether the user has chosen one. Otherwise `connect` starts a private one."""
    return is_connected() or named_address(address) is not None
