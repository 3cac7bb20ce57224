import numpy as np
import pandas as pd
import pytest
from scipy import stats

from rlverdict.common.errors import UserError
from rlverdict.stats import StatisticsSettings, analyse
from rlverdict.stats.study import Study
from tests.stats.frames import quick


def frame(**agents):
    rows = [(name, run, s) for name, own in agents.items() for run, s in enumerate(own)]
    return pd.DataFrame(rows, columns=["agent", "run", "score"])


def pair(scores, **values):
    return analyse(scores, quick(**{"paired": True, **values})).pairs.iloc[0]


@pytest.mark.parametrize("n", range(3, 11))
def test_paired_tests_equal_scipys_whatever_the_order_of_the_rows(n):
    a, b = np.random.default_rng(n).normal(size=(2, n))
    scores = frame(a=a, b=b).sample(frac=1, random_state=n).sort_values("agent", kind="stable")
    row, expected = pair(scores), stats.ttest_rel(a, b)
    assert (row.p, row.low, row.high) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval())
    )
    flips = stats.permutation_test([a - b], np.mean, permutation_type="samples")
    assert pair(scores, test="permutation").p == pytest.approx(flips.pvalue)


def test_pairing_finds_a_small_gap_under_large_shared_noise():
    rng = np.random.default_rng(0)
    shared = rng.normal(0, 50, 12)
    scores = frame(a=shared + 1 + rng.normal(0, 0.3, 12), b=shared)
    assert (pair(scores).verdict, pair(scores, paired=False).verdict) == ("better", "undecided")
    assert "paired t tests" in analyse(scores, StatisticsSettings(paired=True)).methods


def test_the_detectable_gap_has_the_stated_power():
    a, b = np.random.default_rng(1).normal(size=(2, 8))
    shift = pair(frame(a=a, b=b)).detectable_gap / stats.sem(a - b)
    assert stats.nct.sf(stats.t.ppf(0.975, 7), 7, shift) == pytest.approx(0.8)


def test_a_constant_gap_has_the_p_of_as_many_coin_tosses():
    assert pair(frame(a=np.arange(6) + 1, b=np.arange(6))).p == 2 / 64
    assert pair(frame(a=np.arange(6), b=np.arange(6))).p == 1


def test_a_lost_run_takes_its_partner_along_and_withholds_the_verdict():
    row = pair(frame(a=[np.nan, 2, 4, 7], b=[100, 1, 2, 4]))
    assert (row.verdict, row.difference) == ("withheld", 2)


def test_what_cannot_be_paired_is_refused():
    with pytest.raises(UserError, match="same runs"):
        pair(frame(a=[1, 2, 3], b=[1, 2]))
    with pytest.raises(UserError, match="unpaired"):
        StatisticsSettings.parse({"paired": True, "test": "mann_whitney"})


def test_runs_that_are_numbered_by_their_scores_cannot_be_paired():
    scores, settings = frame(a=[1, 2, 3], b=[2, 3, 5]), StatisticsSettings(paired=True)
    with pytest.raises(UserError, match="those of 'b' have no labels"):
        Study(scores, settings, unlabelled=["b"])
