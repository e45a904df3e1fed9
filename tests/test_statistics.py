"""The report's statistics, against cases worked by hand and against scipy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tdjepa_ray.reporting.statistics import estimates as statistics
from tdjepa_ray.reporting.statistics.estimates import Estimate, cross_validated, leaders

scores = st.lists(st.integers(0, 12).map(lambda n: n / 12), min_size=2, max_size=9).map(np.array)  # with many ties
strata = st.lists(scores, min_size=1, max_size=3)


def arrays(*lists):
    return [np.array(each, float) for each in lists]


def test_mean_and_standard_error_by_hand():
    assert Estimate.of([1, 3, 5, 7]) == pytest.approx((4, (20 / 3) ** 0.5 / 2, 4))
    assert Estimate.of([7]) == (7, None, 1)
    assert Estimate.average([Estimate(10, 3, 5), Estimate(20, 4, 4)]) == (15, 2.5, 4)
    assert Estimate.average([Estimate(10, 3, 5), Estimate(20, None, 1)]) == (15, None, 1)


def test_leaders_are_those_that_overlap_the_best():
    # c overlaps b, but not the best.
    estimates = {"a": Estimate(10, 1, 5), "b": Estimate(8, 1, 5), "c": Estimate(7, 1.5, 5), "d": Estimate(9.5, None, 1)}
    assert leaders(estimates) == {"a", "b", "d"}
    assert leaders({"a": estimates["a"]}) == set()


def test_cross_validation_by_hand():
    # The first point's mean of 4 rests on one lucky seed. Without that seed the second wins, and scores 3 on it.
    assert cross_validated(np.array([[10, 1, 1], [3, 3, 3]])).tolist() == [3, 1, 1]


def test_cross_validation_removes_the_gain_of_choosing_among_equals():
    sweeps = np.random.default_rng(0).normal(size=(400, 6, 5))
    assert np.mean([each.mean(1).max() for each in sweeps]) > 0.5
    assert abs(np.mean([cross_validated(each) for each in sweeps])) < 0.1


def test_aggregates_by_hand():
    assert statistics.interquartile_mean(arrays([0, 1, 2, 100], [3, 4, 5, -50])).value == 2.5
    assert statistics.mean(arrays([0, 2], [5, 5, 5, 5])).value == 3  # datasets weigh the same, whatever their seeds
    # On the first dataset, 3 wins and a tie in 4 pairs. On the second, no win.
    chance = statistics.probability_of_improvement(arrays([2, 3], [0, 0]), arrays([1, 2], [1, 1, 1]))
    assert chance.value == (3.5 / 4 + 0) / 2


def test_intervals_by_hand():
    assert statistics.mean(arrays([0, 1])) == (0.5, 0, 1)  # each extreme is a quarter of the resamples
    assert statistics.mean(arrays([0, 0], [1, 1])) == (0.5, 0.5, 0.5)  # datasets are not resampled
    assert statistics.mean(arrays([0, 1], [1])) == (0.75, None, None)
    assert statistics.Interval(0.75, 0.5, 0.875).complement() == (0.25, 0.125, 0.5)


@given(scores)
def test_standard_error_agrees_with_scipy(values):
    assert Estimate.of(values).error == pytest.approx(stats.sem(values), abs=1e-12)


@given(strata)
def test_interquartile_mean_agrees_with_scipy(parts):
    found = statistics.interquartile_mean(parts)
    assert found.value == pytest.approx(stats.trim_mean(np.concatenate(parts), 0.25))
    assert found == statistics.interquartile_mean(parts)


@given(st.lists(st.tuples(scores, scores), min_size=1, max_size=3))
def test_probability_of_improvement_agrees_with_scipy(pairs):
    expected = np.mean([stats.mannwhitneyu(x, y, method="asymptotic").statistic / (len(x) * len(y)) for x, y in pairs])
    ours, theirs = zip(*pairs, strict=True)
    assert statistics.probability_of_improvement(ours, theirs).value == pytest.approx(expected)
    assert statistics.probability_of_improvement(theirs, ours).value == pytest.approx(1 - expected)


def test_intervals_agree_with_scipy():
    a, b, c, d = np.random.default_rng(1).normal([[0.5], [0.7], [0.4], [0.7]], 0.1, (4, 10))

    def chance(a, b, c, d, axis):
        return (
            sum(stats.mannwhitneyu(x, y, axis=axis, method="asymptotic").statistic for x, y in [(a, c), (b, d)]) / 200
        )

    def trimmed(*parts, axis):
        return stats.trim_mean(np.concatenate(parts, axis), 0.25, axis)

    for found, statistic, data, tolerance in [
        (statistics.interquartile_mean([a, b]), trimmed, (a, b), 0.004),
        (statistics.probability_of_improvement([a, b], [c, d]), chance, (a, b, c, d), 0.02),
    ]:
        expected = stats.bootstrap(data, statistic, method="percentile", n_resamples=4000, random_state=0)
        assert (found.low, found.high) == pytest.approx(expected.confidence_interval, abs=tolerance)
