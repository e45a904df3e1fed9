"""Keeping the rollout workers and the learners of an online run in step."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import ray

from tdjepa_ray.collection.experience import Experience
from tdjepa_ray.jobs import Job
from tdjepa_ray.runs.logs import Line
from tdjepa_ray.runtime.cluster.actors import ACTOR_DEATHS, Restarts, start_actor
from tdjepa_ray.runtime.cluster.connection import get
from tdjepa_ray.runtime.cluster.placement import Options, await_resources
from tdjepa_ray.runtime.learners.group import LearnerGroup
from tdjepa_ray.runtime.online.rollout_worker import RolloutWorker
from tdjepa_ray.seeding import derive_seed

_QUEUED = 2  # calls for each worker, so that it has work while its last delivery is taken in


class Rollouts:
    """Update k waits for warmup_steps + k / updates_per_step transitions. Workers run at most `lead` ahead of that."""

    def __init__(self, job: Job, experience: Experience, learners: LearnerGroup, places: Sequence[Options]) -> None:
        settings = job.run.config.finetune_settings()
        self._job, self._settings, self._experience = job, settings, experience
        self._learners, self._places = learners, places
        self._fragment = settings.envs_per_worker * settings.fragment_steps
        self.lead = _QUEUED * len(places) * self._fragment
        self._restarts = [Restarts("A rollout worker") for _ in places]
        self._workers = [self._new_worker(index) for index in range(len(places))]
        self._calls: dict[ray.ObjectRef, tuple[int, int]] = {}  # each one's worker and steps
        self._ages: list[int] = []
        self._since = (experience.transitions, time.monotonic())

    def allowance(self, step: int, stopping: Callable[[], bool]) -> int:
        """The step that the learners, who are at `step`, may go on to. Waits until that is a later one."""
        s = self._settings
        self._learners.settle()
        weights = self._learners.acting_weights()  # before the learner's next updates
        wanted = min(s.environment_steps, s.warmup_steps + math.ceil((step + 1) / s.updates_per_step) + self.lead)
        timeout = 0.0
        while True:
            self._take_in(step, timeout)
            self._dispatch(weights, wanted)
            have = self._experience.transitions
            allowed = s.steps if have >= s.environment_steps else int((have - s.warmup_steps) * s.updates_per_step)
            if allowed > step or stopping():
                return min(max(allowed, step), s.steps)
            self._learners.results([weights])  # a worker's call would fail for want of them
            await_resources(self._places[0])
            timeout = 0.5

    def metrics(self) -> Line:
        """Since the last call."""
        (before, then), self._since = self._since, (self._experience.transitions, time.monotonic())
        rate = (self._since[0] - before) / (self._since[1] - then)
        ages, self._ages = self._ages, []
        line = {"environment_steps": self._experience.transitions, "rollout_steps_per_second": rate}
        return line | ({"weights_age_updates": sum(ages) / len(ages)} if ages else {})

    def close(self) -> None:
        for worker, _ in self._workers:
            ray.kill(worker)

    def _dispatch(self, weights: ray.ObjectRef, wanted: int) -> None:
        for queued in range(_QUEUED):
            for index, (worker, _) in enumerate(self._workers):
                missing = wanted - self._experience.transitions - sum(steps for _, steps in self._calls.values())
                last = wanted == self._settings.environment_steps
                busy = sum(owner == index for owner, _ in self._calls.values())
                if busy <= queued and (missing >= self._fragment or (last and missing > 0)):
                    steps = min(missing, self._fragment)
                    self._calls[worker.collect.remote(weights, steps)] = (index, steps)

    def _take_in(self, step: int, timeout: float) -> None:
        if timeout:
            ray.wait(list(self._calls), timeout=timeout)
        ready, pieces = ray.wait(list(self._calls), num_returns=len(self._calls) or 1, timeout=0)[0], []
        for call in ready:  # in the order in which they were made
            if call not in self._calls:
                continue
            index, _ = self._calls.pop(call)
            try:
                get(self._workers[index][1])
                weights_step, fragments = get(call)
            except ACTOR_DEATHS as error:
                self._learners.check_alive()  # whose death fails these calls too
                self._replace(index, error)
                continue
            self._restarts[index].deaths = 0
            self._ages.append(step - weights_step)
            for episode, rows, ended in fragments:
                pieces += self._experience.add((index, episode), rows, ended)
        if pieces:
            self._learners.add(pieces)

    def _replace(self, index: int, error: Exception) -> None:
        self._restarts[index].allow(error)
        self._calls = {call: asked for call, asked in self._calls.items() if asked[0] != index}
        self._experience.end(lambda key: key[0] == index)  # type: ignore[index]
        self._workers[index] = self._new_worker(index)

    def _new_worker(self, index: int) -> tuple[Any, ray.ObjectRef]:
        run, tasks = self._job.run, self._job.tasks
        worker = start_actor(RolloutWorker, f"rollout worker {index}", run.name, **self._places[index])
        seed = derive_seed(self._settings.seed, "rollouts", index, self._experience.transitions)
        return worker, worker.begin.remote(run.config, tasks.simulated, next(iter(tasks.named), None), seed)
