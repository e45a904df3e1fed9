"""A run's learner actors. They make every call together, and may serve one run after another."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import ray
from ray.exceptions import RayTaskError

from tdjepa_ray.datasets.manifest import Statistics
from tdjepa_ray.runs.config import RunConfig
from tdjepa_ray.runtime.cluster.actors import ray_name, start_actor
from tdjepa_ray.runtime.cluster.connection import get
from tdjepa_ray.runtime.cluster.placement import Options, await_resources
from tdjepa_ray.runtime.learners.learner_actor import LearnerActor
from tdjepa_ray.training.learner import Report
from tdjepa_ray.training.replay.layout import Layout, MemoryBudget
from tdjepa_ray.training.replay.recent import Piece

_NOTICE_SECONDS = 60.0  # Ray takes up to about half of this to notice a dead node
_LearnerActor = ray.remote(LearnerActor)


class LearnerGroup:
    """`build`, `fill` and `add` return at once, and `settle` waits for them."""

    def __init__(self, places: Sequence[Options], owner: str, shares_node: bool = False) -> None:
        self.places, self._owner, self._shares_node = places, owner, shares_node or len(places) > 1
        self._actors: list[Any] = []
        self._joined = False
        self._unsettled: deque[ray.ObjectRef] = deque()
        self._run = ""

    def launch(self) -> None:
        """Have actors on their way, if there are none."""
        if not self._actors:
            await_resources(self.places[0])
            self._actors = [
                start_actor(_LearnerActor, f"learner {rank}", self._owner, **place)
                for rank, place in enumerate(self.places)
            ]
            self._joined = len(self._actors) == 1

    def prepare(self, run: str) -> list[MemoryBudget]:
        """Ready them for the run of that name, and return each one's free memory."""
        self.launch()
        self._run, self._unsettled = run, deque()
        calls = [
            self._send(rank, LearnerActor.prepare, place["num_cpus"], place["num_gpus"], self._shares_node)
            for rank, place in enumerate(self.places)
        ]
        budgets = self.results(calls)
        if not self._joined:
            size = len(self._actors)
            rendezvous = get(self._send(0, LearnerActor.host_rendezvous, size))
            self.results([self._send(rank, LearnerActor.join, rendezvous, rank, size) for rank in range(size)])
            self._joined = True
        return budgets

    def build(self, config: RunConfig, layouts: Sequence[Layout], observations: Statistics | None) -> None:
        for rank, layout in enumerate(layouts):
            self._unsettled.append(self._send(rank, LearnerActor.build, config, layout, observations))

    def fill(self, rank: int, block: ray.ObjectRef) -> None:
        self._unsettled.append(self._send(rank, LearnerActor.fill, block))

    def add(self, pieces: list[Piece]) -> None:
        self._unsettled += self._send_all(LearnerActor.add, pieces)

    def settle(self, leave: int = 0) -> None:
        while len(self._unsettled) > leave:
            self.results([self._unsettled.popleft()])

    def start(self, checkpoint: dict[str, bytes] | None, initial: bytes | None) -> Report:
        return self.results(self._send_all(LearnerActor.start, checkpoint, initial))[0]

    def advance(self, until: int | None) -> Callable[[], Report]:
        """Set them to work. What this returns waits for their report."""
        calls = self._send_all(LearnerActor.advance, until)
        return lambda: self.results(calls)[0]

    def checkpoint(self) -> dict[str, bytes]:
        return get(self._send(0, LearnerActor.checkpoint))

    def acting_weights(self) -> ray.ObjectRef:
        """With their step. Ray hands them to other actors without passing through this process."""
        return self._send(0, LearnerActor.acting_weights)

    def results(self, calls: list[ray.ObjectRef]) -> list[Any]:
        """Raises as soon as one fails, since the others would wait for it."""
        waiting = calls
        try:
            while waiting:
                [done], waiting = ray.wait(waiting)
                get(done)
        except RayTaskError:
            self.check_alive(_NOTICE_SECONDS)  # an exchange with a dead learner fails in the living ones first
            raise
        return ray.get(calls)

    def check_alive(self, timeout: float | None = None) -> None:
        pings = [actor.ping.remote() for actor in self._actors]
        ray.get(ray.wait(pings, num_returns=len(pings), timeout=timeout)[0])

    def stop(self) -> None:
        for actor in self._actors:
            ray.kill(actor)
        self._actors = []

    def _send_all(self, method: Callable[..., Any], *arguments: Any) -> list[ray.ObjectRef]:
        return [self._send(rank, method, *arguments) for rank in range(len(self._actors))]

    def _send(self, rank: int, method: Callable[..., Any], *arguments: Any) -> ray.ObjectRef:
        """The call's name is shown in the dashboard, and as the actor's process title."""
        name = ray_name(f"LearnerActor.{method.__name__} {self._run}")
        return getattr(self._actors[rank], method.__name__).options(name=name).remote(*arguments)
