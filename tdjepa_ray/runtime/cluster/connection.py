"""Connecting to Ray, and getting results from it."""

import logging
import re
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayTaskError

from tdjepa_ray.errors import TdjepaError, UserError
from tdjepa_ray.runtime.cluster.address import is_connected, named_address
from tdjepa_ray.runtime.cluster.private_cluster import private_cluster
from tdjepa_ray.runtime.cluster.ray_internals import without_worker_logs
from tdjepa_ray.runtime.cluster.signals import exit_on_sigterm

logger = logging.getLogger(__name__)


@contextmanager
def connect(address: str | None = None, dashboard: bool = False) -> Iterator[None]:
    """Use this process's Ray if it has one, or the cluster at `address` or RAY_ADDRESS, or else a private one."""
    if is_connected():
        yield
        return
    address = named_address(address) or "local"
    with ExitStack() as stack:
        stack.enter_context(_quiet())
        stack.enter_context(exit_on_sigterm())  # outside, to put back the handler that `ray.init` replaces
        stack.enter_context(private_cluster(dashboard) if address == "local" else _joined(address, dashboard))
        stack.enter_context(exit_on_sigterm())
        yield


def get(reference: ray.ObjectRef) -> Any:
    with own_errors():
        return ray.get(reference)


@contextmanager
def own_errors() -> Iterator[None]:
    """Our errors arrive from tasks and actors as they were raised, without Ray's wrapping."""
    try:
        yield
    except RayTaskError as error:
        if isinstance(error.cause, TdjepaError):
            raise error.cause from None
        if missing := re.search(r"No module named '([\w.]+)'", str(error)):
            raise UserError(
                f"Ray's workers cannot import {missing[1]}. Install it on every node, or ship it with the job."
            ) from None
        raise


def try_cluster(address: str | None) -> dict[str, float]:
    """Run one task, and return the cluster's resources."""
    with connect(address):
        ray.get(ray.remote(num_cpus=0)(lambda: None).remote(), timeout=60)
        return ray.cluster_resources()


@contextmanager
def _joined(address: str, dashboard: bool) -> Iterator[None]:
    fix = "Give the head's HOST:PORT or `auto`, or leave out --address and RAY_ADDRESS to start a cluster."
    if "://" in address:
        raise UserError(f"The Ray address {address} is a URL, and Ray Data needs a direct connection. {fix}")
    try:
        if address != "auto":  # Ray itself would keep trying for minutes
            head = urlsplit(f"//{address}")
            socket.create_connection((head.hostname, head.port or 0), timeout=5).close()
        context = ray.init(address=address, configure_logging=False, log_to_driver=False)
    except ray.exceptions.AuthenticationError as error:
        raise UserError(f"The Ray cluster at {address} refused this process. {error}") from None
    except (OSError, ValueError) as error:
        raise UserError(f"No Ray cluster answers at {address} ({error}). {fix}") from None
    if dashboard and context.dashboard_url:
        logger.info("Ray dashboard: http://%s (on the head node)", context.dashboard_url)
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _quiet() -> Iterator[None]:
    """Ray's messages stay in its own log files."""
    ray_logger = logging.getLogger("ray")
    with (
        without_worker_logs(),
        mock.patch.object(ray_logger, "handlers", []),
        mock.patch.object(ray_logger, "level", logging.CRITICAL),
    ):
        yield
