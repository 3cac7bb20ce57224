"""The experiments that reproduce published results, and their scores under `published:`."""

import json
from importlib import import_module

import pandas as pd
import pytest

from benchmarks import published
from rlverdict.common.errors import UserError
from rlverdict.common.installation import shipped_baselines
from rlverdict.config.loading import load_experiment
from rlverdict.engine.groups import groups_of
from rlverdict.engine.preflight import preflight
from rlverdict.offpolicy.design import Design
from rlverdict.pipelines.analysis.published import read_published
from tests.pipelines.studies import n_stored, scores_by_agent, write_study

CARTPOLE = "train_env: CartPole-v1\nbudget: {steps: 200}\n"
BY_TRAINING = f"{CARTPOLE}returns: training\nlast_episodes: 100\n"


@pytest.fixture
def baselines(tmp_path, monkeypatch):
    """Made-up tables in the place of the shipped ones, with a kind of score each."""
    # First, or a module that is imported during the test would keep the patched function.
    for name in ("rlverdict.settings", "rlverdict.pipeline_registry"):
        import_module(name)
    monkeypatch.setattr("rlverdict.common.installation.shipped_conf", lambda: tmp_path / "conf")
    shipped_baselines().mkdir(parents=True)
    (shipped_baselines() / "planned.yml").touch()
    for kind in ("evaluation", "training", "curve_average"):
        rows = [
            {"agent": "ppo", "env": env, "run": run, "status": "ok", "score": 400 + run}
            | {"budget": 200, "scored_by": kind, "averaged_over": 100}
            for env in ("CartPole-v1", "Pendulum-v1")
            for run in range(5)
        ]
        pd.DataFrame(rows).to_csv(shipped_baselines() / f"{kind}.csv", index=False)


def beside(project, baseline, task=CARTPOLE):
    project.write(
        f"{task}n_fit: 5\nn_sim: 2\neval_every: 0\nagents: [random]\npublished: {baseline}"
    )


def test_the_manual_shows_what_the_shipped_scores_give():
    shown = published.TABLE.search(published.PAGE.read_text(encoding="utf-8"))[0]
    assert shown == published.table(), "stale: run `python -m benchmarks.published --collect`"


@pytest.mark.parametrize("path", sorted(shipped_baselines().glob("*.csv")), ids=lambda p: p.stem)
def test_no_seed_is_left_out_of_a_shipped_table(path):
    experiment = load_experiment(path.with_suffix(".yml"))
    runs = pd.read_csv(path).groupby(["agent", "env"])["run"].agg(list)
    assert len(runs) == len(experiment.agents) * len(experiment.tasks)
    assert all(each == list(range(len(runs.iloc[0]))) for each in runs)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize("path", sorted(shipped_baselines().glob("*.yml")), ids=lambda p: p.stem)
def test_a_shipped_experiment_is_not_refused(path):
    experiment = load_experiment(path)
    if experiment.offpolicy:
        assert Design(experiment).configurations
    else:
        assert [preflight(group) for group in groups_of(experiment)]


def test_the_published_figures_are_those_of_their_sources(refdata):
    known = pd.read_csv(refdata / "published" / "results.csv")
    for name, experiment in published.experiments().items():
        for figure in experiment.statistics.reported:
            rows = known[known["source"].str.endswith(name.split("_")[0])]
            if not experiment.offpolicy:
                agent = "dqn" if name == "minatar_pqn" else figure.agent.removeprefix("sb3_")
                env = figure.env or next(iter(experiment.tasks))
                rows = rows[(rows["agent"] == agent) & (rows["env"] == env)]
            [row] = rows[rows["mean"] == figure.mean].to_dict("records")
            assert figure.n == row["n"]
            if isinstance(figure.sd, float):
                assert figure.sd == pytest.approx(row["sd"] * (3 / 2) ** 0.5, abs=0.01)


