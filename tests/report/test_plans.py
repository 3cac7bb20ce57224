from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rlverdict.common.names import slug
from rlverdict.report import plan_charts, plan_training_chart
from rlverdict.report.charts import Bars, Line, PlottedEstimate, Points, ReferenceLine, RowNote
from rlverdict.report.palette import agent_styles
from rlverdict.report.plans.diagnostics import plan_diagnostics
from rlverdict.report.plans.thinning import mean_returns, running_sums
from rlverdict.results.metadata import AgentMetadata, EnvMetadata, GroupMetadata
from rlverdict.results.tables import Result, table
from tests.report.examples import analysed, from_scores, marks, trained, with_everything, with_facts


def planned(result, **settings):
    return {chart.key: chart for chart in plan_charts(result, analysed(result, **settings))}


def episodes(returns_by_run, length=10):
    rows = [
        ("a", "task", run, number, (number + 1) * length, value, length)
        for run, returns in enumerate(returns_by_run)
        for number, value in enumerate(returns)
    ]
    return table("episodes", rows)


def with_tables(result, **tables):
    return Result(replace(result.tables, **tables), result.metadata)


def test_scores_show_every_run_with_students_interval_and_count_failures():
    values = [3.0, 9.0, 4.0, 4.0, 7.5]
    chart = planned(from_scores({"a": [*values, None], "b": [1.0, 2.0]}))["scores"]
    assert sorted(marks(chart, Points)[0].x) == sorted(values)
    mean = marks(chart, PlottedEstimate)[0]
    expected = stats.t.interval(0.95, 4, np.mean(values), stats.sem(values))
    assert (mean.value, mean.low, mean.high) == pytest.approx((5.5, *expected))
    assert [note.text for note in marks(chart, RowNote)] == ["1/6 failed", "n = 2"]
    assert "unreliable" in chart.legend_title


def test_a_single_run_is_one_dot():
    chart = planned(from_scores({"a": [5.0]}))["scores"]
    assert [list(points.x) for points in marks(chart, Points)] == [[5]]
    assert not marks(chart, PlottedEstimate)
    assert "interval" not in chart.legend_title


def test_a_diverged_run_is_a_cross_at_the_floor():
    result = from_scores({"a": [5.0, 6.0, None]})
    result = with_tables(result, scores=result.tables.scores.replace("failed", "diverged"))
    runs, floored = marks(planned(result, floor=-1)["scores"], Points)
    assert (list(runs.x), list(floored.x), floored.style.marker) == ([5, 6], [-1], "x")


def test_charts_appear_only_where_there_is_data():
    assert list(planned(from_scores({"a": [1.0]}))) == ["scores"]
    curves = {"scores", "evaluation_curves", "training_curves", "pairs"}
    assert set(planned(trained(["a", "b"], ["x", "y"], runs=2))) == curves
    suite = {"aggregates", "profiles", "sample_efficiency", "improvement"}
    assert set(planned(trained(["a", "b"], ["x", "y"], runs=2, suite=True))) == curves | suite
    extras = {"regret", "policies", "tuning_history", "tuning_importances", "sweep_optql"}
    of_two_factors = {"effects_optql", "interactions_optql", "gains_optql"}
    assert set(planned(with_everything())) == curves | extras | of_two_factors


def test_keys_are_safe_file_stems(hostile):
    keys = [chart.key for chart in hostile[2]]
    assert len(set(keys)) == len(keys)
    assert all(key.replace("_", "").replace("-", "").isalnum() and key.isascii() for key in keys)
    assert f"sweep_{slug(hostile[0].metadata.agents[2].sweep)}" in keys


def test_an_agent_keeps_the_look_of_its_position_whatever_the_order_of_rows():
    result = trained(["a", "b", "c"], ["x", "y"], runs=2, suite=True)
    looks = set(agent_styles(result).values())
    shuffled = with_tables(result, scores=result.tables.scores[::-1])
    for key, chart in planned(shuffled).items():
        drawn = {mark.style for mark in marks(chart, Line | PlottedEstimate | Points)}
        assert drawn <= looks
        assert drawn or key == "pairs"


def test_a_hundred_agents_all_look_different():
    styles = agent_styles(from_scores({f"agent {n}": [1.0] for n in range(100)})).values()
    assert len({(style.colour, style.dash, style.marker) for style in styles}) == 100
    assert len({(style.colour, style.dash) for style in list(styles)[:28]}) == 28


