"""Evaluator actors, and the queue that keeps them busy without ever holding up the learner."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from threading import Event
from typing import Any

import ray

from tdjepa_ray.compute.process import dedicate_process
from tdjepa_ray.evaluation.evaluator import Evaluator
from tdjepa_ray.evaluation.rollouts import joined, summarise
from tdjepa_ray.runs.logs import Line
from tdjepa_ray.runtime.cluster.actors import ACTOR_DEATHS, Restarts, ray_name, start_actor
from tdjepa_ray.runtime.cluster.connection import get
from tdjepa_ray.runtime.cluster.placement import Options, await_resources, keep_to_own_gpu

EvaluatorMethod = Callable[..., Any]  # takes an evaluator, a step, weights and further arguments
ReadWeights = Callable[[], bytes]  # called only when an actor is free, so that a backlog waits on disk


@ray.remote
class EvaluatorActor:
    def __init__(self) -> None:
        dedicate_process(threads=1)
        keep_to_own_gpu()

    def run(self, evaluator: Evaluator, method: EvaluatorMethod, step: int, weights: bytes, *arguments: Any) -> Any:
        return method(evaluator, step, weights, *arguments)


@dataclass(eq=False)
class _Call:
    method: EvaluatorMethod
    step: int
    weights: ReadWeights
    arguments: tuple[Any, ...]
    result: list[Any] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.restarts = Restarts("An evaluator", f"on step {self.step}")


class EvaluatorPool:
    def __init__(self, places: Sequence[Options], owner: str) -> None:
        self._places, self._owner, self._run = places, owner, owner
        self._actors = [self._new_actor(index) for index in range(len(places))]
        self._waiting: deque[_Call] = deque()
        self._running: dict[ray.ObjectRef, tuple[int, _Call]] = {}
        self._evaluations: deque[list[_Call]] = deque()

    def serve(self, evaluator: Evaluator, run: str) -> None:
        """Take on a run, and forget all that was asked before."""
        self._evaluator, self._run = ray.put(evaluator), run
        self._groups = evaluator.groups
        self._waiting.clear()
        self._evaluations.clear()

    def __len__(self) -> int:
        """The evaluations that are still to be delivered."""
        return len(self._evaluations)

    def submit(self, step: int, weights: ReadWeights) -> None:
        self._evaluations.append([_Call(Evaluator.score, step, weights, (tasks,)) for tasks in self._groups])
        self._waiting += self._evaluations[-1]

    def finished(self, until: Event | None = None) -> Iterator[Line]:
        """Evaluations in the order they were submitted: those that are ready, or all that come `until` that is set."""
        while self._evaluations:
            self._turn(timeout=1.0 if until else 0)
            while self._evaluations and all(call.result for call in self._evaluations[0]):
                calls = self._evaluations.popleft()
                yield summarise(calls[0].step, joined(call.result[0] for call in calls))
            if until is None or until.is_set():
                return

    def ask(
        self, method: EvaluatorMethod, step: int, weights: ReadWeights, arguments: Sequence[tuple[Any, ...]]
    ) -> list[Any]:
        """Wait for what a method of the evaluator gives for each of these further arguments."""
        self._waiting += (calls := [_Call(method, step, weights, each) for each in arguments])
        while not all(call.result for call in calls):
            self._turn(timeout=1.0)
        return [call.result[0] for call in calls]

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)

    def _turn(self, timeout: float) -> None:
        self._dispatch()
        ready, _ = ray.wait(list(self._running), timeout=timeout)
        if timeout and not ready:
            await_resources(self._places[0])
        for reference in ready:
            index, call = self._running.pop(reference)
            try:
                call.result.append(get(reference))
            except ACTOR_DEATHS as error:
                self._replace(index, call, error)
        self._dispatch()

    def _dispatch(self) -> None:
        busy = {index for index, _ in self._running.values()}
        for index, actor in enumerate(self._actors):
            if index not in busy and self._waiting:
                call = self._waiting.popleft()
                name = ray_name(f"EvaluatorActor.run {call.method.__name__} step {call.step} of {self._run}")
                arguments = (self._evaluator, call.method, call.step, call.weights(), *call.arguments)
                self._running[actor.run.options(name=name).remote(*arguments)] = (index, call)

    def _replace(self, index: int, call: _Call, error: Exception) -> None:
        call.restarts.allow(error)
        self._actors[index] = self._new_actor(index)
        if call.method is not Evaluator.score or any(call in calls for calls in self._evaluations):
            self._waiting.appendleft(call)

    def _new_actor(self, index: int) -> Any:
        return start_actor(EvaluatorActor, f"evaluator {index}", self._owner, **self._places[index])
