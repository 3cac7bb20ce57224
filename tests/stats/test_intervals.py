import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

from rlverdict.stats import bootstrap, intervals
from rlverdict.stats.aggregates import Pool, aggregates, iqm_df, profile
from rlverdict.stats.improvement import improvements
from tests.stats.frames import noise, quick, sample

scores = st.integers(-20, 20).map(lambda k: k / 4)
tasks = st.lists(st.lists(scores, min_size=1, max_size=6), min_size=2, max_size=4)


@given(st.lists(scores, min_size=1, max_size=15))
def test_one_task_aggregates_are_the_usual_ones(values):
    found = aggregates(sample("a", values), quick())
    assert found["mean"].value == approx(np.mean(values))
    assert found["median"].value == approx(np.median(values))
    assert found["iqm"].value == approx(stats.trim_mean(values, 0.25))


@given(tasks)
def test_tasks_weigh_the_same_whatever_their_runs(strata):
    """Repeating runs until every task has 240 gives equal sizes that a quarter divides."""
    found = aggregates(sample("a", *strata), quick(optimality_target=2))
    even = np.array([np.repeat(task, 240 // len(task)) for task in strata])
    plain = np.array(strata) if len(set(map(len, strata))) == 1 else even
    assert found["iqm"].value == approx(stats.trim_mean(plain, 0.25, axis=None), abs=1e-9)
    assert found["mean"].value == approx(even.mean())
    assert found["median"].value == approx(np.median(even.mean(axis=1)))
    assert found["optimality_gap"].value == approx(np.maximum(2 - even, 0).mean())
    thresholds = np.array([-6, 0, 1.25, 5])
    fractions = profile(sample("a", *strata), thresholds, quick())[0]
    assert fractions == approx([(even > threshold).mean() for threshold in thresholds])


def test_counts_give_the_iqm_of_the_resample_they_stand_for():
    strata = noise(0, 3, 7)
    [counts] = bootstrap.resample_counts([7] * 3, 50, np.random.default_rng(0))
    assert (counts.reshape(3, 7, 50).sum(axis=1) == 7).all()
    plain = [stats.trim_mean(np.repeat(strata.ravel(), column), 0.25) for column in counts.T]
    assert Pool(list(strata)).iqm(counts) == approx(plain)


def test_the_bootstrap_reaches_the_quantiles_of_all_possible_resamples():
    x, y = [0, 1, 5], [2, 3, 9, 20]
    draws = itertools.product(itertools.product(x, repeat=3), itertools.product(y, repeat=4))
    means = [(sum(first) / 3 + sum(second) / 4) / 2 for first, second in draws]
    found = aggregates(sample("a", x, y), quick(n_resamples=40_000, interval="percentile"))
    assert found["mean"][1:] == approx(np.quantile(means, [0.025, 0.975]), abs=0.15)


def test_shared_runs_are_resampled_whole():
    """Four copies of a task tell no more than one, but as independent tasks halve the width."""
    runs, settings = noise(1, 40), quick(n_resamples=4000, interval="percentile")

    def width(each):
        return np.diff(aggregates(each, settings)["mean"][1:])[0]

    alone = width(sample("a", runs))
    assert width(sample("a", *[runs] * 4, shared_runs=True)) == approx(alone, rel=0.05)
    assert width(sample("a", *[runs] * 4)) == approx(alone / 2, rel=0.05)


@given(st.floats(0, 0.49), st.integers(2, 30))
def test_percentiles_are_numpys(share, n):
    values = noise(n, 3, n)
    assert bootstrap.percentiles(values, share) == approx(
        np.quantile(values, [share, 1 - share], 1)
    )


def test_the_expanded_tail():
    assert bootstrap.tail(quick(), 10) == approx(stats.norm.cdf(-math.sqrt(10 / 9) * 2.262157))
    assert bootstrap.tail(quick(interval="percentile"), 10) == 0.025


def test_the_degrees_of_freedom_of_an_iqm_ignore_what_it_trims():
    """Clipped to the kept range [1, 4], both tasks have the same variance: ν = 2(n - 1)."""
    strata = [np.array([-900.0, 0, 1, 2]), np.array([3.0, 4, 5, 6])]
    assert iqm_df(Pool(strata), strata) == approx(6)


def test_yuens_interval():
    """Of 1 to 7 and 100, four are kept; clipped, they are 3 3 3 4 5 6 6 6, so W = 14."""
    half_width = 3.182446 * math.sqrt(14 / (4 * 3))
    found = intervals.yuen(np.array([1.0, 2, 3, 4, 5, 6, 7, 100]), 0.05)
    assert found == approx((4.5 - half_width, 4.5 + half_width))


def test_the_iqm_interval_survives_ties_that_collapse_yuens():
    values = np.array([100.0, 200, *[500] * 8])
    assert intervals.yuen(values, 0.05) == (500, 500)
    _, low, high = aggregates(sample("a", values), quick())["iqm"]
    assert low < high == 500


@pytest.mark.parametrize(("share", "n"), [(0.5, 8), (0.8, 22), (0.9, 46), (0.95, 93)])
def test_the_fewest_runs_for_a_tolerance_interval(share, n):
    """The range holds the share with confidence 1 - nβ^(n-1) + (n - 1)β^n (Wilks 1941)."""
    enough, short = (intervals.tolerance(np.arange(k), share, 0.05) for k in (n, n - 1))
    assert enough == approx((0, n - 1, 1 - n * share ** (n - 1) + (n - 1) * share**n))
    assert short.confidence < 0.95 <= enough.confidence


def test_more_runs_move_the_tolerance_interval_inwards():
    """P(Binomial(100, 0.5) ≤ 58) = 0.956 and ≤ 56 is 0.903, so r = 21."""
    assert intervals.tolerance(np.arange(1, 101), 0.5, 0.05)[:2] == (21, 80)


@pytest.mark.parametrize("failures", [0, 3, 10])
def test_failure_rates_have_exact_intervals(failures):
    exact = stats.binomtest(failures, 10).proportion_ci()
    assert intervals.clopper_pearson(failures, 10, 0.05) == approx(tuple(exact))


@given(tasks, tasks)
def test_probability_of_improvement_counts_wins_and_half_the_ties(xs, ys):
    xs, ys = xs[: len(ys)], ys[: len(xs)]
    samples = {"a": sample("a", *xs), "b": sample("b", *ys)}
    found = improvements(samples, [("a", "b"), ("b", "a")], 1, quick())
    by_task = [
        (np.sign(np.subtract.outer(*task)).mean() + 1) / 2 for task in zip(xs, ys, strict=True)
    ]
    assert found["a", "b"].value == approx(np.mean(by_task))
    assert found["b", "a"].value == approx(1 - np.mean(by_task))