@pytest.mark.parametrize(
    ("units", "label", "end"),
    [
        (["episodes", "episodes"], "Training episodes", 200),
        (["episodes", "steps"], "Environment steps", 50_000),
    ],
)
def test_curves_run_by_episodes_only_if_every_budget_does(units, label, end):
    result = trained(["a", "b"], runs=2, unit="episodes")
    agents = [AgentMetadata(name=a, budget={unit: 1}) for a, unit in zip("ab", units, strict=True)]
    charts = planned(with_facts(result, agents=agents))
    for chart in (charts["evaluation_curves"], charts["training_curves"]):
        assert chart.panels[0].x.label == label
        assert [line.x[-1] for line in marks(chart, Line)] == [end, end]
        assert "pointwise 95%" in chart.legend_title


def test_a_planner_is_a_level_line_at_its_score():
    result = with_everything()
    scores = result.tables.scores
    charts = planned(result)
    (rule,) = marks(charts["evaluation_curves"], ReferenceLine)
    assert rule.at == pytest.approx(scores["score"][scores["agent"] == "planner"].mean())
    assert rule.style.colour == agent_styles(result)["planner"].colour
    assert [rule.at for rule in marks(charts["training_curves"], ReferenceLine)][1:] == [520]
    assert not marks(charts["regret"], ReferenceLine)


def test_regret_grows_by_the_mean_shortfall_each_episode():
    result = with_tables(from_scores({"a": [1.0, 2.0]}), episodes=episodes([[1] * 333, [2] * 333]))
    assert plan_training_chart(result, analysed(result), "regret") is None
    known = with_facts(result, cells=[GroupMetadata(agent="a", env="task", optimal_return=5)])
    for chart, slope in [
        (planned(known)["regret"], 3.5),
        (plan_training_chart(result, analysed(result), "regret", optimal_return=2), 0.5),
        (plan_training_chart(result, analysed(result), "cumulative"), 1.5),
    ]:
        (line,) = marks(chart, Line)
        assert line.x[-1] == 333
        np.testing.assert_allclose(line.y, slope * line.x)


def test_a_curve_ends_where_most_of_its_runs_do():
    runs = episodes([[1] * 20, [1] * 20, [9] * 50])
    result = with_tables(from_scores({"a": [1.0, 1.0, 9.0]}), episodes=runs)
    (line,) = marks(plan_training_chart(result, analysed(result)), Line)
    assert line.x[-1] == 20


@given(st.lists(st.integers(-99, 99), min_size=1, max_size=450), st.integers(0, 99))
def test_thinning_looks_only_backwards_in_any_row_order(returns, seed):
    rows = episodes([returns]).sample(frac=1, random_state=seed)
    sums, means = running_sums(rows, None), mean_returns(rows, by_episodes=True)
    assert len(sums) <= 100
    assert sums["x"].iloc[-1] == means["x"].iloc[-1] == len(returns)
    assert sums["y"].tolist() == [sum(returns[: int(x)]) for x in sums["x"]]
    ends = [0, *means["x"].astype(int)]
    expected = [np.mean(returns[ends[i] : ends[i + 1]]) for i in range(len(means))]
    np.testing.assert_allclose(means["y"], expected)


def test_sample_efficiency_ends_at_the_iqm_of_the_normalised_scores():
    result = trained(["a"], ["x", "y"], runs=4, suite=True)
    highs = {env.name: env.normalise[1] for env in result.metadata.envs}
    scores = result.tables.scores
    (line,) = marks(planned(result)["sample_efficiency"], Line)
    expected = stats.trim_mean(scores["score"] / scores["env"].map(highs), 0.25)
    assert line.y[-1] == pytest.approx(expected)


def test_no_suite_curve_is_drawn_from_part_of_the_suite():
    result = trained(["a"], ["x", "y", "z"], runs=2, suite=True)
    evaluations, no_episodes = result.tables.evaluations, table("episodes")
    partial = evaluations[evaluations["env"] != "z"]
    charts = planned(with_tables(result, evaluations=partial, episodes=no_episodes))
    assert "sample_efficiency" not in charts
    assert len(charts["evaluation_curves"].panels) == 2


def test_the_matrix_reads_row_against_column():
    base = np.arange(10.0)
    result = from_scores({"low": base, "high": base + 100, "broken": [*base, None]})
    chart = planned(result)["pairs"]
    cells = chart.panels[0].cells
    assert cells.texts[0] == ["", "−100", "–"]
    assert cells.texts[1] == ["+100", "", "–"]
    meaning = {key.style.colour: key.style.label for key in chart.legend}
    verdicts = [
        meaning[cells.scale.colours[int(cells.values[at])]] for at in [(0, 1), (1, 0), (2, 0)]
    ]
    assert verdicts == ["worse", "better", "withheld"]
    against_one = planned(result, baseline="low")["pairs"].panels[0]
    assert (against_one.y.categories, against_one.x.categories) == (["high", "broken"], ["low"])


