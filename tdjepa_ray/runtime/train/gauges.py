"""A run's figures as Ray metrics, which Prometheus scrapes as `ray_tdjepa_…`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from ray.util.metrics import Gauge

from tdjepa_ray.runs.logs import Line
from tdjepa_ray.runtime.cluster.actors import ray_name

_GAUGES = {
    "step": ("updates done",),
    "updates_per_second": ("over the last line of metrics.jsonl",),
    "feature_rank": ("the effective rank of the task features",),
    "rollout_steps_per_second": ("environment steps of all rollout workers",),
    "weights_age_updates": ("how far the workers' weights lag behind the learner's",),
    "data_wait_seconds": ("time that the learner has waited for data, in all",),
    "checkpoint_age_seconds": ("time since the last checkpoint",),
    "loss": ("the mean of each loss term", "term"),
    "score": ("the latest evaluation of each task", "task"),
}
_NO_LOSSES = {"time", "state_feature_rank", "environment_steps"}


@cache
def _gauge(name: str) -> Gauge:
    description, *labels = _GAUGES[name]
    return Gauge(f"tdjepa_{name}", description, tag_keys=("run", *labels))


class RunGauges:
    """Ray exports a gauge only in an interval in which it was set, so `refresh` sets them all again."""

    def __init__(self, run: str) -> None:
        self._run, self._checkpointed = ray_name(run), time.monotonic()
        self._values: dict[tuple[str, str], float] = {}
        self._waited = 0.0

    def metrics(self, line: Line) -> None:
        for name, value in line.items():
            if name not in _NO_LOSSES:
                self._values[(name, "") if name in _GAUGES and name != "loss" else ("loss", name)] = value

    def evaluation(self, line: Line) -> None:
        self._values |= {("score", task): score for task, score in line["tasks"].items()}

    def checkpoint(self) -> None:
        self._checkpointed = time.monotonic()

    @contextmanager
    def waiting_for_data(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._waited += time.monotonic() - began

    def refresh(self, step: int) -> None:
        now = {"step": step, "data_wait_seconds": self._waited}
        now["checkpoint_age_seconds"] = time.monotonic() - self._checkpointed
        for (name, label), value in (self._values | {(name, ""): value for name, value in now.items()}).items():
            _gauge(name).set(value, {"run": self._run} | dict.fromkeys(_GAUGES[name][1:], ray_name(label)))
