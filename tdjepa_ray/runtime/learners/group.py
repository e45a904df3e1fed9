"""A run's learner actors. They make every call together, and may serve one run after another."""

from collections.abc import Sequence
from typing import Any

import ray
from ray.exceptions import RayTaskError

from tdjepa_ray.runtime.cluster.connection import actor_name, get, ray_name
from tdjepa_ray.runtime.cluster.placement import Options, await_resources
from tdjepa_ray.runtime.learners.learner_actor import LearnerActor
from tdjepa_ray.training.replay.layout import MemoryBudget

_NOTICE_SECONDS = 60.0  # Ray takes up to about half of this to notice a dead node
_LearnerActor: Any = ray.remote(LearnerActor)


class Learners:
    def __init__(self, places: Sequence[Options], owner: str, shares_node: bool = False) -> None:
        self.places, self._owner, self._shares_node = places, owner, shares_node or len(places) > 1
        self.actors: list[Any] = []
        self._joined = False

    def start(self) -> None:
        """Have actors on their way, if there are none."""
        if not self.actors:
            await_resources(self.places[0])
            self.actors = [
                _LearnerActor.options(**place, name=actor_name(f"learner {rank}", self._owner)).remote()
                for rank, place in enumerate(self.places)
            ]
            self._joined = len(self.actors) == 1

    def prepare(self) -> list[MemoryBudget]:
        """Ready them for a run, and return each one's free memory."""
        self.start()
        calls = [
            self.send(rank, "prepare", place["num_cpus"], place["num_gpus"], self._shares_node)
            for rank, place in enumerate(self.places)
        ]
        rooms = self.results(calls)
        if not self._joined:
            size = len(self.actors)
            rendezvous = get(self.send(0, "host_rendezvous", size))
            self.results([self.send(rank, "join", rendezvous, rank, size) for rank in range(size)])
            self._joined = True
        return rooms

    def call(self, method: str, *arguments: Any, doing: str = "") -> list[ray.ObjectRef]:
        return [self.send(rank, method, *arguments, doing=doing) for rank in range(len(self.actors))]

    def send(self, rank: int, method: str, *arguments: Any, doing: str = "") -> ray.ObjectRef:
        """`doing` is shown in the dashboard, and in the actor's process title."""
        name = ray_name(f"LearnerActor.{method} {doing}".strip())
        return getattr(self.actors[rank], method).options(name=name).remote(*arguments)

    def results(self, calls: list[ray.ObjectRef]) -> list[Any]:
        """Raises as soon as one fails, since the others would wait for it."""
        waiting = calls
        try:
            while waiting:
                [done], waiting = ray.wait(waiting)
                get(done)
        except RayTaskError:
            # An exchange with a dead learner fails in the living ones first.
            probes = self.probes()
            ray.get(ray.wait(probes, num_returns=len(probes), timeout=_NOTICE_SECONDS)[0])
            raise
        return ray.get(calls)

    def probes(self) -> list[ray.ObjectRef]:
        """Calls that fail only for a learner that is dead."""
        return [actor.__ray_ready__.remote() for actor in self.actors]

    def stop(self) -> None:
        for actor in self.actors:
            ray.kill(actor)
        self.actors = []
