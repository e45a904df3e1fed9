"""The cluster that we start: on loopback, behind a token, and silent towards the outside and the user's home."""

import logging
import os
import secrets
import site
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import ray

from tdjepa_ray.errors import TdjepaError
from tdjepa_ray.runtime.cluster.ray_internals import container_cpus, init_on_loopback, reload_authentication

logger = logging.getLogger(__name__)

_SYSTEM_CONFIG = {
    # Workers started ahead of time lack the runtime environment, and would never be used.
    "prestart_worker_first_driver": False,
    "enable_worker_prestart": False,
    # At Ray's default priority, any other busy process on the machine brings training almost to a halt.
    "worker_niceness": 0,
}


@contextmanager
def private_cluster(dashboard: bool) -> Iterator[None]:
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tdjepa-")))  # readable by its owner only
        # Even with usage statistics off, the dashboard process asks the cloud metadata addresses which cloud it is
        # on, unless this file in its HOME tells it.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        token = home / "token"
        token.write_text(secrets.token_hex(32))
        stack.callback(reload_authentication)
        authentication = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(token), "RAY_AUTH_TOKEN": None}
        # Ray Data would start an actor just to gather usage statistics.
        stack.enter_context(environment(authentication | {"RAY_USAGE_STATS_ENABLED": "0"}))
        reload_authentication()

        others = set(psutil.Process().children())
        ours: list[psutil.Process] = []
        stack.callback(lambda: _stop(ours))
        try:
            url = _start(home, dashboard)
        except Exception as error:  # which is all that Ray raises when an overloaded machine makes it time out
            hint = " RAY_TMPDIR chooses its folder." * isinstance(error, OSError)
            raise TdjepaError(f"Ray could not start: {str(error).rstrip('.')}.{hint}") from error
        finally:
            ours += set(psutil.Process().children()) - others
        if url:
            logger.info("Ray dashboard: http://%s (log in with the token in %s)", url, token)
        yield


def _start(home: Path, dashboard: bool) -> str | None:
    # Workers must find the modules of the user's environments and rewards wherever this process does.
    for_workers = {"HOME": str(Path.home()), "PYTHONPATH": os.pathsep.join(sys.path)}
    for_ray = {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),  # `pip install --user` packages would vanish with HOME
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # every port on loopback
    }
    with environment(for_ray):
        context = init_on_loopback(
            # Ray keeps an idle worker only for a free CPU, so a window would start a process for every segment.
            _SYSTEM_CONFIG | {"num_workers_soft_limit": max(1, usable_cpus() - 1)},
            num_cpus=usable_cpus(),
            include_dashboard=dashboard,
            configure_logging=False,
            log_to_driver=False,
            runtime_env={"env_vars": for_workers},
        )
    return context.dashboard_url


def usable_cpus() -> int:
    """Ray heeds a container's limit, but not `taskset` or a batch scheduler's binding."""
    limit = container_cpus()
    return min(limit, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else limit


def _stop(roots: list[psutil.Process]) -> None:
    """`ray.shutdown` leaves agents and workers to notice on their own, which takes up to a minute."""
    processes = list(roots)
    for root in roots:
        with suppress(psutil.NoSuchProcess):
            processes += root.children(recursive=True)
    try:
        ray.shutdown()
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        # Orphans stay zombies until init reaps them, which `psutil.wait_procs` would wait for.
        deadline = time.monotonic() + 1
        while any(map(_is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(0.01)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def environment(values: Mapping[str, str | None]) -> Iterator[None]:
    def apply(changes: Mapping[str, str | None]) -> None:
        for name, value in changes.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in values}
    apply(values)
    try:
        yield
    finally:
        apply(before)
