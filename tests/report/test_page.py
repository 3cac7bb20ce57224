import re
from html import unescape

import numpy as np
import pytest

from rlverdict.report import plan_charts, render_page
from rlverdict.results.metadata import AgentMetadata, GroupMetadata
from tests.report.examples import analysed, from_scores, trained, with_everything, with_facts


def sections(result, **settings):
    """The text of each section of the page, in order."""
    analysis = analysed(result, **settings)
    page = render_page(result, analysis, plan_charts(result, analysis))
    page = re.sub(r'<div class="tools">.*?</div>', "", page, flags=re.DOTALL)
    found = re.findall(r'<section id="section-(\w+)">(.*?)</section>', page, re.DOTALL)
    return {name: unescape(" ".join(re.sub("<.*?>", " ", html).split())) for name, html in found}


def test_verdicts_come_first_and_every_part_is_there():
    result = with_everything()
    page = sections(result)
    assert list(page) == [
        *["verdicts", "scores", "curves", "comparisons", "policies", "diagnostics"],
        *["failures", "tuning", "sweeps", "setup", "methods"],
    ]
    assert "A note about ucbvi." in page["verdicts"]
    assert "The scores are exact expected returns" in page["verdicts"]
    # The Clopper-Pearson interval of 1 in 6.
    assert "1 of 6 0 17% [0.42%, 64%]" in page["failures"]
    assert "at step 321 (seed 9002)" in page["failures"]
    assert 'File "<agent>", line 7' in page["failures"]
    final = result.tables.scores.groupby("agent")["score"].mean()["ucbvi"]
    assert f"{result.metadata.tuning[0].tuning_score:.4g} 401.5 {final:.0f} [" in page["tuning"]
    assert "tpe halving 20 4 4 2 1,234,000 4.2 min" in page["tuning"]
    assert "learning_rate = 0.0003" in page["setup"]
    assert "exact expected returns" in page["methods"]
    assert "fresh episodes" not in page["methods"]


def test_a_sweep_reports_the_runs_that_did_not_choose_it():
    scores = {"lucky": [10.0, 1.0, 10.0, 2.0, 10.0, 3.0], "steady": [5.0] * 6}
    agents = [AgentMetadata(name=a, sweep="q", sweep_values={"kind": a}) for a in scores]
    page = sections(with_facts(from_scores(scores), agents=agents))
    assert "2 kind = lucky 2 [" in page["sweeps"]
    assert "held-out" in page["verdicts"]


def test_unequal_treatment_is_said_beside_the_verdicts():
    result = from_scores(dict.fromkeys("abc", np.arange(10.0)))
    assert "differ" not in sections(result)["verdicts"]
    agents = [
        AgentMetadata(name="a", budget={"steps": 1000}),
        AgentMetadata(name="b", budget={"episodes": 5}),
        AgentMetadata(name="c", source="paper.csv"),
    ]
    cells = [GroupMetadata(agent="a", env="task", inexact_resumes=2, stopped_early=1)]
    page = sections(with_facts(result, agents=agents, cells=cells))
    for sentence in [
        "Training budgets differ: 1,000 steps for a; 5 episodes for b.",
        "The results of c were made elsewhere",
        "2 runs of a resumed from a checkpoint that could not hold",
        "1 run of a stopped before the end",
    ]:
        assert sentence in page["verdicts"]
    assert "The results of c were read from paper.csv." in page["methods"]


def test_methods_claim_only_what_was_recorded():
    recorded = sections(trained(["a"], runs=2))["methods"]
    unrecorded = sections(from_scores({"a": [1.0, 2.0]}))["methods"]
    for fact in ["50,000 steps", "seed 42", "20 fresh episodes", "gymnasium 1.4.0", "commit 0123"]:
        assert fact in recorded
    assert not re.search("budget|streams|episode|Software|commit|curves|None", unrecorded)


def test_a_small_study_leads_with_a_line_for_each_agent_and_states_its_design():
    result = trained(list("abcde"), ["x", "y"], runs=5, episodes=5, suite=True)
    cells = [
        GroupMetadata(agent="a", env=env, settings={"gamma": 0.9, "horizon": horizon})
        for env, horizon in [("x", 10), ("y", 20)]
    ]
    page = sections(with_facts(result, cells=cells))
    assert page["verdicts"].startswith("Verdicts a: better than b, c, d and e.")
    assert "Task a b c d e" in page["scores"]
    assert "a gamma = 0.9. On x: horizon = 10. On y: horizon = 20" in page["setup"]
    assert "reference scores were: x 0 to 500 and y 0 to 500." in page["methods"]


def test_the_bound_on_unseen_failures_is_given_for_the_most_and_the_fewest_runs():
    words = sections(from_scores({"a": np.arange(20.0), "b": np.arange(5.0)}))["failures"]
    assert "20 runs on a task could still fail there in up to 14%" in words
    assert "one with 5 in up to 45%" in words


def test_our_training_libraries_are_not_credited_with_runs_made_elsewhere():
    versions = {"machine": "arm64", "rlverdict": "1.0", "torch": "2.9"}
    ours = with_facts(from_scores({"a": [1.0]}), versions=versions)
    theirs = with_facts(ours, agents=[AgentMetadata(name="a", source="paper.csv")])
    assert sections(ours)["methods"].endswith("Software: rlverdict 1.0 and torch 2.9, on arm64.")
    assert sections(theirs)["methods"].endswith("The analysis used rlverdict 1.0.")


@pytest.mark.parametrize(
    ("scores", "section", "words"),
    [
        ({"a": [1.0]}, "verdicts", "one agent"),
        ({"a": [None, None], "b": [None, None]}, "failures", "2 of 2"),
        # 1 - 0.05 ** (1 / 10)
        ({"a": [5.0] * 10, "b": [5.0] * 10}, "failures", "up to 26%"),
    ],
)
def test_degenerate_results_have_a_page(scores, section, words):
    page = sections(from_scores(scores))
    assert words in page[section]
    assert not re.search(r"\b(nan|None)\b", " ".join(page.values()))
