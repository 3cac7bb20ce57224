"""Bounds that hold for any distribution, and p-values that allow for looking again."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

from rlverdict.stats import analyse
from rlverdict.stats.certified import lower_bound, mean_bounds, runs_to_certify, weighted_mean_cdf
from rlverdict.stats.sequential import decide_sequentially
from tests.stats.frames import frame, noise, quick, row

Q = 0.0125
UNIT = quick(bounds=[0, 1])


def test_worked_values():
    assert weighted_mean_cdf(np.array([0, 0.5, 1]))(0.25) == approx(0.125)
    found = analyse(frame(a=[1] * 10, b=[1] * 8 + [0] * 2), UNIT).summary
    assert found["bound_low"].tolist() == approx([0.645195, 0.400961], abs=1e-6)
    a = row(analyse(frame(a=[0.6, 0.7, 0.8, 0.9, 1], b=[0] * 5), UNIT).summary, agent="a")
    assert (a.bound_low, a.bound_high) == approx((0.327717, 0.947346), abs=1e-6)


@pytest.mark.parametrize(("n", "certified"), [(6, False), (7, True)])
@pytest.mark.parametrize("lower_is_better", [False, True])
def test_ones_against_zeros_are_certified_from_seven_runs(n, certified, lower_is_better):
    found = analyse(
        frame(a=[1] * n, b=[0] * n), quick(bounds=[0, 1], lower_is_better=lower_is_better)
    )
    assert found.pairs["verdict"][0] == ("worse" if lower_is_better else "better")
    assert found.pairs["certified"][0] == certified
    assert ("assuming these runs show how often" in found.verdicts[0].detail) != certified


@given(st.integers(1, 300), st.data())
def test_zeros_and_ones_give_clopper_and_pearsons_bounds(n, data):
    ones = data.draw(st.integers(0, n))
    expected = stats.binomtest(ones, n).proportion_ci(1 - 2 * Q)
    assert mean_bounds(1.0 * (np.arange(n) < ones), 0, 1, Q) == approx(expected, abs=1e-9)


@given(st.lists(st.floats(-3, 5).map(lambda x: round(x, 2)), min_size=1, max_size=30))
def test_the_bound_is_a_quantile_of_dirichlet_weighted_means(scores):
    means = np.random.default_rng(0).dirichlet(np.ones(len(scores) + 1), 4000) @ [-4, *scores]
    assert (means < lower_bound(np.array(scores), -4, 0.2)).mean() == approx(0.2, abs=0.03)


def test_the_runs_that_a_gap_needs():
    assert [runs_to_certify(share, Q) for share in (0.5, 0.3, 0.2, 0.1)] == [11, 17, 25, 46]
    found = analyse(frame(a=[9] * 5, b=[1] * 5), quick(bounds=[0, 10], min_gap=2))
    assert "at least 25 runs" in found.verdicts[0].detail


@pytest.mark.parametrize(("n", "share"), [(29, "9.8%"), (59, "5%"), (299, "1%")])
def test_an_uncertified_winner_gets_the_rule_of_three(n, share):
    found = analyse(frame(a=noise(0, n) + 9, b=noise(1, n)), quick())
    assert f"none of {n} runs showed could still affect {share} of" in found.verdicts[0].detail


@pytest.mark.parametrize("bounds", [None, [0, None]])
def test_bounds_are_never_inferred(bounds):
    found = analyse(frame(a=[1] * 9, b=[0] * 9), quick(bounds=bounds))
    assert found.pairs["certified"].isna().all()
    assert found.summary[["bound_low", "bound_high"]].isna().all(axis=None)


def test_the_level_is_shared_by_cells_and_looks():
    def q(scores, **options):
        return analyse(scores, UNIT, **options).summary["bound_low"][0] ** 10

    two = frame(a=[1] * 10, b=[0] * 10)
    assert q(frame(a=[1] * 10, b=[0] * 10, c=[0] * 10)) == approx(0.05 / 6)
    assert q(two, looks_taken=3) == approx(Q / 12)
    assert q(two, sequential=decide_sequentially(two, UNIT)) == approx(Q / 5)


def test_a_suite_matches_runs_by_label():
    rising = np.linspace(0, 1, 8)
    scores = frame(a={"x": rising, "y": 10 * rising[::-1]}, b={"x": [0] * 8, "y": [0] * 8})
    options = {"settings": UNIT, "references": {"x": (0, 1), "y": (0, 10)}}
    assert analyse(scores, **options).summary["bound_low"][0] == approx(0.5 * Q ** (1 / 8))
    for unmatched in (scores.drop(columns="run"), scores[1:]):
        found = analyse(unmatched, **options)
        assert np.isnan(found.summary["bound_low"][0])
        assert found.pairs["certified"].isna().tolist() == [True, False, False]


def test_a_crash_leaves_no_bounds():
    found = analyse(frame(a=[1] * 9 + ["crash"], b=[0] * 10), UNIT)
    assert np.isnan(found.summary["bound_low"][0]) and not found.pairs["certified"][0]


@pytest.mark.parametrize(("looks", "survives"), [(2, True), (6, False)])
def test_a_later_look_multiplies_p(looks, survives):
    scores = frame(a=range(5, 15), b=range(10))
    found = analyse(scores, quick(), looks_taken=looks)
    p = stats.ttest_ind(range(5, 15), range(10)).pvalue
    assert found.pairs[["p_adjusted", "p_looks"]].values[0] == approx([p, looks * (looks + 1) * p])
    [verdict] = found.verdicts
    assert verdict.verdict == "better" and "n_fit: auto" in verdict.detail
    assert ("the winner survives" in verdict.detail) == survives
    assert ("but not once" in verdict.headline) != survives
