"""The threats to a study, and the sections that only some studies have."""

from dataclasses import replace

import numpy as np

from rlverdict.report import plan_charts, render_page
from rlverdict.report.charts import PlottedEstimate
from rlverdict.report.threats import threats
from rlverdict.results.metadata import (
    AgentMetadata,
    EnvMetadata,
    GroupMetadata,
    ResultMetadata,
    TrialMetadata,
    TuningMetadata,
    Withheld,
)
from rlverdict.results.tables import Result, Tables, table
from tests.report.examples import HOSTILE, analysed, from_scores, marks, printed, with_facts
from tests.stats.frames import frame

LOW, HIGH = np.linspace(0, 0.1, 10), np.linspace(0.9, 1, 10)


def cures(result, **settings):
    found = threats(result, analysed(result, **settings))
    return {threat.name: (threat.lines, threat.cost) for threat in found}


def suite(agents, n_tasks):
    tasks = [f"t{task}" for task in range(n_tasks)]
    scores = frame(**{name: dict.fromkeys(tasks, runs) for name, runs in agents.items()})
    metadata = ResultMetadata(
        name="suite",
        agents=[AgentMetadata(name=name) for name in agents],
        envs=[EnvMetadata(name=task, normalise=(0, 1)) for task in tasks],
    )
    return Result(Tables(table("scores", scores)), metadata)


def test_only_the_threats_that_apply_are_listed():
    apart = from_scores({"a": HIGH, "b": LOW})
    assert list(cures(apart)) == ["Rare failures"]
    assert "at least 25 runs" in cures(apart)["Rare failures"][1]
    assert cures(apart, bounds=(0, 1)) == {}
    assert cures(apart, bounds=(0, 10), min_gap=1)["Rare failures"][0] == ["n_fit: 46"]
    assert cures(with_facts(from_scores({"a": LOW, "b": LOW}), seed=3)) == {
        "Looking again": (["n_fit: auto", "seed: 4"], "5 to 25 new runs each")
    }
    assert cures(suite({"a": HIGH, "b": LOW}, 3), bounds=(0, 1))["Other tasks"][1] == "40 runs"


def test_one_search_is_a_threat_with_the_cost_of_four_more():
    result = from_scores({"a": HIGH, "b": LOW})
    trials = [
        TrialMetadata(number=k, state="complete", score=0, parameters={}, confirmed_score=score)
        for k, score in enumerate([1, 1, None])
    ]
    known = {"agent": "a", "n_fit": 2, "n_confirm": 3, "trials": trials}
    tuned = Result(
        replace(result.tables, scores=result.tables.scores.assign(search=0)), result.metadata
    )
    tuned = with_facts(
        tuned, tuning=[TuningMetadata.model_construct(**known)], experiment={"n_fit": 8}
    )
    lines, cost = cures(tuned)["Tuning luck"]
    assert lines == ["tuning: {searches: 5}", "n_fit: 10"] and "48 tuning runs" in cost


def test_every_further_section_keeps_names_as_text():
    name = HOSTILE[0]
    agents = {f"{name}[x={x}, y={y}]": LOW + x * y for x in (0, 1) for y in (0, 1)}
    result = suite(agents, 5)
    reported = {"agent": next(iter(agents)), "env": "t0", "mean": 0, "n": 1, "source": name}
    settings = {"metrics": {name: {"below": 0.5}}, "reported": [reported], "tail_share": 0.5}
    analysis = analysed(result, **settings, bounds=(0, 2))
    charts = plan_charts(result, analysis)
    page = render_page(result, analysis, charts).partition("<script id=")[0]
    assert "<img" not in page
    for title in (
        "Metrics",
        "New tasks",
        "Published",
        "Effects",
        "Certified bounds",
        "The worst 50% of runs",
    ):
        assert f">{title}</h" in page
    by_kind = {chart.key.partition("_")[0]: chart for chart in charts}
    for kind, values in {"effects": [0.5, 0.5], "interactions": [1], "gains": [0.75, 0]}.items():
        np.testing.assert_allclose([m.value for m in marks(by_kind[kind], PlottedEstimate)], values)
    assert [m.value for m in marks(by_kind["metric"], PlottedEstimate)] == [1, 1, 1, 0]


def test_the_reason_for_a_withheld_verdict_is_printed_once():
    withheld = [Withheld(env="task", agents=["0"], reason="Its runs are all one run.")]
    for n_agents in (2, 5):
        result = with_facts(from_scores(dict.fromkeys("01234"[:n_agents], LOW)), withheld=withheld)
        assert printed(result).count("Its runs are all one run.") == 1


def test_budgets_are_compared_within_each_environment():
    result = suite({"a": HIGH, "b": LOW}, 2)
    steps = {("a", "t0"): 5, ("b", "t0"): 5, ("a", "t1"): 7, ("b", "t1"): 9}
    cells = [GroupMetadata(agent=a, env=e, budget={"steps": n}) for (a, e), n in steps.items()]
    agents = [AgentMetadata(name=name, budget={"steps": 5}) for name in "ab"]
    said = printed(with_facts(result, agents=agents, cells=cells))
    assert "Training budgets differ on t1: 7 steps for a; 9 steps for b." in said
    assert said.count("budgets differ") == 1
