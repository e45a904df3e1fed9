"""A grid point: the trials that differ only in their seed, or for a method that learns one task, also in that."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from tdjepa_ray.reporting.reading import grouped
from tdjepa_ray.reporting.results import UNKNOWN, Result, Suite, suite_of
from tdjepa_ray.reporting.statistics.estimates import Estimate
from tdjepa_ray.runs.config import RunConfig

Curve = dict[float, Estimate]


@dataclass(frozen=True, eq=False)
class Point:
    results: Sequence[Result]
    tasks: tuple[str, ...]  # a seed counts once it has a last score for each

    @property
    def method(self) -> str:
        return self.results[0].trial.method

    @property
    def values(self) -> dict[str, Any]:
        return self.results[0].trial.point

    @property
    def label(self) -> str:
        return described(self.values)

    @cached_property
    def planned(self) -> int:
        """How many seeds it is to have."""
        return len({result.trial.seed for result in self.results})

    @cached_property
    def seeds(self) -> dict[int, list[Result]]:
        """Those that count, in order."""
        finished = grouped((each for each in self.results if each.state == "finished"), lambda each: each.trial.seed)
        return {seed: finished[seed] for seed in sorted(finished) if _last(finished[seed]).keys() >= set(self.tasks)}

    @property
    def counted(self) -> list[Result]:
        return [result for results in self.seeds.values() for result in results]

    @cached_property
    def scores(self) -> dict[int, float]:
        """Each seed's mean over the tasks."""
        return {seed: fmean(_last(results).values()) for seed, results in self.seeds.items()}

    @cached_property
    def estimate(self) -> Estimate | None:
        return Estimate.of(list(self.scores.values())) if self.scores else None

    def improved(self, way: str) -> Estimate | None:
        """Over the seeds that have been scored in that way, on these same tasks."""
        found = [each.improved[way] for each in self.counted if way in each.improved]
        means = [each.mean for each in found if each.tasks.keys() == set(self.tasks)]
        return Estimate.of(means) if means else None

    @cached_property
    def by_task(self) -> dict[str, Estimate]:
        lasts = [_last(results) for results in self.seeds.values()]
        return {task: Estimate.of([last[task] for last in lasts]) for task in self.tasks if lasts}

    def table(self, tasks: Sequence[str]) -> np.ndarray:
        """The last scores, [tasks, seeds]."""
        return np.array([[last[task] for task in tasks] for last in map(_last, self.seeds.values())]).T

    def curve(self, tasks: Sequence[str] | None = None) -> Curve:
        """The mean over `tasks`, by default all, at each step where every seed that counts was scored on them."""
        tasks, histories = tasks or self.tasks, [_history(results) for results in self.seeds.values()]
        return {
            step: Estimate.of([fmean(history[step][task] for task in tasks) for history in histories])
            for step in sorted({step for history in histories for step in history})
            if all(history.get(step, {}).keys() >= set(tasks) for history in histories)
        }


def points_of(results: Sequence[Result]) -> list[Point]:
    """Of one method on one dataset, in the order of their values."""
    results = sorted(results, key=lambda result: (result.trial.seed, result.trial.task or "", result.trial.name))
    tasks = {result.trial.task: None for result in results if result.trial.task} or {
        task: None for result in results if result.state == "finished" for task in result.evaluations[-1].tasks
    }
    groups = grouped(results, lambda result: json.dumps(result.trial.point, sort_keys=True))
    return sorted((Point(group, tuple(tasks)) for group in groups.values()), key=lambda point: order(point.values))


def order(values: Mapping[str, Any]) -> list[tuple[str, float, str]]:
    """Numbers sort by size, and all else as text."""
    return [(key, value if isinstance(value, int | float) else 0, str(value)) for key, value in sorted(values.items())]


def described(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={written(value)}" for key, value in sorted(values.items()))


def written(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def configs_of(results: Sequence[Result]) -> list[RunConfig]:
    return [result.run.config for result in results if result.run]


def suite_among(results: Sequence[Result]) -> Suite:
    return next(map(suite_of, configs_of(results)), UNKNOWN)


def self_collected(results: Sequence[Result]) -> bool:
    return any(config.data.source.self_collected for config in configs_of(results))


def provenance(results: Sequence[Result]) -> dict[str, str]:
    """What these runs were made from. Where they disagree, every value is given."""
    configs = configs_of(results)
    versions = grouped(sorted({pair for config in configs for pair in config.versions.items()}), lambda pair: pair[0])
    return {
        "preset": " or ".join(sorted({config.preset for config in configs})),
        "steps": " or ".join(map(str, sorted({result.trial.steps for result in results}))),
        "content_hash": " or ".join(sorted({config.data.content_hash for config in configs})),
        "versions": ", ".join(f"{name} {' or '.join(each for _, each in pairs)}" for name, pairs in versions.items()),
    }


def _last(results: Sequence[Result]) -> dict[str, float]:
    return {task: score for result in results for task, score in result.evaluations[-1].tasks.items()}


def _history(results: Sequence[Result]) -> dict[int, dict[str, float]]:
    history: dict[int, dict[str, float]] = {}
    for result in results:
        for step, tasks in result.evaluations:
            history.setdefault(step, {}).update(tasks)
    return history
