"""Scores over runs × tasks, as rliable takes and sums them up (Agarwal et al., 2021)."""

from typing import NamedTuple

import numpy as np

from tdjepa_ray.reporting.statistics import estimates
from tdjepa_ray.reporting.statistics.estimates import Interval
from tdjepa_ray.reporting.statistics.zero_shot import Block

_THRESHOLDS = np.arange(51) / 50


class Summary(NamedTuple):
    aggregates: dict[str, Interval]  # by the names in `statistics.AGGREGATES`
    profile: dict[float, Interval]  # the share of scores above each threshold


def task_scores(block: Block) -> dict[str, list[np.ndarray]]:
    """For each method with a score in every row, each dataset's [tasks, seeds], as shares of any highest possible."""
    return {
        method: [row.comparable[method].table(row.tasks) / (block.suite.maximum or 1) for row in block.rows]
        for method in block.methods
        if all(method in row.comparable for row in block.rows)
    }


def summaries(block: Block) -> dict[str, Summary]:
    return {
        method: Summary(estimates.aggregates(strata), estimates.performance_profile(strata, _THRESHOLDS))
        for method, strata in task_scores(block).items()
        if block.suite.maximum
    }
