"""The cluster's nodes: those that run, those that its autoscaler may start, and those that see a local path."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tdjepa_ray.runtime.cluster.ray_internals import autoscaler_node_groups
from tdjepa_ray.storage import Location

_UNLIMITED = 1000  # nodes of a kind


@dataclass(frozen=True)
class NodeKind:
    cpus: float
    gpus: float
    count: int


Nodes = Sequence[NodeKind]


def possible_nodes() -> list[NodeKind]:
    """The cluster at its largest."""
    running = Counter((node["Resources"].get("CPU", 0), node["Resources"].get("GPU", 0)) for node in _alive())
    allowed: Counter[tuple[float, float]] = Counter()
    for kind in autoscaler_node_groups():
        count = _UNLIMITED if kind.max_count < 0 else kind.max_count
        if kind.resources:  # a list of one's own machines declares none
            allowed[kind.resources.get("CPU", 0), kind.resources.get("GPU", 0)] += count
    return [NodeKind(cpus, gpus, count) for (cpus, gpus), count in (running | allowed).items()]


def can_grow() -> bool:
    return sum(kind.count for kind in possible_nodes()) > len(_alive())


def count_fitting(bundles: Sequence[Mapping[str, float]], nodes: Nodes) -> int:
    """How many times the bundles fit, when each goes to the first node that has room, and those without GPUs last."""
    needs = sorted(((each.get("GPU", 0), each["CPU"]) for each in bundles if any(each.values())), reverse=True)
    free = [[kind.gpus, kind.cpus] for kind in sorted(nodes, key=lambda kind: kind.gpus) for _ in range(kind.count)]
    first, times = dict.fromkeys(needs, 0), 0
    while True:
        for need in needs:
            while first[need] < len(free) and any(a > b + 1e-6 for a, b in zip(need, free[first[need]], strict=True)):
                first[need] += 1
            if first[need] == len(free):
                return times
            free[first[need]] = [b - a for a, b in zip(need, free[first[need]], strict=True)]
        times += 1


def this_node() -> dict[str, float]:
    """A resource that only this process's node has."""
    return {f"node:{ray.util.get_node_ip_address()}": 0.001}


def seeing(place: Location | None) -> dict[str, str] | None:
    """A label selector for the nodes where a local path is the same as here. None where any node will do."""
    if place is None or not place.is_local:
        return None
    own = ray.get_runtime_context().get_node_id()
    others = [node["NodeID"] for node in _alive() if node["NodeID"] != own]
    look = ray.remote(num_cpus=0)(_stamp)
    calls = [look.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)) for node in others]
    pending = {call.remote(place.path): node for call, node in zip(calls, others, strict=True)}
    nodes = [own]
    for answer in ray.wait(list(pending), num_returns=len(pending), timeout=60)[0] if pending else ():
        try:
            nodes += [pending[answer]] * (ray.get(answer) == _stamp(place.path))
        except ray.exceptions.RayError:  # the node has just gone
            continue
    return {"ray.io/node-id": f"in({','.join(nodes)})"}


def _stamp(path: str) -> tuple[int, int] | None:
    """A folder of the same name on another disk has been changed at another moment."""
    file = Path(path)
    return (file.stat().st_size, file.stat().st_mtime_ns) if file.exists() else None


def _alive() -> list[dict]:
    return [node for node in ray.nodes() if node["Alive"]]
