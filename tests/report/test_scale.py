"""Results with too many agents, runs, environments or failures to show in full."""

import re

import numpy as np
import pandas as pd
import pytest

from rlverdict.report import plan_charts, render_page
from rlverdict.report.charts import PlottedEstimate, Points
from rlverdict.results.metadata import AgentMetadata, EnvMetadata
from rlverdict.results.tables import Result, Tables, table
from tests.report.examples import analysed, from_scores, marks, printed, with_facts

RUNS = np.arange(6.0)


def charts_of(result, analysis):
    return {chart.key: chart for chart in plan_charts(result, analysis)}


@pytest.fixture(scope="module")
def grid():
    """Forty combinations whose score rises with their rate, and a poor agent beside them."""
    rates = {f"q[rate={rate}]": rate for rate in range(40)}
    scores = {"random": RUNS - 50} | {name: RUNS + 10 * rate for name, rate in rates.items()}
    scores["q[rate=39]"] = [1e4] * 5 + [None]
    agents = [AgentMetadata(name=n, sweep="q", sweep_values={"rate": r}) for n, r in rates.items()]
    result = with_facts(from_scores(scores), agents=[AgentMetadata(name="random"), *agents])
    return result, analysed(result)


def test_figures_show_the_best_of_a_large_grid_and_the_agents_outside_it(grid):
    charts = charts_of(*grid)
    shown = ["random", *(f"q[rate={rate}]" for rate in range(30, 39))]
    for key in ("scores", "pairs"):
        assert charts[key].panels[0].y.categories == shown
        assert "Only 10 of 41 agents" in charts[key].legend_title


def test_the_sweep_shows_every_combination_in_the_colours_of_the_other_figures(grid):
    charts = charts_of(*grid)
    (plain,), named = marks(charts["sweep_q"], Points), marks(charts["sweep_q"], PlottedEstimate)
    assert len(plain.x) + len(named) == 40
    assert {mark.style for mark in named} < {mark.style for mark in marks(charts["scores"], Points)}


def test_the_terminal_leads_with_the_best_agent_that_lost_no_run(grid):
    text = printed(*grid)
    assert re.findall(r"rate=(\d+)", text)[:3] == ["38", "37", "36"]
    assert len(text.splitlines()) < 60


def test_the_lowest_cost_leads_where_lower_is_better(grid):
    text = printed(grid[0], analysed(grid[0], lower_is_better=True, baseline="random"))
    assert re.findall(r"^(random|q\S+) ", text, re.MULTILINE)[:2] == ["random", "q[rate=0]"]


def test_thousands_of_runs_are_drawn_at_even_ranks():
    scores = np.random.default_rng(0).permutation(1_991).astype(float)
    result = from_scores({"a": scores})
    chart = charts_of(result, analysed(result))["scores"]
    assert sorted(marks(chart, Points)[0].x) == list(range(0, 1_991, 10))
    assert "every run" not in chart.title


def test_a_rare_failure_is_not_buried_under_thousands():
    result = from_scores({"a": [1.0, *[None] * 2_000]})
    failures = [
        each.model_copy(update={"message": f"IndexError: {each.run}"})
        for each in result.metadata.failures
    ]
    failures[-1] = failures[-1].model_copy(update={"message": "MemoryError"})
    result = with_facts(result, failures=failures)
    analysis = analysed(result)
    page = render_page(result, analysis, [])
    assert page.count('class="failure"') == 2
    for text in (page, printed(result, analysis, width=200)):
        assert "IndexError: 1 (and 1,998 more runs like it)" in text
        assert "MemoryError" in text


def test_many_environments_get_bounded_figures_and_tables():
    envs = [f"env{k}" for k in range(70)]
    keys = pd.MultiIndex.from_product([list("abcde"), envs], names=["agent", "env"])
    scores = keys.to_frame(index=False).assign(run=0, status="ok", score=1.0)
    result = Result(Tables(table("scores", scores)), from_scores({}).metadata)
    result = with_facts(result, envs=[EnvMetadata(name=env) for env in envs])
    analysis = analysed(result)
    charts = charts_of(result, analysis)
    titles = [panel.title for key in ("scores", "scores__2") for panel in charts[key].panels]
    assert titles == envs[:60]
    assert "first 60 of 70" in charts["scores"].legend_title
    page = render_page(result, analysis, [])
    assert "the first 500 of 700 rows; see pairs.csv" in page
    assert page.count("<td>undecided</td>") == 500
