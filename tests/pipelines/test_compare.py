"""The compare pipeline, from an experiment file to the result's files."""

import json

import pytest

from rlverdict.store.inventory import prune
from tests.pipelines.studies import n_stored, near, scores_by_agent, write_study

COLUMNS = {
    "scores": "agent env run status score steps",
    "summary": "agent env n failed mean mean_low mean_high iqm iqm_low iqm_high median",
    "pairs": "agent_a agent_b env difference low high p p_adjusted prob_improvement verdict",
    "episodes": "agent env run episode step return length",
    "evaluations": "agent env run step episode return length",
}


@pytest.mark.drawn
def test_a_result_has_every_file_and_the_known_verdict(project):
    write_study(project, {"high": {"level": 100, "noise": 1}, "learner": {"gain": 1}})
    printed = project.run(n_fit=5)
    assert "high is better than learner" in printed
    assert str(project.result_dir / "report.html") in printed
    for name, columns in COLUMNS.items():
        assert set(columns.split()) <= set(project.table(name))
    assert project.table("pairs")["verdict"].tolist() == ["better"]
    first = "agent == 'learner' and run == 0"
    assert project.table("episodes").query(first)["return"].tolist() == [0, 1, 2, 3]
    curve = project.table("evaluations").query(first).groupby("step")["return"].mean()
    assert curve.to_dict() == {2: 2, 4: 4}
    assert project.record()["runs"] == {"trained": 10, "reused": 0, "failed": 0}
    drawn = {
        kind: {p.stem for p in project.result_dir.glob(f"figures/*.{kind}")}
        for kind in ("pdf", "png")
    }
    assert drawn["pdf"] == drawn["png"] != set()


def test_a_rerun_continues_and_keeps_the_result_it_replaces(project):
    write_study(project, {"a": {"noise": 1}, "b": {"noise": 1}})
    project.run()
    before = scores_by_agent(project)
    assert "4 reused" in project.run()
    assert not (project.result_dir / "history").exists()
    assert "4 trained, 2 reused" in project.run(n_fit=3, **{"agents.b.init_kwargs.level": "1e2"})
    after = scores_by_agent(project)
    assert after["a"][:2] == before["a"]
    assert after["b"][:2] == near(*(score + 100 for score in before["b"]))
    earlier = json.loads((project.result_dir / "history" / "1" / "result.json").read_text())
    assert earlier["experiment"]["n_fit"] == 2


def test_a_suite_is_normalised_as_declared(project):
    suite = """envs:
      small: {constructor: bidding.Pays, normalise: {low: 0, high: 4}}
      a/large: {constructor: bidding.Pays, params: {scale: 10}, normalize: {low: 10, high: 30}}"""
    write_study(project, {"two": {"level": 2}, "three": {"level": 3}}, task=suite)
    project.run()
    whole = project.table("summary").query("env == 'suite'")
    # two: 2/4 and 10/20. three: 3/4 and 20/20.
    assert whole["mean"].tolist() == near(0.5, 0.875)
    assert whole["optimality_gap"].tolist() == near(0.5, 0.125)


def test_a_grid_trains_every_combination_in_one_node(project):
    write_study(project, {"a": {}})
    project.run(**{"agents.a.grid.level": "[1;2]", "agents.a.grid.gain": "[0;10]"})
    assert scores_by_agent(project) == {
        f"a[level={level}, gain={gain}]": [level + 4 * gain] * 2
        for level in (1, 2)
        for gain in (0, 10)
    }
    assert [p.name for p in project.output_dir.glob("06_models/fitted/*/*")] == ["pays__a.json"]


def test_any_name_works_and_stays_inside_the_output_folder(project):
    names = ["..", "../../up", "no", "1", "NA", "é b", "e/b", "PPO", "ppo", "{x}", "[bold]", "=1"]
    write_study(project, {name: {"level": k} for k, name in enumerate(names)}, "name: ../${x}")
    project.run(n_fit=1)
    [folder] = project.output_dir.glob("08_reporting/[!.]*")
    project.name = folder.name
    assert scores_by_agent(project) == {n.replace("=", "'="): [k] for k, n in enumerate(names)}
    assert {path.name for path in project.folder.iterdir()} == {"study.yml", "bidding.py", "out"}


