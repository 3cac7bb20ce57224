"""Further scores, and the lower tail."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

from rlverdict.common.errors import UserError
from rlverdict.stats import analyse
from rlverdict.stats.sequential import decide_sequentially
from tests.stats.frames import frame, noise, quick, row

NEVER = 999
TIMES = frame(a=[20, 30, 40, 50, NEVER], b=[60, 80, NEVER, NEVER, NEVER])


def curves(times, last=100):
    """Each run's return is 1 from its time on."""
    table = times.merge(pd.DataFrame({"step": range(10, last + 1, 10)}), how="cross")
    return table.assign(**{"return": 1.0 * (table["step"] >= table["score"])})


def with_metric(scores, evaluations=None, settings=None, **metric):
    settings = quick(metrics={"m": metric}, **settings or {})
    return analyse(scores, settings, evaluations=evaluations, normalised=True)


def test_steps_to_a_threshold_with_runs_that_never_reach_it():
    found = with_metric(TIMES, curves(TIMES), steps_to=1)
    a, b = found.metric_summary.itertuples()
    assert (a.mean, b.mean, a.horizon) == (48, 88, 100)
    assert (a.reached, a.reached_low, a.reached_high) == approx((0.8, 0.2836, 0.9949), abs=5e-5)
    assert found.metric_pairs["p"][0] == approx(16 / 252)
    assert with_metric(TIMES, curves(TIMES), steps_to=2).metric_pairs["p"][0] == 1


def test_holding_counts_the_evaluation_that_completes_it():
    returns = [1, 0, 1, 1, 1, 0]
    evaluations = pd.DataFrame({"agent": "a", "env": "env", "run": 0, "return": returns})
    evaluations["step"] = range(1, 7)
    found = [with_metric(frame(a=[0]), evaluations, steps_to=1, hold=k) for k in (1, 2, 3, 4)]
    assert [each.metric_scores["score"][0] for each in found] == [1, 4, 5, 6]
    assert [each.metric_summary["reached"][0] for each in found] == [1, 1, 1, 0]
    costs = with_metric(frame(a=[0]), evaluations, {"lower_is_better": True}, steps_to=0)
    assert costs.metric_scores["score"][0] == 2


def test_only_shared_steps_count_and_no_run_is_dropped():
    evaluations = curves(TIMES).query("(agent == 'a' or step in [40, 80]) and (run or step < 70)")
    evaluations = evaluations.query("not (agent == 'a' and run == 1)")
    scores = TIMES.assign(score=TIMES["score"].mask(TIMES.index == 1))  # it diverged
    found = with_metric(scores, evaluations, steps_to=1)
    assert found.metric_scores["score"].tolist() == [40, 80, 40, 80, 80, *[80] * 5]
    assert found.metric_summary["reached"].tolist() == [0.6, 0.2]
    assert (found.pairs["verdict"][0], found.metric_pairs["verdict"][0]) == (
        "withheld",
        "undecided",
    )
    crashed = with_metric(frame(a=["crash", *[1] * 4], b=[1] * 5), curves(TIMES), steps_to=1)
    assert crashed.metric_pairs["verdict"][0] == "withheld"


def test_on_a_suite_times_are_shares_of_each_horizon():
    times = frame(a={"x": [10] * 5, "y": [20] * 5}, b={"x": [50] * 5, "y": [NEVER] * 5})
    found = with_metric(times, curves(times).query("env == 'x' or step <= 50"), steps_to=1)
    assert found.metric_summary["mean"].tolist() == approx([0.25, 0.75, 10, 50, 20, 50])
    assert found.metric_pairs["verdict"].tolist() == ["better"] * 3
    assert found.metric_pairs["comparisons"].tolist() == [1, 2, 2]


def test_an_agent_without_a_curve_is_left_out():
    scores = pd.concat([TIMES, frame(planner=[1] * 5)])
    found = with_metric(scores, curves(TIMES), {"baseline": "planner"}, steps_to=1)
    assert found.metric_summary["agent"].tolist() == ["a", "b"] and found.metric_pairs.empty
    assert "Left out of m for want of evaluations during training: planner." in found.notes


