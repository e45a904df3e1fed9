"""Connecting to Ray, and getting results from it."""

import logging
import os
import re
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import ray
from ray.exceptions import NodeDiedError, ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError

from tdjepa_ray.errors import TdjepaError, UserError
from tdjepa_ray.runtime.cluster.private_cluster import private_cluster
from tdjepa_ray.runtime.cluster.signals import exit_on_sigterm

logger = logging.getLogger(__name__)
ACTOR_DEATHS = (RayActorError, OutOfMemoryError, NodeDiedError, ObjectLostError)
MOST_RESTARTS = 3  # in a row, without progress in between


@contextmanager
def connect(address: str | None = None, dashboard: bool = False) -> Iterator[None]:
    """Use this process's Ray if it has one, or the cluster at `address` or RAY_ADDRESS, or else a private one."""
    if ray.is_initialized():
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    with ExitStack() as stack:
        stack.enter_context(_quiet())
        stack.enter_context(exit_on_sigterm())  # outside, to put back the handler that `ray.init` replaces
        stack.enter_context(private_cluster(dashboard) if address == "local" else _joined(address, dashboard))
        stack.enter_context(exit_on_sigterm())
        yield


def actor_name(role: str, owner: str) -> str:
    """For the dashboard. Names must be unique, and a dead actor may still hold its own."""
    return ray_name(f"{role} of {owner} #{secrets.token_hex(3)}")


def ray_name(text: str) -> str:
    """Ray takes only ASCII in the names of tasks, actors and datasets, and in the labels of metrics."""
    return text.encode("ascii", "backslashreplace").decode()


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


def retry(work: Callable[[], None], who: str, done: Callable[[], int], unit: str) -> None:
    """Call `work` again whenever one of its actors dies, unless that keeps happening with no more `done`."""
    deaths, died_at = 0, -1
    while True:
        try:
            return work()
        except ACTOR_DEATHS as error:
            deaths, died_at = deaths + 1 if done() == died_at else 1, done()
            if deaths > MOST_RESTARTS:
                raise TdjepaError(f"{who} died {deaths} times in a row. Ray says: {error}") from None
            logger.warning("%s died. Starting another, from the %d %s that are saved.", who, died_at, unit)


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
    """Ray's messages stay in its own log files. It would print some on standard output, which may hold JSON."""
    ray_logger = logging.getLogger("ray")
    with (
        mock.patch.object(ray._private.worker, "_worker_logs_enabled", False),
        mock.patch.object(ray_logger, "handlers", []),
        mock.patch.object(ray_logger, "level", logging.CRITICAL),
    ):
        yield
