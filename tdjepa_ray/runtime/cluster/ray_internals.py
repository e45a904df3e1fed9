"""Every use of Ray's private parts, each with its reason. They are why Ray is pinned to one minor version."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any
from unittest import mock

import ray
from ray._common.utils import get_system_memory
from ray._private import ray_constants, state, utils, worker
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

if TYPE_CHECKING:  # Ray Data is slow to import
    from ray.data import Dataset


def container_cpus() -> int:
    """Before a cluster runs, no public call heeds a container's limit."""
    return max(1, int(utils.get_num_cpus()))


def container_memory() -> tuple[int, int]:
    """Free bytes and all bytes. psutil does not heed a container's limit."""
    return int(utils.estimate_available_memory()), get_system_memory()


def autoscaler_node_groups() -> list[Any]:
    """Each has `resources` and a `max_count`. Public calls show only the nodes that run."""
    config = state.state.get_cluster_config()
    return list(config.node_group_configs) if config else []


def init_on_loopback(system_config: dict[str, Any], **options: Any) -> Any:
    """`ray.init` has no option for loopback, and only a private one for the raylet's settings."""
    with mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):  # read from the environment at import
        return ray.init(address="local", _system_config=system_config, **options)


def reload_authentication() -> None:
    """Ray reads the mode and the token once in a process, and each private cluster has a token of its own."""
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


def without_worker_logs() -> AbstractContextManager[Any]:
    """Despite `log_to_driver=False`, Ray would print some messages on standard output, which may hold JSON."""
    return mock.patch.object(worker, "_worker_logs_enabled", False)


def map_without_restarts(dataset: Dataset, actor: type, **options: Any) -> Dataset:
    """Ray's own restarts have no limit. `map_batches` deprecates `max_restarts`, with nothing in its place."""
    return dataset.map_batches_internal(actor, max_restarts=0, **options)


@contextmanager
def executing(dataset: Dataset) -> Iterator[Iterator[Any]]:
    """Its bundles of blocks. The public iterator stops only when collected as garbage, and holds CPUs until then."""
    # Ray keeps the metrics of every id for good, and a window runs a pipeline for each segment.
    dataset._set_uuid(f"{ray.get_runtime_context().get_job_id()}-{os.getpid()}")
    bundles, _, executor = dataset._execute_to_iterator(capture_executor=False)
    try:
        yield bundles
    finally:
        if executor:
            executor.shutdown(force=True)
