"""Estimates over seeds. The bootstrapped ones follow Agarwal et al. (2021), with a dataset as a stratum."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

RESAMPLES = 2000
AGGREGATES = ("median", "iqm", "mean", "optimality_gap")
Strata = Sequence[np.ndarray]  # for each dataset, its seeds' scores along the last axis


class Estimate(NamedTuple):
    mean: float
    error: float | None  # the standard error, which one seed does not give
    seeds: int

    @classmethod
    def of(cls, scores: ArrayLike) -> Estimate:
        values = np.asarray(scores, float)
        error = float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else None
        return cls(float(values.mean()), error, len(values))

    @classmethod
    def average(cls, parts: Sequence[Estimate]) -> Estimate:
        """Of independent estimates, each with the same weight. It counts the fewest seeds that any has."""
        errors = [part.error for part in parts if part.error is not None]
        error = math.hypot(*errors) / len(parts) if len(errors) == len(parts) else None
        return cls(math.fsum(part.mean for part in parts) / len(parts), error, min(part.seeds for part in parts))

    @property
    def low(self) -> float:
        return self.mean - (self.error or 0)

    @property
    def high(self) -> float:
        return self.mean + (self.error or 0)


class Interval(NamedTuple):
    """A value with its 95% percentile bootstrap interval. It has none if some dataset has one seed."""

    value: float
    low: float | None
    high: float | None

    def complement(self) -> Interval:
        if self.low is None or self.high is None:
            return Interval(1 - self.value, None, None)
        return Interval(1 - self.value, 1 - self.high, 1 - self.low)


def leaders[Key](estimates: Mapping[Key, Estimate]) -> set[Key]:
    """The highest mean, and all whose mean ± standard error overlaps its own. Nobody leads alone."""
    if len(estimates) < 2:
        return set()
    best = max(estimates.values(), key=lambda each: (each.mean, -each.low))
    return {key for key, each in estimates.items() if each.high >= best.low}


def cross_validated(scores: np.ndarray) -> np.ndarray:
    """For each seed of [points, seeds], its score at the point that does best on the other seeds."""
    seeds = range(scores.shape[1])
    return np.array([scores[np.delete(scores, seed, axis=1).mean(1).argmax(), seed] for seed in seeds])


def mean(strata: Strata) -> Interval:
    return _bootstrapped(lambda drawn: np.mean([scores.mean(-1) for scores in drawn], axis=0), strata)


def interquartile_mean(strata: Strata) -> Interval:
    """The mean of all runs but the lowest and the highest quarter, each rounded down."""
    return _bootstrapped(lambda drawn: _trimmed(np.concatenate(drawn, axis=-1)), strata)


def aggregates(strata: Strata) -> dict[str, Interval]:
    """rliable's four, for each dataset's [tasks, seeds]. A seed's tasks share a run, so they are resampled together."""

    def four(drawn: Strata) -> np.ndarray:
        means, pooled = _of_tasks(drawn), [scores.reshape(*scores.shape[:-2], -1) for scores in drawn]
        gaps = 1 - _of_tasks([scores.clip(None, 1) for scores in drawn]).mean(-1)
        return np.stack([np.median(means, -1), _trimmed(np.concatenate(pooled, axis=-1)), means.mean(-1), gaps], -1)

    return dict(zip(AGGREGATES, _intervals(four, strata), strict=True))


def performance_profile(strata: Strata, thresholds: np.ndarray) -> dict[float, Interval]:
    """The share of all runs' tasks that score above each threshold, for each dataset's [tasks, seeds]."""
    above = [(scores > thresholds[:, None, None]).sum(1) for scores in strata]
    shares = _intervals(lambda drawn: sum(each.mean(-1) for each in drawn) / sum(map(len, strata)), above)
    return dict(zip(thresholds.tolist(), shares, strict=True))


def probability_of_improvement(ours: Strata, theirs: Strata) -> Interval:
    """The chance that a run of ours beats one of theirs on a dataset drawn at random. A tie counts as half."""

    def chance(drawn: Strata) -> np.ndarray:
        pairs = zip(drawn[: len(ours)], drawn[len(ours) :], strict=True)
        signs = [np.sign(x[..., :, None] - y[..., None, :]).mean((-2, -1)) for x, y in pairs]
        return (1 + np.mean(signs, axis=0)) / 2

    return _bootstrapped(chance, [*ours, *theirs])


def _of_tasks(strata: Strata) -> np.ndarray:
    return np.concatenate([scores.mean(-1) for scores in strata], axis=-1)


def _trimmed(scores: np.ndarray) -> np.ndarray:
    return stats.trim_mean(scores, 0.25, axis=-1)


def _bootstrapped(statistic: Callable[[Strata], np.ndarray], strata: Strata) -> Interval:
    return _intervals(lambda drawn: statistic(drawn)[..., None], strata)[0]


def _intervals(statistics: Callable[[Strata], Any], strata: Strata) -> list[Interval]:
    """`statistics` gives several along its last axis."""
    values, seeds = statistics(strata).tolist(), [scores.shape[-1] for scores in strata]
    if min(seeds) < 2:
        return [Interval(value, None, None) for value in values]

    def of_picks(*picks: np.ndarray, axis: int) -> np.ndarray:
        """scipy resamples the seeds' numbers, since the strata may differ in their tasks."""
        return statistics([np.moveaxis(scores[..., own], -2, 0) for scores, own in zip(strata, picks, strict=True)]).T

    # A fresh generator, so that an interval depends on its own scores alone.
    found = stats.bootstrap(list(map(np.arange, seeds)), of_picks, n_resamples=RESAMPLES, method="percentile", rng=0)
    lows, highs = found.confidence_interval
    return list(map(Interval, values, lows.tolist(), highs.tolist(), strict=True))
