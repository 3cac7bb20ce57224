"""Whole runs on other packages' simulators."""

import json

import gymnasium as gym
import pytest

from rlverdict import AgentStats
from rlverdict.config.loading import load_experiment
from rlverdict.config.options import RunOptions
from rlverdict.engine.groups import groups_of
from rlverdict.engine.jobs.job import Job
from rlverdict.engine.scheduler import Scheduler
from rlverdict.store.checkpoints import Checkpoint
from tests.envs.test_copying import Paid

pytestmark = pytest.mark.slow

PPO = {"n_steps": 32, "batch_size": 32, "n_epochs": 1}
TINY_ATARI = {
    "id": "ALE/Breakout-v5",
    "params": {"frameskip": 1, "repeat_action_probability": 0.8},
    "wrappers": [{"gymnasium.wrappers.AtariPreprocessing": {"screen_size": 16}}],
}


def both_ppos():
    classes = {"ours": "ppo", "theirs": "stable_baselines3.PPO"}
    return {name: {"agent_class": cls, "init_kwargs": PPO} for name, cls in classes.items()}


@pytest.mark.parametrize(
    ("module", "env"),
    [
        ("mujoco", "Ant-v5"),
        ("ale_py", TINY_ATARI),
        ("minatar", "MinAtar/Freeway-v0"),
        ("minigrid", "MiniGrid-Fetch-8x8-N3-v0"),
    ],
)
def test_a_run_resumes_exactly_in_mid_episode(study, monkeypatch, module, env):
    pytest.importorskip(module)
    study.settings |= {"train_env": env, "agents": both_ppos(), "eval_every": 0, "n_sim": 1}
    study.settings["budget"] = {"steps": 160}
    options = RunOptions(output_dir=study.folder / "out", launcher="sequential")
    with Scheduler(options) as scheduler:
        groups = groups_of(load_experiment(study.write()))
        scheduler.run([Job(group.run(0, until=64), evaluate=False) for group in groups])
    load, places = Checkpoint.load, []

    def watched(*arguments):
        state = load(*arguments)
        places.append((state.agent.history.steps, state.agent.env.h > 0))
        return state

    monkeypatch.setattr(Checkpoint, "load", watched)
    resumed = study.run()
    assert places == [(64, True)] * 2
    assert all(outcome.stored.manifest.exact for outcome in resumed.outcomes)
    resumed.assert_same(study.run("whole"))


def test_each_simulator_runs_from_its_id_in_a_worker(study):
    for module in ("mujoco", "Box2D", "ale_py", "minatar", "minigrid"):
        pytest.importorskip(module)
    ids = ["Hopper-v5", "LunarLander-v3", "MinAtar/Breakout-v1", "BabyAI-GoToObj-v0"]
    del study.settings["train_env"]
    envs = {id: id for id in ids} | {"pong": {"id": "ALE/Pong-v5", "params": {"obs_type": "ram"}}}
    study.settings |= {"envs": envs, "agents": both_ppos(), "budget": {"steps": 32}, "n_sim": 2}
    study.run("in_worker", n_jobs=2).assert_same(study.run("here"))


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_an_edited_instance_is_scored_as_it_is_and_an_edit_retrains(tmp_path, backend):
    env = gym.wrappers.TimeLimit(Paid(), 10)
    for wage in (3.0, 5.0):
        env.unwrapped.wage = wage
        options = {"n_fit": 1, "output_dir": tmp_path, "joblib_backend": backend, "seed": 0}
        stats = AgentStats("random", env, budget={"steps": 20}, **options)
        stats.fit()
        assert list(stats.fit_statistics["episode_rewards"][0]) == [10 * wage] * 2


def test_minatar_as_a_suite_with_a_zoo_file_beside_an_agents_file(project):
    pytest.importorskip("minatar")
    entry = "default: {n_timesteps: !!float 1e6, n_steps: 16, batch_size: 16, n_epochs: 1}"
    project.write(entry, "agents/zoo.yml")
    for name, cls in (("ours", "ppo"), ("theirs", "stable_baselines3.PPO")):
        project.write(f"agent_class: {cls}\nzoo: zoo.yml", f"agents/{name}.yml")
    project.write("suite: minatar\nenvs: [Breakout]\nagents: [agents/ours.yml, agents/theirs.yml]")
    project.run(n_fit=1, n_sim=1, eval_every=0, **{"budget.steps": 32})
    assert list(project.table("scores")["steps"]) == [32, 32]
    manifests = [json.loads(f.read_text()) for f in project.output_dir.rglob("manifest.json")]
    assert [(m["settings"]["encoder"], m["settings"]["n_steps"]) for m in manifests] == [
        ("minatar", 16)
    ] * 2
    report = (project.result_dir / "report.html").read_text("utf-8")
    assert (
        "1 of the 5 tasks of the minatar suite" in report and "stuck with probability 0.1" in report
    )


def test_atari100k_learns_from_clipped_lives_and_counts_whole_games(project):
    """Ms. Pac-Man pays in tens, and has three lives."""
    pytest.importorskip("ale_py")
    project.write(
        """
        from rlverdict.agents import Agent

        class Watcher(Agent):
            def act(self, observation, h):
                return self.env.action_space.sample()

            policy = act

            def learn(self, transition):
                self.log("reward", transition.reward)
                if transition.terminated:
                    self.log("end", 1)
        """,
        "watching.py",
    )
    project.write("suite: atari100k\nenvs: [MsPacman]\nagents: {a: watching.Watcher}")
    project.run(n_fit=1, n_sim=1, eval_every=0, **{"budget.episodes": 1})
    scalars = project.table("scalars").groupby("name")["value"]
    assert scalars.max()["reward"] == 1 and scalars.sum()["end"] == 3
    (trained,) = project.table("episodes")["return"]
    (scored,) = project.table("scores")["score"]
    assert trained >= 10 * scalars.sum()["reward"] > 0 and scored > 0 and scored % 10 == 0
