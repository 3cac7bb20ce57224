"""Thousands of runs, and more agents than can be compared in pairs."""

import tracemalloc

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from rlverdict.stats import analyse
from rlverdict.stats.improvement import improvements
from rlverdict.stats.sequential import decide_sequentially
from rlverdict.stats.significance import p_value
from tests.stats.frames import frame, noise, quick, row, sample


def with_peak_megabytes(function, *arguments):
    tracemalloc.start()
    try:
        return function(*arguments), tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def test_resamples_of_the_probability_of_improvement_are_not_all_held_at_once():
    """Under no difference, its variance is (2n + 1) / 12n² (Mann and Whitney 1947)."""
    n, settings = 400, quick(n_resamples=10_000)
    samples = {"a": sample("a", noise(0, n)), "b": sample("b", noise(1, n))}
    found, peak = with_peak_megabytes(improvements, samples, [("a", "b")], 1, settings)
    _, low, high = found["a", "b"]
    assert high - low == approx(2 * 1.96 * np.sqrt((2 * n + 1) / 12) / n, rel=0.05)
    assert peak < 2 * n * 10_000 * 4 / 1e6


def test_thousands_of_runs_that_never_overlap_improve_with_certainty():
    """The number of duels is beyond what float32 counts exactly."""
    n = 4_999
    samples = {"a": sample("a", 100 + noise(0, n)), "b": sample("b", noise(1, n))}
    assert improvements(samples, [("a", "b")], 1, quick(n_resamples=100))["a", "b"] == (1, 1, 1)


@pytest.mark.parametrize(
    ("test", "paired", "reference"),
    [
        ("permutation", False, stats.ttest_ind),
        ("mann_whitney", False, stats.mannwhitneyu),
        ("permutation", True, stats.ttest_rel),
    ],
)
def test_relabellings_in_blocks_give_the_large_sample_p(test, paired, reference):
    x, y = noise(0, 1_500), noise(1, 1_500)
    a, b = sample("a", x, paired=paired), sample("b", y, paired=paired)
    p, peak = with_peak_megabytes(p_value, a, b, quick(test=test, n_resamples=5_000))
    assert 0.05 < p == approx(reference(x, y).pvalue, abs=0.025)
    assert peak < 3_000 * 5_000 * 8 / 1e6


def test_many_pairs_are_all_tested_but_only_a_baseline_keeps_the_costly_intervals():
    scores = frame(**{f"agent{k}": noise(k, 10) + 10 * k for k in range(26)})
    found = analyse(scores, quick())
    assert found.pairs["verdict"].tolist() == ["worse"] * 325
    assert (found.pairs["prob_improvement"] == 0).all()
    assert found.pairs["prob_improvement_low"].isna().all()
    assert any("325 pairs" in note for note in found.notes)
    assert analyse(scores, quick(baseline="agent0")).pairs["prob_improvement_low"].notna().all()


def test_too_many_agents_for_all_pairs_need_a_baseline():
    scores = frame(**{f"agent{k}": [k] for k in range(151)})
    found = analyse(scores, quick())
    assert (len(found.summary), len(found.pairs)) == (151, 0)
    assert any("none was compared" in note for note in found.notes)
    assert len(analyse(scores, quick(baseline="agent0")).pairs) == 150


def test_a_sequential_design_keeps_no_paths_for_each_pair():
    scores = frame(**{f"agent{k}": noise(k, 5) for k in range(40)})
    state, peak = with_peak_megabytes(decide_sequentially, scores, quick(n_resamples=4_000))
    assert (state.looks_taken, len(state.decisions)) == (1, 780)
    assert peak < 780 * 4_000 * 8 / 1e6 / 2


def test_words_keep_their_meaning_with_thousands_of_runs():
    """1 - 0.05^(1/2000) = 0.15%, and the gap's interval is 900 ± 1.96 √(1/2000) = ±0.044."""
    spread = np.tile([-1.0, 1.0], 1_000)
    found = analyse(frame(a=1_000 + spread, b=[100] * 2_000), quick(n_resamples=100))
    assert "899.956 to 900.044" in found.verdicts[0].detail
    assert "corrected p < 1e-15" in found.verdicts[0].detail
    assert "up to 0.15% of runs" in " ".join(found.notes)
    assert row(found.summary, agent="a").n == 2_000
