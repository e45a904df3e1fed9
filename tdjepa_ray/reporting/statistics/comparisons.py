"""Methods against each other across datasets, each at its chosen grid point: the paper's Figures 2 and 3."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from tdjepa_ray.reporting.statistics import estimates
from tdjepa_ray.reporting.statistics.estimates import Interval
from tdjepa_ray.reporting.statistics.zero_shot import Block, Row


class Normalised(NamedTuple):
    method: str
    mean: Interval
    iqm: Interval


class Improvement(NamedTuple):
    probability: Interval
    datasets: int


class Difference(NamedTuple):
    dataset: str
    task: str
    difference: float


def normalised(block: Block) -> list[Normalised]:
    """Scores as shares of the highest possible, for the methods that have one in every row."""
    found = []
    for method in block.methods:
        if block.suite.maximum and all(method in row.comparable for row in block.rows):
            strata = [_scores(row, method) / block.suite.maximum for row in block.rows]
            found.append(Normalised(method, estimates.mean(strata), estimates.interquartile_mean(strata)))
    return found


def improvements(rows: Sequence[Row], methods: Sequence[str]) -> dict[tuple[str, str], Improvement]:
    """Of each method over each other, on the datasets where both have a score."""
    found = {}
    for pair in combinations(methods, 2):
        if shared := _shared(rows, *pair):
            chance = estimates.probability_of_improvement(*([_scores(row, each) for row in shared] for each in pair))
            found[pair] = Improvement(chance, len(shared))
            found[pair[1], pair[0]] = Improvement(chance.complement(), len(shared))
    return found


def differences(rows: Sequence[Row], method: str, other: str) -> list[Difference]:
    """In each task's normalised score, from the largest lead of `method` down."""
    found = [
        Difference(row.dataset, task, (ours.mean - row.comparable[other].by_task[task].mean) / row.suite.maximum)
        for row in _shared(rows, method, other)
        if row.suite.maximum
        for task, ours in row.comparable[method].by_task.items()
    ]
    return sorted(found, key=lambda each: -each.difference)


def _shared(rows: Sequence[Row], *methods: str) -> list[Row]:
    return [row for row in rows if row.comparable.keys() >= set(methods)]


def _scores(row: Row, method: str) -> np.ndarray:
    return np.array(list(row.comparable[method].scores.values()))
