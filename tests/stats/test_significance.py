import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

from rlverdict.common.errors import UserError
from rlverdict.stats import runs_needed
from rlverdict.stats.power import Spread, detectable_gap
from rlverdict.stats.significance import difference, holm, p_value
from tests.stats.frames import noise, quick, sample

TESTS = ["welch", "permutation", "mann_whitney"]
runs = st.lists(st.integers(-5, 5), min_size=2, max_size=6)


def relabellings(x, y):
    pooled = np.append(x, y)
    for chosen in map(list, itertools.combinations(range(len(pooled)), len(x))):
        yield pooled[chosen], np.delete(pooled, chosen)


def welch_t(tasks):
    variance = sum(x.var(ddof=1) / len(x) + y.var(ddof=1) / len(y) for x, y in tasks)
    return sum(x.mean() - y.mean() for x, y in tasks) / math.sqrt(variance)


def edge(tasks):
    return sum(np.sign(np.subtract.outer(x, y)).mean() for x, y in tasks)


def test_welch_is_scipys():
    x, y = noise(0, 7), 3 * noise(1, 12) + 1
    known = stats.ttest_ind(x, y, equal_var=False)
    assert p_value(sample("a", x), sample("b", y), quick()) == approx(known.pvalue)
    found = difference(sample("a", x), sample("b", y)).interval(0.05)
    assert found == approx(tuple(known.confidence_interval()))


def test_the_suite_version_of_welch():
    """Four cells of variance 1 and n = 3: Σv = 4/3 and ν = 8; the gaps add up to 4."""
    a, b = sample("a", [0, 1, 2], [12, 13, 14]), sample("b", [-1, 0, 1], [9, 10, 11])
    assert difference(a, b) == approx((2, math.sqrt(4 / 3) / 2, 8))
    assert p_value(a, b, quick()) == approx(2 * stats.t.sf(4 / math.sqrt(4 / 3), 8))


@pytest.mark.parametrize(("test", "statistic"), [("permutation", welch_t), ("mann_whitney", edge)])
@pytest.mark.parametrize("sizes", [[(4, 4)], [(3, 6)], [(3, 3), (2, 4)]])
def test_permutation_p_against_a_plain_enumeration(test, statistic, sizes):
    tasks = [(noise(n, n).round(1) + 1, 2 * noise(10 + m, m).round(1)) for n, m in sizes]
    everything = itertools.product(*(list(relabellings(x, y)) for x, y in tasks))
    known = np.mean([abs(statistic(each)) >= abs(statistic(tasks)) - 1e-9 for each in everything])
    xs, ys = zip(*tasks, strict=True)
    assert p_value(sample("a", *xs), sample("b", *ys), quick(test=test)) == approx(known)


def test_sampled_suite_permutations_agree_with_welch_on_normal_scores():
    a, b = sample("a", *noise(2, 6, 10) + 0.3), sample("b", *noise(3, 6, 10))
    found = p_value(a, b, quick(test="permutation", n_resamples=20_000))
    assert found == approx(p_value(a, b, quick()), abs=0.01)


@pytest.mark.parametrize("test", TESTS)
def test_copies_of_a_task_with_shared_runs_add_no_evidence(test):
    x, y = noise(4, 6) + 1, noise(5, 6)
    copies = [sample(n, *[s] * 3, shared_runs=True) for n, s in (("a", x), ("b", y))]
    alone = p_value(sample("a", x), sample("b", y), quick(test=test))
    assert p_value(*copies, quick(test=test)) == approx(alone)


@pytest.mark.parametrize("test", TESTS)
@given(runs, runs)
def test_p_ignores_the_order_of_agents_and_the_units(test, x, y):
    p = p_value(sample("a", x), sample("b", y), quick(test=test))
    other_units = [sample(name, 1000 - np.array(s) / 8) for name, s in (("a", y), ("b", x))]
    assert 0 < p <= 1
    assert p_value(*other_units, quick(test=test)) == approx(p)


@pytest.mark.parametrize("test", TESTS)
def test_constant_samples(test):
    def p(x, y):
        return p_value(sample("a", x), sample("b", y), quick(test=test))

    assert p([0.1] * 5, [0.1] * 7) == 1
    assert p([1] * 5, [2] * 5) == approx(2 / 252)
    assert p([1] * 3, [2] * 5) == approx(1 / 56)


def test_rounding_is_not_a_difference():
    assert p_value(sample("a", [0.1 + 0.2] * 9), sample("b", [0.3] * 9), quick()) == 1


def test_a_huge_gap_still_ties_with_its_mirror_image():
    a, b = sample("a", 1e7 + noise(0, 5)), sample("b", noise(1, 5))
    assert p_value(a, b, quick(test="permutation")) == approx(2 / 252)


def test_holm_by_hand():
    assert holm([0.01, 0.04, 0.03, 0.6]) == approx([0.04, 0.09, 0.09, 0.6])
    assert holm([math.nan, 0.02, 0.7]) == approx([math.nan, 0.06, 1], nan_ok=True)


@pytest.mark.parametrize(("pairs", "known"), [(1, [64, 26, 17, 9, 6]), (6, [99, 40, 27, 13, 8])])
def test_runs_needed_match_the_tables_of_power(pairs, known):
    assert [runs_needed(3 * d, 3, pairs) for d in (0.5, 0.8, 1, 1.5, 2)] == known


@given(st.integers(3, 500), st.integers(1, 3000))
def test_the_detectable_gap_has_a_power_of_80_percent(n, comparisons):
    gap, df = detectable_gap(n, comparisons, 0.05), 2 * n - 2
    power = stats.nct.sf(stats.t.isf(0.025 / comparisons, df), df, gap * math.sqrt(n / 2))
    assert power == approx(0.8, abs=1e-4)
    assert runs_needed(gap * 1.0001, 1, comparisons) == n


def test_a_pilot_sd_is_raised_to_its_upper_limit():
    assert Spread(2).cautious(10).sd == approx(2 * math.sqrt(9 / stats.chi2.ppf(0.2, 9)))


def test_power_at_the_extremes():
    assert detectable_gap(1) == math.inf
    assert runs_needed(1e-4) == approx(2 * (2.801585 / 1e-4) ** 2, rel=1e-5)
    with pytest.raises(UserError, match="must be positive"):
        runs_needed(0)


@pytest.mark.parametrize("level", [1e-3, 1e-6, 1e-9])
def test_two_paired_runs_in_a_large_family_have_a_detectable_gap(level):
    """On one degree of freedom, T = (Z + δ) / |Z'| exceeds a huge t when |Z'| < δ / t."""
    shift = Spread(1.0, tasks=0.5).detectable(error=1.0, runs=4, level=level)
    assert 2 * stats.norm.cdf(shift / stats.cauchy.isf(level / 2)) - 1 == approx(0.8)
