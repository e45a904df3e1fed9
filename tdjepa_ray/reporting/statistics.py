"""Estimates over seeds. The bootstrapped ones follow Agarwal et al. (2021), with a dataset as a stratum."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 2000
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
    """The highest mean, and all whose mean ± standard error overlaps its own. Nobody leads without a rival."""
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

    def trimmed(drawn: Strata) -> np.ndarray:
        scores = np.sort(np.concatenate(drawn, axis=-1))
        count = scores.shape[-1]
        return scores[..., count // 4 : count - count // 4].mean(-1)

    return _bootstrapped(trimmed, strata)


def probability_of_improvement(ours: Strata, theirs: Strata) -> Interval:
    """The chance that a run of ours beats one of theirs on a dataset drawn at random. A tie counts as half."""

    def chance(drawn: Strata) -> np.ndarray:
        pairs = zip(drawn[: len(ours)], drawn[len(ours) :], strict=True)
        signs = [np.sign(x[..., :, None] - y[..., None, :]).mean((-2, -1)) for x, y in pairs]
        return (1 + np.mean(signs, axis=0)) / 2

    return _bootstrapped(chance, [*ours, *theirs])


def _bootstrapped(statistic: Callable[[Strata], np.ndarray], strata: Strata) -> Interval:
    value = float(statistic(strata))
    if min(map(len, strata)) < 2:
        return Interval(value, None, None)
    random = np.random.default_rng(0)  # afresh, so that an interval depends on its own scores alone
    drawn = [random.choice(scores, (RESAMPLES, len(scores))) for scores in strata]
    low, high = np.percentile(statistic(drawn), [2.5, 97.5]).tolist()
    return Interval(value, low, high)