def episodes(successes, column):
    rows = [
        ("a", "env", run, step, episode < count if step == 2 else None)
        for run, count in enumerate(successes)
        for step in (1, 2)
        for episode in range(4)
    ]
    return pd.DataFrame(rows, columns=["agent", "env", "run", "step", column])


@pytest.mark.parametrize("column", ["won", "info.won.last"])
def test_a_value_from_info_is_averaged_within_the_run(column):
    scores, evaluations = frame(a=range(5)), episodes([4, 3, 3, 2, 0], column)
    for bounds, high in (None, 1.0708), ([0, 1], 1):
        [a] = with_metric(
            scores, evaluations, info="won", bounds=bounds
        ).metric_summary.itertuples()
        assert (a.n, a.mean, a.mean_low, a.mean_high) == approx((5, 0.6, 0.1292, high), abs=5e-5)
    by_run = with_metric(scores.assign(**{column: [1, 0.75, 0.75, 0.5, 0]}), info="won")
    assert by_run.metric_summary["mean_low"][0] == approx(0.1292, abs=5e-5)


def test_mistakes_are_named():
    scores, evaluations = frame(a=range(5)), episodes([4, 3, 3, 2, 0], "won")
    lacking = evaluations.assign(won=evaluations["won"].mask(evaluations.index == 14))
    for table, metric, message in [
        (lacking, {"info": "won"}, "m.info: an episode of run 1 of 'a' on 'env' has no number"),
        (evaluations, {"info": "lost"}, "no values of 'lost'"),
        (evaluations, {"info": "won", "bounds": [0, 0.5]}, r"m.bounds: 'a' has a score of 1 "),
        (None, {"steps_to": 1}, "m.steps_to: needs evaluations"),
        (None, {"below": {"other": 1}}, "m.below.other: there is no environment"),
        (None, {"below": 1, "info": "won"}, "exactly one of"),
        (None, {"below": 1, "hold": 2}, "belongs to steps_to"),
    ]:
        with pytest.raises(UserError, match=message):
            with_metric(scores, table, **metric)


def test_metrics_are_one_family_and_p_all_adds_the_main_score():
    scores = frame(a=noise(0, 8), b=noise(1, 8) + 1)
    scores = scores.assign(x=noise(2, 16) + 2 * (scores["agent"] == "a"), y=noise(3, 16))
    found = analyse(scores, quick(metrics={"x": {"info": "x"}, "y": {"info": "y"}}))
    main, x, y = (
        stats.ttest_ind(scores[key][:8], scores[key][8:], equal_var=False).pvalue
        for key in ("score", "x", "y")
    )
    assert 3 * x < 2 * main < y
    assert found.metric_pairs["p_adjusted"].tolist() == approx([2 * x, y])
    assert found.metric_pairs["p_all"].tolist() == approx([3 * x, y])
    assert found.pairs[["p_adjusted", "p_all"]].values[0] == approx([main, 2 * main])


def test_runs_below_a_score_get_fishers_test():
    found = with_metric(frame(a=[0, 0, 0, 0, 1], b=[0, 0, 1, 1, 1]), below=1)
    assert found.metric_summary["mean"].tolist() == approx([0.8, 0.4])
    assert found.metric_pairs["p"][0] == approx(0.5238, abs=5e-5)
    floored = with_metric(frame(a=[np.nan] * 6, b=[2] * 7), None, {"floor": 0}, below=1)
    assert floored.metric_pairs["verdict"][0] == "worse"


def test_under_a_sequential_design_nothing_further_names_a_winner():
    agents = {f"g[k={k}]": {t: noise(k, 5) + 30 * k + int(t) * k for t in "12345"} for k in (0, 1)}
    reported = {"agent": "g[k=0]", "env": "1", "mean": 50, "sd": 1, "n": 5}
    scores, settings = frame(**agents), quick(metrics={"m": {"below": 15}}, reported=reported)
    state = decide_sequentially(scores, settings, normalised=True)
    for sequential, verdict, outcome in (
        (None, "worse", "differs"),
        (state, "undecided", "inconclusive"),
    ):
        found = analyse(scores, settings, normalised=True, sequential=sequential)
        assert found.pairs["verdict"][0] == "worse"
        assert found.metric_pairs["verdict"][0] == found.pairs["tasks_verdict"][0] == verdict
        assert found.effects["verdict"][0] == verdict.replace("worse", "better")
        assert found.reproduction["outcome"][0] == outcome
    assert found.pairs[["p_looks", "p_all"]].isna().all(axis=None)


