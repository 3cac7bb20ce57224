"""`suite:`, and the files that an agent names."""

import csv

import gymnasium as gym
import pytest

from rlverdict.common.errors import UserError
from rlverdict.config.suites import SUITES, protocol, suite_defaults
from rlverdict.config.yaml_file import parse_yaml
from rlverdict.envs.atari import EpisodicLifeEnv, RandomActions
from tests.config.files import load

CLASSIC = "suite: classic_control\nagents: [random]\n"
ATARI = "suite: atari100k\nagents: [random]\n"
ALL = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0"]


def test_one_line_gives_tasks_and_a_budget(tmp_path):
    experiment = load(tmp_path, CLASSIC)
    assert (list(experiment.tasks), experiment.budget.steps) == (ALL, 500_000)
    text = protocol(experiment)
    assert "all 3 tasks of the classic_control suite" in text and "In each task, obs" in text
    assert "differed" not in text and "changed" not in text
    assert (
        load(tmp_path, "agents: [random]", params={"suite": "classic_control"}).envs
        == experiment.envs
    )


@pytest.mark.parametrize(
    ("text", "params", "tasks"),
    [
        ("envs: [Acrobot-v1, cartpole]", {}, ["Acrobot-v1", "CartPole-v1"]),
        ("envs: {Acrobot: null}", {}, ["CartPole-v1", "MountainCar-v0"]),
        ("envs: {lake: FrozenLake-v1}", {}, [*ALL, "lake"]),
        ("envs: [CartPole, Taxi-v4]", {}, ["CartPole-v1", "Taxi-v4"]),
        ("envs: [CartPole]", {"envs": ["Acrobot;MountainCar"]}, ALL[1:]),
        ("", {"envs": "Acrobot"}, ["Acrobot-v1"]),
        ("", {"envs": {"CartPole": None}}, ALL[1:]),
        ("", {"envs": {"CartPole-v1": None}}, ALL[1:]),
        ("envs: [CartPole]", {"envs": {"all": {"eval_horizon": 5}}}, ["CartPole-v1"]),
    ],
)
def test_tasks_are_chosen_removed_and_added(tmp_path, text, params, tasks):
    assert list(load(tmp_path, CLASSIC + text, params=params).tasks) == tasks


def test_the_protocol_notices_an_agents_own_scoring_of_one_task(tmp_path):
    own = "{CartPole-v1: {eval_env: {id: CartPole-v1, params: {max_episode_steps: 50}}}}"
    text = protocol(
        load(tmp_path, f"suite: classic_control\nagents: {{random: {{per_env: {own}}}}}")
    )
    assert "In CartPole-v1, the environment or its scoring was changed" in text


def test_any_part_is_overridden_and_the_protocol_says_so(tmp_path):
    pytest.importorskip("ale_py")
    text = f"""{ATARI}n_episodes: 7
envs:
  all: {{eval_env: null}}
  Pong: {{params: {{repeat_action_probability: 0.25}}}}
  Hero: {{normalise: {{high: 2000}}}}
"""
    params = {"envs": {"Pong": {"params": {"mode": 1}}}, "n_sim": 3}
    experiment = load(tmp_path, text.replace("  all: {eval_env: null}\n", ""), params=params)
    pong, hero = experiment.tasks["ALE/Pong-v5"], experiment.tasks["ALE/Hero-v5"]
    assert pong.params == {"frameskip": 1, "repeat_action_probability": 0.25, "mode": 1}
    assert pong.eval_env.params == pong.params and pong.eval_env.wrappers[:-1] == pong.wrappers
    assert (hero.normalise.low, hero.normalise.high) == (1027, 2000)
    assert (experiment.budget.episodes, experiment.n_sim) == (7, 3)
    _, rules, changed, *references, standard = protocol(experiment).split(". ")
    assert "did not stick" in rules and "Hero" in rules and "Pong" not in rules
    assert changed.startswith("In ALE/Pong-v5, the environment or its scoring was changed")
    assert "Pong" in references[0] and "Hero" not in references[0]
    assert "the budget and number of episodes used here differed" in standard
    greedy = load(tmp_path, text)
    assert not any(task.eval_env for task in greedy.tasks.values())
    assert "0.001" not in protocol(greedy)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("suite: atari\nagents: [random]", "line 1: suite: unknown suite 'atari'.*'atari100k'"),
        (CLASSIC + "train_env: Taxi-v4", "line 3: train_env: a suite brings its own"),
        (CLASSIC + "envs: {Acrobat: null}", "line 3: envs.Acrobat: .*Did you mean 'Acrobot'"),
        (ATARI + "envs: [SpaceInvaders]", "no such task. Choose from: Alien, Amidar"),
        (CLASSIC + "envs: {Acrobat: {eval_horizon: 3}}", "the suite has no such task"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, text)


def test_the_references_are_the_published_ones(refdata):
    with (refdata / "published/atari57_random_human.csv").open() as file:
        rows = {r["task"]: (float(r["random"]), float(r["human"])) for r in csv.DictReader(file)}
    references = SUITES["atari100k"].references
    assert len(references) == 26 and references.items() <= rows.items()


@pytest.mark.parametrize(
    ("suite", "agent_class", "settings"),
    [
        ("minatar", "stable_baselines3.DQN", {"encoder": "minatar"}),
        ("minatar", "pqn", {"encoder": "minatar"}),
        ("minatar", "random", {}),
        ("minatar", None, {}),
        ("atari100k", "dqn", {"buffer_size": 100_000}),
        ("atari100k", "stable_baselines3.PPO", {}),
        ("mujoco", "sac", {}),
    ],
)
def test_defaults_reach_only_agents_that_have_the_setting(suite, agent_class, settings):
    assert suite_defaults(suite, agent_class) == settings


class ThreeLives(gym.Env):
    """Each life takes two steps. It shows the step's number and pays the action."""

    observation_space, action_space = gym.spaces.Discrete(7), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return 0, {"lives": 3}

    def step(self, action):
        self.t += 1
        return self.t, action, self.t == 6, False, {"lives": 3 - self.t // 2}


def test_a_game_goes_on_after_a_lost_life():
    env, starts = EpisodicLifeEnv(ThreeLives()), []
    for seed in (None, None, None, None, 0):
        starts.append(env.reset(seed=seed)[0])
        assert [env.step(0)[2] for _ in range(2)] == [False, True]
    assert starts == [0, 2, 4, 0, 0]


def test_random_actions_come_as_often_as_told_and_from_the_seed():
    env = RandomActions(ThreeLives(), epsilon=0.2)

    def played():
        env.reset(seed=1)
        return [env.step(0)[1] for _ in range(2000)]

    assert played() == played() and sum(played()) == pytest.approx(2000 * 0.2 / 2, abs=40)


def test_a_commands_arguments_stay_as_typed():
    text = "agents: {a: {command: [run, --lr, {lr}, 1.10, no, 3e-4], init_kwargs: {command: 1.10}}}"
    agent = parse_yaml(text, None)["agents"]["a"]
    assert agent["command"] == ["run", "--lr", "{lr}", "1.10", "no", "3e-4"]
    assert agent["init_kwargs"] == {"command": 1.1}
