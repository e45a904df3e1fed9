"""Evaluator actors, and the queue that keeps them busy without ever holding up the learner."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from threading import Event
from typing import Any

import ray

from tdjepa_ray.compute.process import dedicate_process
from tdjepa_ray.errors import TdjepaError
from tdjepa_ray.evaluation.evaluator import Evaluator
from tdjepa_ray.evaluation.rollouts import joined, summarise
from tdjepa_ray.runs.logs import Line
from tdjepa_ray.runtime.cluster.connection import ACTOR_DEATHS, MOST_RESTARTS, actor_name, get, ray_name
from tdjepa_ray.runtime.cluster.placement import Options, await_resources, keep_to_own_gpu

logger = logging.getLogger(__name__)
ReadWeights = Callable[[], bytes]  # called only when an actor is free, so that a backlog waits on disk


@ray.remote
class EvaluatorActor:
    def __init__(self) -> None:
        dedicate_process(threads=1)
        keep_to_own_gpu()

    def run(self, evaluator: Evaluator, method: str, step: int, weights: bytes, *arguments: Any) -> Any:
        return getattr(evaluator, method)(step, weights, *arguments)


@dataclass(eq=False)
class _Job:
    method: str
    step: int
    weights: ReadWeights
    arguments: tuple[Any, ...]
    deaths: int = 0
    result: list[Any] = field(default_factory=list)


class EvaluatorPool:
    def __init__(self, places: Sequence[Options], owner: str) -> None:
        self._places, self._owner, self._run = places, owner, owner
        self._actors = [self._new_actor(index) for index in range(len(places))]
        self._waiting: deque[_Job] = deque()
        self._running: dict[ray.ObjectRef, tuple[int, _Job]] = {}
        self._evaluations: deque[list[_Job]] = deque()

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
        self._evaluations.append([_Job("score", step, weights, (tasks,)) for tasks in self._groups])
        self._waiting += self._evaluations[-1]

    def finished(self, until: Event | None = None) -> Iterator[Line]:
        """Evaluations in the order they were submitted: those that are ready, or all that come `until` that is set."""
        while self._evaluations:
            self._turn(timeout=1.0 if until else 0)
            while self._evaluations and all(job.result for job in self._evaluations[0]):
                jobs = self._evaluations.popleft()
                yield summarise(jobs[0].step, joined(job.result[0] for job in jobs))
            if until is None or until.is_set():
                return

    def ask(self, method: str, step: int, weights: ReadWeights, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Wait for what a method of the evaluator gives for each of these further arguments."""
        self._waiting += (jobs := [_Job(method, step, weights, arguments) for arguments in calls])
        while not all(job.result for job in jobs):
            self._turn(timeout=1.0)
        return [job.result[0] for job in jobs]

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)

    def _turn(self, timeout: float) -> None:
        self._dispatch()
        ready, _ = ray.wait(list(self._running), timeout=timeout)
        if timeout and not ready:
            await_resources(self._places[0])
        for reference in ready:
            index, job = self._running.pop(reference)
            try:
                job.result.append(get(reference))
            except ACTOR_DEATHS as error:
                self._replace(index, job, error)
        self._dispatch()

    def _dispatch(self) -> None:
        busy = {index for index, _ in self._running.values()}
        for index, actor in enumerate(self._actors):
            if index not in busy and self._waiting:
                job = self._waiting.popleft()
                run = actor.run.options(
                    name=ray_name(f"EvaluatorActor.run {job.method} step {job.step} of {self._run}")
                )
                call = run.remote(self._evaluator, job.method, job.step, job.weights(), *job.arguments)
                self._running[call] = (index, job)

    def _replace(self, index: int, job: _Job, error: Exception) -> None:
        job.deaths += 1
        if job.deaths > MOST_RESTARTS:
            raise TdjepaError(f"An evaluator died {job.deaths} times on step {job.step}. Ray says: {error}") from None
        logger.warning("An evaluator died. Starting another.")
        self._actors[index] = self._new_actor(index)
        if job.method != "score" or any(job in jobs for jobs in self._evaluations):
            self._waiting.appendleft(job)

    def _new_actor(self, index: int) -> Any:
        name = actor_name(f"evaluator {index}", self._owner)
        return EvaluatorActor.options(**self._places[index], name=name).remote()  # type: ignore[attr-defined]