def test_the_lower_tail():
    def tail(scores, **settings):
        return row(analyse(frame(a=scores), quick(tail_share=0.25, **settings)).summary, agent="a")

    ten = tail(range(1, 11))
    assert ten.cvar == approx(1.8) and ten.cvar_unreliable
    assert 1 <= ten.cvar_low < 1.8 < ten.cvar_high
    assert tail(range(1, 11), lower_is_better=True).cvar == approx(9.2)
    assert tail([np.nan, 5, 6, 7], floor=-1).cvar == -1
    assert np.isnan(tail(["crash", 5, 6, 7]).cvar)
    assert not tail(range(40)).cvar_unreliable


@given(st.lists(st.integers(-9, 9), min_size=1, max_size=12), st.integers(1, 20))
def test_the_tail_is_the_mean_of_the_lowest_copies(scores, twentieths):
    found = analyse(frame(a=scores), quick(tail_share=twentieths / 20)).summary["cvar"][0]
    assert found == approx(np.sort(np.repeat(scores, 20))[: twentieths * len(scores)].mean())


def test_one_evaluation_without_a_return_delays_only_its_own_run():
    evaluations = curves(TIMES)
    lost = evaluations.eval("agent == 'a' and run == 0 and step in [20, 30, 100]")
    evaluations["return"] = evaluations["return"].mask(lost)
    found = with_metric(TIMES, evaluations, steps_to=1).metric_scores
    assert found["score"].tolist() == [40, 30, 40, 50, 100, 60, 80, 100, 100, 100]


def test_an_agent_that_always_diverges_early_leaves_the_horizon_alone():
    scores = pd.concat([TIMES, frame(c=[np.nan] * 5)])
    evaluations = curves(scores).query("agent != 'c' or step <= 20")
    summary = with_metric(scores, evaluations, steps_to=1).metric_summary
    assert summary["mean"].tolist() == [48, 88, 100]


def test_evaluations_that_do_not_fit_the_scores_are_named():
    for table, message in [
        (curves(TIMES).drop(columns="return"), "needs a column 'return'"),
        (curves(TIMES).drop(columns="step"), "needs a column 'step'"),
        (curves(TIMES).drop(columns="env"), "Label them alike"),
        (curves(TIMES).astype({"run": str}), "Label them alike"),
    ]:
        with pytest.raises(UserError, match=message):
            with_metric(TIMES, table, steps_to=1)


@pytest.mark.parametrize(("are_costs", "side"), [(False, "below"), (True, "above")])
def test_the_methods_name_the_side_of_the_threshold_that_was_counted(are_costs, side):
    low, high = (dict.fromkeys("xy", level + noise(0, 5) / 99) for level in (0.1, 0.9))
    found = with_metric(frame(a=low, b=high), settings={"lower_is_better": are_costs}, below=0.5)
    assert f"scored {side} a normalised score of 0.5" in found.methods


def test_steps_to_refuses_agents_that_were_rarely_evaluated_at_one_step():
    table = curves(TIMES)
    table["step"] += (table["agent"] == "b") & table["step"].between(20, 90)
    with pytest.raises(UserError, match="share 2 evaluation steps"):
        with_metric(TIMES, table, steps_to=1)


@pytest.mark.parametrize(("floor", "is_noted"), [(0, True), (-900, False)])
def test_a_floor_that_rewards_diverging_is_pointed_out(floor, is_noted):
    scores = frame(a=[np.nan, -200, -210, -190, -205], b=[-200, -201, -202, -203, -204])
    found = analyse(scores, quick(floor=floor))
    assert ("diverging can pay" in " ".join(found.notes)) == is_noted


def test_a_published_run_is_set_against_our_runs_and_not_our_searches():
    scores = frame(a=[90, 110] * 10).assign(search=np.arange(20) // 4)  # each search averages 100
    reported = [{"agent": "a", "mean": 113, "n": 1, "source": "x"}]
    [found] = analyse(scores, quick(reported=reported)).reproduction.itertuples()
    assert found.outcome == "within"
    assert found.high == approx(-13 + stats.t.ppf(0.975, 4) * 10 * np.sqrt(20 / 19))