def test_a_baseline_is_compared_without_being_trained(project):
    beside(project, "[{source: published/zoo_ppo, rename: {ppo: other}}]")
    assert "other is better than random" in project.run()
    shipped = pd.read_csv(shipped_baselines() / "zoo_ppo.csv").query("env == 'CartPole-v1'")
    assert scores_by_agent(project)["other"] == pytest.approx(shipped["score"].tolist())
    assert n_stored(project) == 5
    notes = " ".join(project.record()["notes"])
    assert "differ on CartPole-v1: 100,000 steps for other; 200 steps for random" in notes


def test_a_baseline_of_training_returns_goes_with_training_returns(project, baselines):
    beside(project, "[training]", f"{BY_TRAINING}eval_horizon: 10\n")
    assert "ppo is better than random" in project.run()
    assert "budgets differ" not in " ".join(project.record()["notes"])


@pytest.mark.parametrize(
    ("baseline", "task", "message"),
    [
        ("trainin", CARTPOLE, "no file or shipped baseline 'trainin'. Did you mean 'training'?"),
        ("planned", CARTPOLE, "Run experiment=published/planned"),
        ("evaluation", CARTPOLE.replace("CartPole", "Acrobot"), "'CartPole-v1' and 'Pendulum-v1'"),
        ("evaluation", BY_TRAINING, "give the experiment `returns: evaluation`"),
        ("evaluation", f"{CARTPOLE}eval_horizon: 200\n", "cut after 200 steps"),
        ("training", f"{BY_TRAINING}horizon: 200\n", "cut after 200 steps"),
        (
            "evaluation",
            CARTPOLE.replace("CartPole-v1", "{id: CartPole-v1, params: {max_episode_steps: 50}}"),
            "was scored on plain CartPole-v1",
        ),
        (
            "{source: evaluation, rename: {CartPole-v1: Acrobot-v1}}",
            CARTPOLE.replace("CartPole", "Acrobot"),
            "was scored on plain CartPole-v1",
        ),
        ("training", CARTPOLE, "add `returns: training` and `last_episodes: 100`"),
        ("training", BY_TRAINING.replace("100", "5"), "`last_episodes: 100`"),
        ("curve_average", CARTPOLE, "off-policy study"),
    ],
)
def test_a_baseline_that_does_not_fit_is_refused_first(project, baselines, baseline, task, message):
    beside(project, baseline, task)
    assert message in " ".join(project.run(exit_code=1).split())
    assert n_stored(project) == 0


def test_a_verdict_that_was_withheld_stays_so_under_published(project):
    write_study(project, {"a": {"noise": 1}, "b": {"level": 99, "noise": 1}})
    project.run(n_fit=5)
    earlier = project.result_dir
    withheld = [{"env": "Pays", "agents": ["a", "b"], "reason": "They played different tasks."}]
    (earlier / "result.json").write_text(json.dumps(project.record() | {"withheld": withheld}))
    project.name = "later"
    write_study(project, {"c": {"level": -99, "noise": 1}}, f"published: {earlier.as_posix()}")
    project.run(n_fit=5)
    verdicts = project.table("pairs").set_index(["agent_a", "agent_b"])["verdict"]
    assert (verdicts["a", "b"], verdicts["c", "a"]) == ("withheld", "worse")


def test_collecting_takes_the_runs_that_were_made_and_no_other_settings(project):
    path = write_study(project, {"a": {"level": 3}})
    assert published.collected(load_experiment(path), project.output_dir) is None
    project.run(n_fit=1)
    [row] = published.collected(load_experiment(path), project.output_dir).to_dict("records")
    assert (row["score"], row["budget"], row["scored_by"]) == (3, 4, "evaluation")
    assert 0 <= row["cpu_seconds"] < 60
    project.run(seed=1)
    with pytest.raises(SystemExit, match="another `seed`"):
        published.collected(load_experiment(path), project.output_dir)


def test_a_misspelt_experiment_is_looked_for_among_the_published_ones(project):
    printed = project.run(experiment="published/zoo_pppo", exit_code=1)
    assert "Did you mean 'published/zoo_ppo'?" in printed


def test_naming_the_agent_skips_no_check(project, baselines):
    beside(project, "[{source: training, agent: theirs}]")
    with pytest.raises(UserError, match="returns: training"):
        read_published(
            experiment := load_experiment(project.folder / "study.yml"), groups_of(experiment)
        )
