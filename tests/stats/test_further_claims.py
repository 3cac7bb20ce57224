"""Grids, new tasks and published figures."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from rlverdict.common.errors import UserError
from rlverdict.stats import analyse
from tests.stats.frames import frame, noise, quick, row

FIVE = np.arange(1.0, 6)
CELLS = {"g[x=0, y=0]": 0, "g[x=0, y=1]": 1, "g[x=1, y=0]": 2, "g[x=1, y=1]": 7}


def test_main_effects_and_the_interaction():
    found = analyse(frame(**{name: FIVE + up for name, up in CELLS.items()}), quick()).effects
    assert found["term"].tolist() == ["x", "y", "x × y"]
    assert found["estimate"].tolist() == approx([4, 3, 4])
    assert (found["high"] - found["estimate"]).tolist() == approx([1.499, 1.499, 2.998], abs=5e-4)
    assert found["p"][2] == approx(0.01211, abs=5e-6)
    assert found["p_adjusted"].tolist() == approx(found["p"] * [3, 2, 1])
    assert set(found["verdict"]) == {"better"}


def test_on_a_suite_the_cells_include_the_task():
    scores = frame(**{name: {"s": FIVE + up, "t": FIVE + 3 * up} for name, up in CELLS.items()})
    both = row(analyse(scores, quick(), normalised=True).effects, env="suite", term="x × y")
    error = np.sqrt(8 * 0.5 / 4)
    assert (both.estimate, both.high) == approx((8, 8 + error * stats.t.ppf(0.975, 32)))


def test_a_term_is_withheld_only_if_it_uses_a_lost_run():
    levels = {"g[net=[64, 64]]": FIVE, "g[net=[8]]": FIVE + 9, "g[net=None]": [*FIVE, "crash"]}
    found = analyse(frame(**levels), quick(lower_is_better=True))
    assert found.effects[["levels", "verdict"]].values.tolist() == [
        ["[8] vs [64, 64]", "worse"],
        ["None vs [64, 64]", "withheld"],
    ]
    assert found.sensitivity["estimate"].isna().all()


def test_no_effect_is_named_from_few_runs_or_without_spread():
    for runs in (FIVE[:4], np.ones(5)):
        [effect] = analyse(
            frame(**{"g[x=0]": runs, "g[x=1]": runs + 50}), quick()
        ).effects.itertuples()
        assert (effect.estimate, effect.verdict) == (50, "undecided")
    assert np.isnan([effect.low, effect.p]).all()


def test_paired_runs_give_a_paired_effect():
    a, b = noise(0, 6), noise(0, 6) + noise(1, 6) / 10
    found = analyse(frame(**{"g[x=0]": a, "g[x=1]": b}), quick(paired=True)).effects
    assert found["p"][0] == approx(stats.ttest_rel(a, b).pvalue)


@pytest.mark.parametrize("sign", [1, -1])
def test_even_runs_choose_and_odd_runs_measure(sign):
    def runs(even, odd):
        return sign * np.array([even, odd - 0.1, even, odd + 0.1])

    first = {"s": runs(0.9, 0.8), "t": runs(0.4, 0.4)}
    second = {"s": runs(0.5, 0.3), "t": runs(0.6, 0.7)}
    scores = frame(**{"g[x=0]": first, "g[x=1]": second})
    found = analyse(scores, quick(lower_is_better=sign < 0), normalised=True).sensitivity
    assert found["estimate"].tolist() == approx([0.05, 0.15, 0.25, 0.15])
    assert found["measure"].tolist()[:2] == ["tuning_gain", "per_task_gain"]
    assert found["high"][1] == approx(0.15 + np.sqrt(2 * 0.01 / 4) * stats.t.ppf(0.975, 2))


def suite_with(gaps):
    tasks = {str(task): noise(task, 5) for task in range(len(gaps))}
    ahead = {task: runs + gap for (task, runs), gap in zip(tasks.items(), gaps, strict=True)}
    return analyse(frame(a=ahead, b=tasks), quick(), normalised=True)


def test_new_tasks():
    found = suite_with([-0.1, 0.1, 0.2, 0.3, 0.5])
    pair = row(found.pairs, env="suite")
    assert (pair.tasks_low, pair.tasks_high) == approx((-0.0776, 0.4776), abs=5e-5)
    assert (pair.next_task_low, pair.next_task_high) == approx((-0.4801, 0.8801), abs=5e-5)
    assert pair.tasks_p_adjusted == approx(0.1161, abs=5e-5)
    assert (pair.tasks_verdict, pair.tasks_won) == ("undecided", 4)
    detail = suite_with([2, 3, 2, 3, 2]).verdicts[0].detail
    assert "a is better on average, if these tasks are a random sample" in detail
    assert "provisional, with fewer than 20 tasks" in detail


@pytest.mark.parametrize(("gaps", "verdict"), [([2, 3, 2, 3], ""), ([2] * 5, "undecided")])
def test_few_tasks_or_identical_gaps_name_no_winner(gaps, verdict):
    pair = row(suite_with(gaps).pairs, env="suite")
    assert pair.tasks_verdict == verdict and np.isnan([pair.tasks_low, pair.next_task_low]).all()


def test_few_runs_name_no_winner_on_new_tasks_either():
    ahead = {str(task): FIVE[:4] + 9 + task / 9 for task in range(5)}
    found = analyse(frame(a=ahead, b=dict.fromkeys(ahead, FIVE[:4])), quick(), normalised=True)
    assert found.pairs["tasks_p_adjusted"][0] < 0.001
    assert found.pairs["tasks_verdict"][0] == "undecided"


def test_atari_says_less_about_new_games(refdata):
    scores = pd.read_csv(refdata / "atari100k" / "scores.csv")
    scores = scores.rename(columns={"task": "env", "normalised_score": "score"})
    two = scores[scores["agent"].isin(["DIAMOND", "dreamerv3"])]
    pair = row(analyse(two, quick(baseline="dreamerv3"), normalised=True).pairs, env="suite")
    found = pair.difference, pair.p, pair.tasks_p_adjusted, pair.tasks_won
    assert found == approx((0.2725, 0.0054, 0.3042, 14), abs=5e-5)


OURS = 480 + 20 * stats.zscore(np.arange(10), ddof=1)


def against(*figures, ours=OURS):
    reported = [{"agent": "a", "mean": 490, "n": 5} | figure for figure in figures]
    return analyse(frame(a=ours), quick(reported=reported)).reproduction


def test_agreement_with_a_published_figure():
    found = against({"sd": 15, "margin": 30}, {"se": 15 / np.sqrt(5), "margin": 25})
    assert found["outcome"].tolist() == ["agrees", "inconclusive"]
    p = stats.ttest_ind_from_stats(480, 20, 10, 490, 15, 5, equal_var=False).pvalue
    assert found[["p", "p_adjusted"]].values[0] == approx([p, 2 * p])
    assert found[["low", "high"]].values[1] == approx([-26.62, 6.62], abs=0.005)
    assert found["high"][0] == approx(-10 + np.sqrt(85) * stats.t.ppf(0.95, 10.562), abs=1e-3)


def test_a_mean_without_a_spread_can_borrow_ours_but_not_its_degrees_of_freedom():
    [found] = against({"sd": "ours", "n": 30}).to_dict("records")
    reach = stats.t.ppf(0.95, 9) * 20 * np.sqrt(1 / 10 + 1 / 30)
    assert [found["sd"], found["low"], found["high"]] == approx([20, -10 - reach, -10 + reach])


def test_a_single_run_is_within_ours_if_they_all_scored_the_same_as_it():
    found = against({"n": 1, "mean": 500}, {"n": 1, "mean": 499}, ours=[500] * 10)
    assert found["outcome"].tolist() == ["within", "inconclusive"]


def test_other_outcomes():
    reach = stats.t.ppf(0.975, 9) * 20 * np.sqrt(1.1)
    single = [{"n": 1, "sd": 1, "mean": 480 + reach + more} for more in (-0.01, 0.01)]
    found = against({"mean": 600, "sd": 15}, *single)
    assert found["outcome"].tolist() == ["differs", "within", "outside"]
    assert against({"mean": 600, "sd": 1}, ours=OURS[:4])["outcome"][0] == "inconclusive"
    assert against({"sd": 15, "margin": 99}, ours=[*OURS, "crash"])["outcome"][0] == "withheld"
    for figure, message in ({}, "0.sd: add the"), ({"agent": "A1", "sd": 1}, "no agent 'A1'"):
        with pytest.raises(UserError, match=message):
            against(figure)


@pytest.mark.parametrize("last", ["g[a=1,b c=1]", "g[a=1][b c=1]", "g[b c=1, a=1]"])
def test_a_grid_is_known_however_its_names_are_spelt(last):
    names = ["g[a=0, b c=0]", "g[a=0, b c=1]", "g[a=1, b c=0]", last]
    cells = {name: np.arange(1, 6) + rise for name, rise in zip(names, (0, 1, 2, 7), strict=True)}
    effects = analyse(frame(**cells), quick()).effects
    assert effects["term"].tolist() == ["a", "b c", "a × b c"]
    assert effects["estimate"].tolist() == approx([4, 3, 4])
