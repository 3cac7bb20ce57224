"""`per_env`, a task's own budget, `zoo` and `eval_envs`. Returns come from `tasks`."""

import pytest

from rlverdict import compare_policies, load_experiment_results
from rlverdict.common.errors import UserError
from rlverdict.config.loading import load_experiment
from rlverdict.engine.groups import groups_of
from tests.engine.test_scored_task import PLAYS, env, run  # noqa: F401

# ruff: noqa: F811


def test_the_nearest_setting_wins(run):
    envs = {
        "a": env(),
        "b": env() | {"budget": {"steps": 16}},
        "c": env() | {"budget": {"steps": 16}},
    }
    own = {
        "c": {"budget": {"steps": 24}, "init_kwargs": {"action": 0}, "wrappers": ["tasks.Triple"]}
    }
    done = run(envs=envs, agents={"mine": PLAYS | {"per_env": own}})
    assert done.tables.scores["steps"].tolist() == [56, 16, 24]
    assert done.scores == [8, 8, 0]
    assert [cell.budget["steps"] for cell in done.cells] == [56, 16, 24]
    assert [cell.wrappers for cell in done.cells] == [[], [], ["Triple"]]


def test_a_setting_for_one_environment_retrains_only_that(run):
    envs = {"a": env(), "b": env()}
    run(envs=envs)
    done = run(envs=envs, agents={"a": PLAYS | {"per_env": {"b": {"init_kwargs": {"action": 0}}}}})
    assert (done.counts.reused, done.counts.trained) == (1, 1)


def test_a_misspelt_environment_is_named(run):
    with pytest.raises(
        UserError, match=r"per_env\.hoper: no such environment. Did you mean 'hopper'"
    ):
        run(envs={"hopper": env()}, agents={"a": PLAYS | {"per_env": {"hoper": {}}}})


def test_variants_score_the_same_policies_without_training(run):
    run(env(), n_fit=2)
    agents = {"a": PLAYS}
    done = run(env(), n_fit=2, agents=agents, eval_envs={"rich": env(pay=2), "poor": env(pay=0.5)})
    assert done.tables.scores.groupby("env")["score"].mean().to_dict() == {"rich": 16, "poor": 4}
    assert (done.counts.trained, done.counts.reused) == (0, 2)
    assert done.agents[0].effort.steps == 2 * 56


def test_training_returns_are_not_passed_off_as_a_variants(run):
    with pytest.raises(UserError, match=r"eval_envs.*returns: training"):
        run(env(), eval_envs={"rich": env(pay=2)}, returns="training")


def test_variants_of_a_suites_task_train_once(run):
    variants = {"eval_envs": {"x": env(pay=2), "y": env(pay=3)}}
    done = run(envs={"a": env() | variants, "b": env()})
    assert dict(zip(done.tables.scores["env"], done.scores, strict=True)) == {
        "a/x": 16,
        "a/y": 24,
        "b": 8,
    }
    assert done.counts.trained == 2


def test_a_zoo_entry_lies_beneath_the_files_own_settings(tmp_path):
    (tmp_path / "ppo.yml").write_text(
        "CartPole-v1: {n_timesteps: !!float 1e5, policy: MlpPolicy, gamma: 0.9, n_steps: 32}\n"
        "Acrobot-v1: {n_timesteps: 700, policy: MlpPolicy, gamma: 0.8}"
    )
    (tmp_path / "study.yml").write_text(
        "envs: {pole: CartPole-v1, arm: {id: Acrobot-v1, budget: {steps: 9}}}\n"
        "agents: {ppo: {zoo: ppo.yml, per_env: {pole: {init_kwargs: {n_steps: 64}}}}}"
    )
    pole, arm = groups_of(load_experiment(tmp_path / "study.yml"))
    assert (pole.budget.steps, arm.budget.steps) == (100_000, 9)
    assert (pole.recipe.init_kwargs["n_steps"], pole.recipe.init_kwargs["gamma"]) == (64, 0.9)
    assert arm.recipe.init_kwargs["gamma"] == 0.8
    (tmp_path / "study.yml").write_text(
        "train_env: {constructor: gymnasium.make, params: {id: Acrobot-v1}}\n"
        "agents: {ppo: {zoo: ppo.yml}}"
    )
    assert groups_of(load_experiment(tmp_path / "study.yml"))[0].budget.steps == 700


@pytest.mark.slow
def test_results_with_variants_load_without_training(project):
    project.write("""
        n_fit: 2
        budget: {steps: 20}
        train_env: CartPole-v1
        eval_envs: {usual: CartPole-v1, brief: {id: CartPole-v1, params: {max_episode_steps: 3}}}
        agents: [random]
    """)
    project.run()
    assert project.record()["runs"]["trained"] == 2
    stats = load_experiment_results(project.output_dir, project.name)["stats"]
    assert len(stats["random on usual"].fitted_agents) == 2
    returns = compare_policies([stats["random on brief"]], n_sim=1, plot=False)
    assert returns["random"].tolist() == [3]
    assert len(list(project.output_dir.glob("06_models/runs/**/manifest.json"))) == 2