def test_published_results_stand_beside_the_trained_agents(project):
    rows = "".join(f"theirs,{env},{k},{50 + k}\n" for env in ("pays", "other") for k in range(5))
    project.write("agent,env,run,score\n" + rows, "paper.csv")
    published = "published: {source: paper.csv, rename: {pays: Pays}}"
    write_study(project, {"ours": {"noise": 1}}, published)
    assert "theirs is better than ours" in project.run(n_fit=5)
    assert scores_by_agent(project)["theirs"] == [50, 51, 52, 53, 54]
    assert project.record()["runs"]["trained"] == 5


def test_normalised_published_scores_return_to_the_tasks_scale(project):
    project.write("agent,env,run,normalised_score\ntheirs,Pays,0,0.25\n", "paper.csv")
    task = "train_env: {constructor: bidding.Pays, normalise: {low: 10, high: 30}}"
    write_study(project, {"ours": {}}, "published: paper.csv", task)
    project.run()
    assert scores_by_agent(project)["theirs"] == [15]


@pytest.mark.parametrize(
    ("row", "message"),
    [("ours,Pays", "two agents are named 'ours'"), ("x,Pay", "Did you mean 'Pays'?")],
)
def test_published_results_that_do_not_fit_are_refused_first(project, row, message):
    project.write(f"agent,env,run,score\n{row},0,1\n", "paper.csv")
    write_study(project, {"ours": {}}, "published: paper.csv")
    printed = project.run(exit_code=1)
    assert "study.yml, line 6: published.0: " in printed
    assert message in printed
    assert n_stored(project) == 0


@pytest.mark.slow
def test_auto_adds_runs_only_for_open_pairs_and_resumes_exactly(project):
    agents = {"far": {"level": 1000, "noise": 1}, "a": {"noise": 1}, "b": {"noise": 1}}
    path = write_study(project, agents, "statistics: {batch_size: 7, looks: 3}")
    project.run(n_fit="auto")
    whole, pairs = scores_by_agent(project), project.table("pairs")
    assert pairs["verdict"].tolist() == ["better", "better", "undecided"]
    assert len(whole["far"]) < len(whole["a"]) == len(whole["b"]) == 21
    assert n_stored(project) == sum(map(len, whole.values()))

    manifests = (json.loads(p.read_text()) for p in project.output_dir.rglob("manifest.json"))
    seed = next(m["seed"] for m in manifests if (m["agent"], m["run"]) == ("b", 16))
    project.folder = project.folder / "again"
    stop = path.with_name(f"stop-{seed}")
    stop.touch()
    assert "interrupted" in project.run(experiment=path, n_fit="auto", exit_code=130)
    done = n_stored(project)
    assert prune(project.output_dir) == []  # though no plan names them yet
    stop.unlink()
    project.run(experiment=path, n_fit="auto")
    assert project.record()["runs"]["reused"] == done > 0
    assert scores_by_agent(project) == whole
    assert project.table("pairs").equals(pairs)


def test_analyse_reproduces_the_published_aggregates(project, refdata):
    expected = json.loads((refdata / "expected.json").read_text())["atari100k"]
    project.name = "scores"
    source = refdata / "atari100k" / "scores.csv"
    project.run("analyse", source=source, **{"statistics.interval": "percentile"})
    summary = project.table("summary").query("env == 'suite'").set_index("agent")
    for agent, known in expected["agents"].items():
        for name in ("mean", "median", "iqm", "optimality_gap"):
            low, high = known[name]["percentile_95"]
            ends = summary.loc[agent, [f"{name}_low", f"{name}_high"]].tolist()
            assert summary.loc[agent, name] == pytest.approx(known[name]["point"], rel=1e-6)
            assert ends == pytest.approx([low, high], abs=0.08 * (high - low))
    pairs = project.table("pairs").query("env == 'suite'").set_index(["agent_a", "agent_b"])
    for pair, known in expected["probability_of_improvement"].items():
        found = pairs.loc[tuple(pair.split(" > ")), "prob_improvement"]
        assert found == pytest.approx(known["point"])
