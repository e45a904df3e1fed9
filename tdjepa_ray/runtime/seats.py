"""Finding a sweep's trial a seat in the shared learner of the GPU that Ray has given it a share of."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup, placement_group_table
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tdjepa_ray.runtime.cluster import ACTOR_DEATHS, actor_name, get, ray_name
from tdjepa_ray.runtime.learners import Learners
from tdjepa_ray.runtime.placement import Options, await_room
from tdjepa_ray.runtime.shared_learner import SharedLearner, thread_of


@dataclass
class _Host:
    node: str
    gpu: str
    actor: Any
    seated: dict[int, PlacementGroup] = field(default_factory=dict)

    def is_alive(self) -> bool:
        try:
            return ray.get(self.actor.__ray_ready__.remote())
        except ACTOR_DEATHS:
            return False


@ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=1)
class Usher:
    """It owns the shared learners, so they outlive the trial that asked first. A trial is known by its group."""

    def __init__(self, seats: int, owner: str) -> None:
        self._seats, self._owner = seats, owner
        self._hosts: list[_Host] = []

    def seat(self, group: PlacementGroup, node: str, gpu: str) -> tuple[Any, int]:
        self.leave(group)
        nearby = (each for each in self._hosts if (each.node, each.gpu) == (node, gpu))
        host = next((each for each in nearby if len(each.seated) < self._seats and each.is_alive()), None)
        if host is None:
            where = NodeAffinitySchedulingStrategy(node, soft=False)
            options = SharedLearner.options(name=actor_name("shared learner", self._owner), scheduling_strategy=where)  # type: ignore[attr-defined]
            self._hosts.append(host := _Host(node, gpu, options.remote(self._seats, gpu)))
        seat = min(set(range(self._seats)) - set(host.seated))
        host.seated[seat] = group
        return host.actor, seat

    def leave(self, group: PlacementGroup) -> None:
        """Also frees the seats of trials that died. An empty learner ends, so that its node can be given back."""
        for host in self._hosts:
            host.seated = {
                seat: each
                for seat, each in host.seated.items()
                if each.id != group.id and placement_group_table(each).get("state", "REMOVED") != "REMOVED"
            }
            if not host.seated:
                ray.kill(host.actor)
        self._hosts = [host for host in self._hosts if host.seated]


class SeatedLearner(Learners):
    def __init__(self, places: Sequence[Options], owner: str, usher: Any) -> None:
        super().__init__(places, owner, shares_node=True)
        self._usher, self._group = usher, places[0]["scheduling_strategy"].placement_group
        self._joined = True

    def start(self) -> None:
        if not self.actors:
            await_room(place := self.places[0])
            # A lambda travels by value, so its worker imports no torch.
            look = ray.remote(lambda: (ray.get_runtime_context().get_node_id(), os.getenv("CUDA_VISIBLE_DEVICES", "")))
            node, gpu = get(look.options(**place).remote())
            actor, self._seat = get(self._usher.seat.remote(self._group, node, gpu if place["num_gpus"] else ""))
            self.actors = [actor]

    def send(self, rank: int, method: str, *arguments: Any, doing: str = "") -> ray.ObjectRef:
        name = ray_name(f"SharedLearner.run {method} {doing}".strip())
        run = self.actors[rank].run.options(name=name, concurrency_group=thread_of(self._seat))
        return run.remote(self._seat, method, *arguments)

    def stop(self) -> None:
        if self.actors:
            self.actors = []
            get(self._usher.leave.remote(self._group))
