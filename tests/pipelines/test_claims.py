"""Searches, looks and further scores, through `kedro run`."""

import pandas as pd
import pytest
from pytest import approx

from tests.pipelines.studies import MODULE, n_stored, write_study

pytestmark = pytest.mark.slow

TUNED = """
    n_fit: 10
    n_sim: 1
    budget: {steps: 2}
    eval_horizon: 1
    eval_every: 0
    train_env: {constructor: tests.tuning.toys.Echo}
    tuning: {n_trials: 1, n_fit: 1, n_sim: 1, n_confirm: 0, searches: 5}
    agents:
      bowl: {agent_class: tests.tuning.toys.Bowl, search: {x: {low: 0, high: 1}}}
      poor: {agent_class: tests.tuning.toys.Bowl, init_kwargs: {x: 5}, tune: false}
"""


def test_run_i_has_the_settings_of_search_i_mod_k(project):
    project.write(TUNED)
    assert "tuned with this space and budget, is better" in project.run("check")
    assert "chosen for bowl is better than poor" in project.run(**{"tuning.searches": 1})
    assert "bowl, tuned with this space and budget, is better than poor" in project.run()
    record, scores = project.record(), project.table("scores").groupby("agent")
    assert record["runs"] == {"trained": 8, "reused": 12, "failed": 0}
    heights = [-((study["chosen"]["x"] - 0.3) ** 2) for study in record["tuning"]]
    assert scores.get_group("bowl")["score"].tolist() == approx(heights * 2)
    assert scores.get_group("bowl")["search"].tolist() == [0, 1, 2, 3, 4] * 2
    assert scores.get_group("poor")["search"].isna().all()
    assert project.table("summary")["n"].tolist() == [5, 10]
    assert [cell["agent"] for cell in record["cells"]] == ["bowl", "poor"]
    assert "Every run is stored already" in project.run("check")

    pairs = project.table("pairs")
    for pipeline, options in ("evaluate", []), ("compare", ["--only-missing-outputs"]):
        project.run(pipeline, *options)
        pd.testing.assert_frame_equal(project.table("pairs"), pairs)
    project.run("analyse", source=project.result_dir / "scores.csv")
    again = pd.read_csv(project.output_dir / "08_reporting" / "scores" / "pairs.csv")
    assert again["p"].tolist() == approx(pairs["p"].tolist())


def test_a_search_that_chooses_nothing_withholds_the_verdict(project):
    project.write(TUNED.replace("search: {x", "init_kwargs: {cliff: 0.5}, search: {x"))
    said = " ".join(project.run(exit_code=1).split())
    assert "No verdict on bowl against poor" in said and "chose nothing" in said
    scores = project.table("scores").query("agent == 'bowl'")
    chose = {study["search"] for study in project.record()["tuning"]}
    assert 0 < len(chose) < 5 and scores["run"].tolist() == list(range(10))
    assert (scores["status"] == "ok").tolist() == scores["search"].isin(chose).tolist()


def test_looks_are_counted_over_the_same_runs(project):
    def looks(**params):
        project.run(**params)
        return project.table("pairs")["looks_taken"].tolist()

    agents = {"a": {"noise": 1}, "b": {"noise": 1}}
    write_study(project, agents)
    assert [looks(n_fit=n) for n in (5, 5, 6, 5)] == [[1], [1], [2], [2]]
    assert looks(n_fit=7, eval_every=1, n_sim=2) == [3]
    assert looks(n_fit=8, seed=1) == [1]
    write_study(project, agents | {"c": {"level": 9, "noise": 1}})
    assert looks(n_fit=8) == [4, 1, 1]
    pairs = project.table("pairs")
    assert pairs["p_looks"].tolist() == approx((pairs["p_adjusted"] * [20, 2, 2]).clip(upper=1))


def test_auto_notes_a_change_of_its_design(project):
    write_study(project, {"a": {"noise": 1}, "b": {"level": 9, "noise": 1}})
    assert "second look" not in project.run(n_fit="auto")
    assert "second look" in project.run(n_fit="auto", **{"statistics.looks": 3})
    assert project.table("pairs")["p_looks"].isna().all()


def test_a_growing_table_is_looked_at_again(project):
    def analysed(n, shift=0):
        rows = [f"{a},{k},{k * k + shift},{k % 2}" for a in "ab" for k in range(n)]
        source = project.write("\n".join(["agent,seed,score,won", *rows, ""]), "study.csv")
        project.run("analyse", source=source, **{"statistics.metrics.m.info": "won"})
        return project.table("pairs")["looks_taken"][0], project.table("metric_summary")["mean"][0]

    assert [analysed(5), analysed(6), analysed(8, 0.5)] == [(1, 0.4), (2, 0.5), (1, 0.5)]


def test_statistics_train_nothing_and_unused_tables_have_no_file(project):
    agents = {"quick": {"gain": 1}, "slow": {"gain": 0.5}}
    write_study(project, agents)
    project.run(n_fit=5)
    files = {path.name for path in project.result_dir.glob("*.csv")}
    assert files == {"scores.csv", "summary.csv", "pairs.csv"}
    reported = "reported: {agent: quick, mean: 4, sd: 0.1, n: 5, margin: 1}"
    write_study(project, agents, f"statistics: {{metrics: {{speed: {{steps_to: 2}}}}, {reported}}}")
    said = project.run("compare", "--only-missing-outputs", n_fit=5)
    assert "speed: quick is better than slow" in said and n_stored(project) == 10
    assert project.table("metric_summary")["mean"].tolist() == [2, 4]
    assert project.table("reproduction")["outcome"].tolist() == ["agrees"]
    assert "Remove eval_every: 0" in project.run("check", exit_code=1, eval_every=0)
    write_study(project, agents)
    project.run(n_fit=5)
    assert {path.name for path in project.result_dir.glob("*.csv")} == files
    assert (project.result_dir / "history" / "2" / "metric_pairs.csv").exists()


def test_values_from_info_are_evaluated_without_training(project):
    write_study(project, {"over": {"level": 2}, "under": {"level": 0.5}})
    project.write(
        MODULE.replace("True, False, {}", 'True, False, {"won": action[0] > 1}'), "bidding.py"
    )
    project.run()
    project.run("compare", "--only-missing-outputs", **{"statistics.metrics.wins.info": "won"})
    assert project.record()["runs"]["trained"] == 0
    assert project.table("metric_summary")["mean"].tolist() == [1, 0]
    assert project.table("evaluations")["info.won.last"].dropna().tolist() == [1, 1, 0, 0]
    assert "lost" in project.run("check", exit_code=1, **{"statistics.metrics.wins.info": "lost"})
    project.run("analyse", source=project.result_dir, **{"statistics.metrics.again.info": "won"})
    again = pd.read_csv(project.result_dir.with_name("study_analysed") / "metric_summary.csv")
    assert again["mean"].tolist() == [1, 0]


def test_a_score_outside_its_bounds_stops_the_study_at_once(project):
    write_study(project, {"a": {"level": 2}, "b": {}, "c": {}}, "statistics: {bounds: [0, 1]}")
    assert "a score of 'a' on 'Pays' is 2, outside" in project.run(exit_code=1)
    assert n_stored(project) == 2
