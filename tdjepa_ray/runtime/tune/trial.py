"""A sweep's trial as a Tune trainable: an ordinary run's driver, whose actors go on to serve the next trial."""

import logging
import re
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import ray
from ray import tune

from tdjepa_ray.compute.process import dedicate_process
from tdjepa_ray.jobs import RunStatus, TrialSpec
from tdjepa_ray.runs.run import CONFIG
from tdjepa_ray.runtime.cluster.placement import Roles, places_in
from tdjepa_ray.runtime.train.driver import ActorGroup, Driver
from tdjepa_ray.runtime.tune.searching import SCORE, SCORED_STEP
from tdjepa_ray.storage.outages import waiting_out_outages

FINISHED, NOTES = "finished", "notes"
_REPORT_SECONDS = 3.0


class _Notes(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.waiting: deque[str] = deque()

    def emit(self, record: logging.LogRecord) -> None:
        self.waiting.append(record.getMessage())


class TrialActor(tune.Trainable):
    """The driver has a thread of its own, so that no learner ever waits for Tune."""

    _status: RunStatus
    _run: Future[None]
    _scored: int  # evaluations that have been reported

    def setup(  # type: ignore[override]
        self,
        config: dict[str, Any],
        specs: dict[str, TrialSpec],
        bundles: Roles,
        cache: Any,
        allocator: Any,
        owner: str,
    ) -> None:
        dedicate_process(threads=1)
        group = ray.util.get_current_placement_group()
        # The group's first bundle, if it has a further one, pins this actor.
        pinned = [{"CPU": 1.0}] * (group.bundle_count > sum(any(each.values()) for each in bundles.flat()))  # type: ignore[union-attr]
        places = places_in(group, [*pinned, *bundles.flat()], home=len(pinned))[len(pinned) :]
        self._specs, self._actor_group = specs, ActorGroup(bundles.holding(places), owner, cache, allocator)
        self._actor_group.learners.launch()
        self._thread, self._notes = ThreadPoolExecutor(1), _Notes()
        logging.getLogger("tdjepa_ray").addHandler(self._notes)
        self._begin(config)

    def step(self) -> dict[str, Any]:
        """Each evaluation is a result of its own, for ASHA. Between them come the latest metrics."""
        status, deadline = self._status, time.monotonic() + _REPORT_SECONDS
        while len(status.evaluations) <= self._scored and not self._run.done() and time.monotonic() < deadline:
            time.sleep(0.05)
        ended = self._run.done()
        result: dict[str, Any] = {name: value for name, value in status.metrics.items() if name != "time"}
        result |= {"step": status.step, "timesteps_total": status.step}
        if self._notes.waiting:
            result[NOTES] = "\n".join(self._notes.waiting.popleft() for _ in range(len(self._notes.waiting)))
        if len(status.evaluations) > self._scored:
            line, self._scored = status.evaluations[self._scored], self._scored + 1
            # MLflow refuses most other characters in a name.
            tasks = {re.sub(r"[^\w.-]", "_", f"{SCORE}_{task}"): score for task, score in line["tasks"].items()}
            return result | tasks | {SCORE: line["mean"], SCORED_STEP: line["step"]}
        if ended and NOTES not in result:
            self._run.result()
            result |= {"done": True, FINISHED: True}
        return result

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._stop()
        self._begin(new_config)
        return True

    def cleanup(self) -> None:
        self._stop()
        self._actor_group.close()

    def _begin(self, config: dict[str, Any]) -> None:
        self._status, self._scored = RunStatus(), 0
        self._notes.waiting.clear()
        self._run = self._thread.submit(self._drive, self._specs[config["trial"]], self._status)

    def _drive(self, spec: TrialSpec, status: RunStatus) -> None:
        with waiting_out_outages(), spec.folder.claim((CONFIG,), "run"):
            Driver(spec.plan(), self._actor_group, status).drive()

    def _stop(self) -> None:
        """The present step is saved."""
        self._status.stop.set()
        self._run.exception()
