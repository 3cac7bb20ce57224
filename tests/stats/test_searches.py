"""Several hyperparameter searches, each of which is one unit."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from rlverdict.common.errors import UserError
from rlverdict.stats import analyse, sample_efficiency
from tests.stats.frames import frame, noise, quick, row

MEANS = np.arange(1, 6)
RUNS = np.concatenate([MEANS - 0.5, MEANS + 0.5])


def searched(table, searches=5, agents="ab"):
    return table.assign(search=(table["run"] % searches).where(table["agent"].isin(list(agents))))


def test_the_search_is_the_unit():
    scores = frame(a=RUNS, b=RUNS + 2)
    found = analyse(searched(scores), quick())
    assert found.pairs["p"][0] == approx(0.08052, abs=5e-6)
    assert analyse(scores, quick()).pairs["p"][0] == approx(0.01114, abs=5e-6)
    a = row(found.summary, agent="a")
    assert (a.n, a.runs, a.searches, a.search_sd) == (5, 10, 5, approx(1.5))
    assert (a.mean_low, a.mean_high) == approx(stats.ttest_1samp(MEANS, 0).confidence_interval())
    assert "searches for each agent" in found.verdicts[0].detail


@pytest.mark.parametrize(
    ("searches", "agents", "headline"),
    [
        (1, "ab", "The configuration chosen for b is better than that chosen for a"),
        (1, "a", "b is better than the configuration chosen for a"),
        (2, "ab", "a against b is undecided"),
        (5, "ab", "b, tuned with this space and budget, is better than a"),
        (5, "a", "b is better than a, tuned with this space and budget"),
    ],
)
def test_the_sentence_claims_what_was_shown(searches, agents, headline):
    scores = searched(frame(a=RUNS, b=RUNS + 20), searches, agents)
    assert analyse(scores, quick()).verdicts[0].headline == headline


def test_one_search_changes_no_number():
    scores = frame(a={"x": noise(0, 6), "y": noise(1, 6)}, b={"x": noise(2, 6), "y": noise(3, 6)})
    plain, tuned = (analyse(t, quick(), normalised=True) for t in (scores, searched(scores, 1)))
    pd.testing.assert_frame_equal(plain.pairs, tuned.pairs)
    pd.testing.assert_frame_equal(*(x.summary.drop(columns="searches") for x in (plain, tuned)))


def test_on_a_suite_a_search_is_averaged_over_its_tasks():
    a, b = noise(0, 2, 10), noise(1, 2, 10) + 1
    scores = frame(a=dict(zip("xy", a, strict=True)), b=dict(zip("xy", b, strict=True)))
    a_units, b_units = (each.reshape(4, 5).mean(axis=0) for each in (a, b))
    both = analyse(searched(scores), quick(), normalised=True).pairs
    assert both["p"][0] == approx(stats.ttest_ind(a_units, b_units, equal_var=False).pvalue)

    # An untuned agent keeps its runs, in a stratum for each task.
    parts = np.array([a_units.var(ddof=1) / 5, *(b.var(axis=1, ddof=1) / 10 / 4)])
    df = parts.sum() ** 2 / (parts**2 / [4, 9, 9]).sum()
    expected = 2 * stats.t.sf(abs(a.mean() - b.mean()) / np.sqrt(parts.sum()), df)
    mixed = searched(scores, agents="a")
    assert analyse(mixed, quick(), normalised=True).pairs["p"][0] == approx(expected)
    by_ranks = analyse(mixed, quick(test="mann_whitney"), normalised=True).pairs["p"][0]
    assert 0 < by_ranks * 3003 == approx(round(by_ranks * 3003))  # 5 units against 10


def test_a_lost_run_withholds_the_verdict():
    found = analyse(searched(frame(a=["crash", *RUNS[1:]], b=RUNS + 20)), quick())
    assert found.pairs["verdict"][0] == "withheld"


def test_bands_resample_searches():
    runs = searched(frame(a=RUNS)).rename(columns={"score": "return"}).assign(step=1)
    means = frame(a=MEANS).rename(columns={"score": "return"}).assign(step=1)
    pd.testing.assert_frame_equal(*(sample_efficiency(t, quick()) for t in (runs, means)))


@pytest.mark.parametrize(
    ("search", "settings", "message"),
    [
        ([None, 1, 0, 1], {}, "only some runs of 'a' on 'x'"),
        ([0, 1, 0, 2], {}, "differ between 'x' and 'y'"),
        ([0, 1, 0, 1], {"paired": True}, "several searches"),
    ],
)
def test_mistakes_are_named(search, settings, message):
    scores = frame(a={"x": [1, 2], "y": [3, 4]}).assign(search=search)
    with pytest.raises(UserError, match=message):
        analyse(scores, quick(**settings), normalised=True)
