"""Finding a sweep's trial a slot in the shared learner of the GPU that Ray has given it a share of."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup, placement_group_table
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tdjepa_ray.runtime.cluster.actors import ACTOR_DEATHS, ray_name, start_actor
from tdjepa_ray.runtime.cluster.connection import get
from tdjepa_ray.runtime.cluster.placement import Options, await_resources
from tdjepa_ray.runtime.learners.group import LearnerGroup
from tdjepa_ray.runtime.learners.shared_learner import SharedLearner, thread_of


@dataclass
class _Host:
    node: str
    gpu: str
    actor: Any
    occupied: dict[int, PlacementGroup] = field(default_factory=dict)

    def is_alive(self) -> bool:
        try:
            ray.get(self.actor.ping.remote())
        except ACTOR_DEATHS:
            return False
        return True


@ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=1)
class LearnerAllocator:
    """It owns the shared learners, so they outlive the trial that asked first. A trial is known by its group."""

    def __init__(self, slots: int, owner: str) -> None:
        self._slots, self._owner = slots, owner
        self._hosts: list[_Host] = []

    def slot(self, group: PlacementGroup, node: str, gpu: str) -> tuple[Any, int]:
        self.leave(group)
        nearby = (each for each in self._hosts if (each.node, each.gpu) == (node, gpu))
        host = next((each for each in nearby if len(each.occupied) < self._slots and each.is_alive()), None)
        if host is None:
            where = NodeAffinitySchedulingStrategy(node, soft=False)
            actor = start_actor(
                SharedLearner, "shared learner", self._owner, self._slots, gpu, scheduling_strategy=where
            )
            self._hosts.append(host := _Host(node, gpu, actor))
        slot = min(set(range(self._slots)) - set(host.occupied))
        host.occupied[slot] = group
        return host.actor, slot

    def leave(self, group: PlacementGroup) -> None:
        """Also frees the slots of trials that died. An empty learner ends, so that its node can be given back."""
        for host in self._hosts:
            host.occupied = {
                slot: each
                for slot, each in host.occupied.items()
                if each.id != group.id and placement_group_table(each).get("state", "REMOVED") != "REMOVED"
            }
            if not host.occupied:
                ray.kill(host.actor)
        self._hosts = [host for host in self._hosts if host.occupied]


class SharedLearnerClient(LearnerGroup):
    def __init__(self, places: Sequence[Options], owner: str, allocator: Any) -> None:
        super().__init__(places, owner, shares_node=True)
        self._allocator, self._group = allocator, places[0]["scheduling_strategy"].placement_group
        self._joined = True

    def launch(self) -> None:
        if not self._actors:
            await_resources(place := self.places[0])
            # A lambda travels by value, so its worker imports no torch.
            look = ray.remote(lambda: (ray.get_runtime_context().get_node_id(), os.getenv("CUDA_VISIBLE_DEVICES", "")))
            node, gpu = get(look.options(**place).remote())
            actor, self._slot = get(self._allocator.slot.remote(self._group, node, gpu if place["num_gpus"] else ""))
            self._actors = [actor]

    def stop(self) -> None:
        if self._actors:
            self._actors = []
            get(self._allocator.leave.remote(self._group))

    def _send(self, rank: int, method: Callable[..., Any], *arguments: Any) -> ray.ObjectRef:
        name = ray_name(f"SharedLearner.run {method.__name__} {self._run}")
        run = self._actors[rank].run.options(name=name, concurrency_group=thread_of(self._slot))
        return run.remote(self._slot, method, *arguments)