def test_separate_environments_are_tallied():
    base = np.arange(10.0)
    gaps = {"x": 50, "y": 50, "z": -50, "w": 0}
    parts = [from_scores({"a": base + gap, "b": base}, env) for env, gap in gaps.items()]
    result = with_tables(parts[0], scores=pd.concat([part.tables.scores for part in parts]))
    result = with_facts(result, envs=[EnvMetadata(name=env) for env in gaps])
    assert planned(result)["pairs"].panels[0].cells.texts == [["", "2–1"], ["1–2", ""]]


def test_tuning_sweeps_and_policies_show_their_facts():
    result = with_everything()
    charts, (study,) = planned(result), result.metadata.tuning
    (best,) = marks(charts["tuning_history"], Line)
    assert best.y[-1] == max(t.score for t in study.trials if t.state == "complete")
    complete, pruned, rerun, chosen = marks(charts["tuning_history"], Points)
    assert [line.at for line in marks(charts["tuning_history"], ReferenceLine)] == [16]
    assert (rerun.x, list(rerun.y)) == ([16], [401.5])
    assert (len(complete.x), len(pruned.x), chosen.x) == (12, 4, [16])
    assert marks(charts["tuning_importances"], Bars)[0].lengths == [0.8, 0.2]

    means = result.tables.scores.groupby("agent")["score"].mean()
    by_rate = charts["sweep_optql"]
    assert by_rate.panels[0].x.categories == ["0.01", "0.1"]
    expected = [means[f"optql[rate={rate},gamma=0.9]"] for rate in (0.01, 0.1)]
    assert marks(by_rate, Line)[0].y[:3] == pytest.approx([*expected, np.nan], nan_ok=True)

    grid = charts["policies"].panels[0].cells
    assert (grid.texts[0][0], grid.texts[0][9], grid.texts[2][4]) == ("→", "↓", "")
    assert grid.values[4, 9] == 500
    assert np.isnan(grid.values[2, 4])


def test_the_best_trial_so_far_falls_when_scores_are_costs():
    result = with_everything()
    (study,) = result.metadata.tuning
    (best,) = marks(planned(result, lower_is_better=True)["tuning_history"], Line)
    assert best.y[-1] == min(trial.score for trial in study.trials if trial.state == "complete")


def test_logged_scalars_are_the_quartiles_of_each_runs_mean_over_a_stretch():
    """Two values of a run fall in each stretch, and one run's loss explodes."""
    rows = [
        ("a", "task", run, "loss", step, level + step)
        for run, level in enumerate([0, 10, 20, 30, 1e9])
        for step in range(1, 101)
    ]
    rows += [("a", "task", 0, "entropy", 5, 0.5), ("a", "task", 0, "entropy", 9, np.nan)]
    result = with_tables(from_scores({"a": [1.0], "b": [1.0]}), scalars=table("scalars", rows))
    (chart,) = plan_diagnostics(result)
    assert [panel.title for panel in chart.panels] == ["loss", "entropy"]
    assert [key.style.label for key in chart.legend] == ["a"]
    (loss,), (entropy,) = marks(chart, Line), marks(chart, Line, panel=1)
    assert list(loss.x) == list(range(2, 101, 2))
    for drawn, level in [(loss.low, 10), (loss.y, 20), (loss.high, 30)]:
        np.testing.assert_allclose(drawn, level + loss.x - 0.5)
    assert (list(entropy.x), list(entropy.y)) == ([5], [0.5])
    assert chart.panels[1].y.limits == pytest.approx((0.45, 0.55))


def test_figures_of_survivors_say_so():
    assert "surviving runs" in planned(from_scores({"a": [1.0, 2.0, None]}))["scores"].legend_title
    assert "surviving" not in planned(from_scores({"a": [1.0, 2.0]}))["scores"].legend_title


def test_short_episodes_do_not_bias_the_ends_of_a_training_curve():
    """Three runs end an episode every 100 steps and two every 300, so the mean is always -180."""
    rows = [
        ("a", "task", run, number, (number + 1) * length, -length, length)
        for run, length in enumerate([100, 100, 100, 300, 300])
        for number in range(1000 // length)
    ]
    result = with_tables(from_scores({"a": [0.0] * 5}), episodes=table("episodes", rows))
    (line,) = marks(planned(result)["training_curves"], Line)
    assert (line.x[0], line.x[-1]) == (300, 1000)
    np.testing.assert_allclose(line.y, -180)


def test_tuning_panels_in_one_unit_share_their_axis():
    result = with_everything()
    (study,) = result.metadata.tuning
    trials = [trial.model_copy(update={"score": -5.0}) for trial in study.trials]
    poor = study.model_copy(update={"agent": "planner", "trials": trials})
    panels = planned(with_facts(result, tuning=[study, poor]))["tuning_history"].panels
    ((low, high),) = {panel.y.limits for panel in panels}
    assert low < -5 < study.tuning_score < high
