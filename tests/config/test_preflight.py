"""Mistakes that show only once the agent and the environment are built."""

import pytest

from tests.config.files import TASK, cautions, refusal

MODULE = """
    from rlverdict.agents import Agent

    class NoPolicy(Agent):
        def act(self, observation, h):
            return 0

    class Breaks(NoPolicy):
        def __init__(self, env, **kwargs):
            raise KeyError("size")

    class Plain:
        pass
"""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "agents:\n  q_learning:\n    init_kwargs:\n      gama: 1",
            "line 7: agents.q_learning.init_kwargs.gama: unknown key. Did you mean 'gamma'?",
        ),
        (
            "agents: [q_learning, random]\nglobal_init_kwargs:\n  gamma: 1",
            "line 6: global_init_kwargs.gamma: for agent 'random': unknown key.",
        ),
        (
            "agents:\n  q_learning:\n    grid:\n      gamma: [0.5, 7]",
            "line 7: agents.q_learning.grid.gamma: should be less than or equal to 1",
        ),
        (
            "agents: {q_learning: {grid: {gamma: [0.5, 0.5]}}}",
            "line 4: agents.q_learning: two agents are named 'q_learning[gamma=0.5]'",
        ),
        ("agents: {random: {policy_kwargs: {x: 1}}}", "line 4: agents.random.policy_kwargs.x: unk"),
        ("agents: {random: {fit_kwargs: {x: 1}}}", "line 4: agents.random.fit_kwargs.x: unknown"),
        (
            "agents: {q_learning: {train_env: CartPole-v1}}",
            "line 4: agents.q_learning: cannot run on rlverdict/Chain-v0. QLearningAgent needs a D",
        ),
        (
            "agents: [random]\neval_env: CartPole-v1",
            "line 5: eval_env: its observation space is a Box of shape (4,), but 'random' trains",
        ),
        (
            "agents: [random]\neval_env:\n  id: FrozenLake-v1\n  params:\n    is_slipery: no",
            "line 8: eval_env.params.is_slipery: unknown key. Did you mean 'is_slippery'?",
        ),
        ("agents: [ucbvi]\neval_horizon: 9", "line 5: eval_horizon: 'ucbvi' plans for 5 steps"),
        ("agents: [random]\ncollectors: [consol]", "line 5: collectors.0: unknown collector"),
        ("agents: {a: faulty.NoPolicy}", "line 4: agents.a: NoPolicy needs a method policy"),
        ("agents: {a: faulty.Plain}", "line 4: agents.a.agent_class: Plain must extend"),
        (
            "agents: {a: faulty.Breaks}",
            "line 4: agents.a: building it for rlverdict/Chain-v0 raised KeyError: 'size'",
        ),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, message):
    found = refusal(tmp_path, TASK + text, {"faulty.py": MODULE})
    assert found.startswith(f"study.yml, {message}")


def test_a_fault_in_an_included_file_names_that_file(tmp_path):
    files = {"a.yml": "base_config: b.yml", "b.yml": "agent_class: optql\ninit_kwargs:\n  gamma: 2"}
    found = refusal(tmp_path, TASK + "agents: [a.yml]", files)
    assert found.startswith("b.yml, line 3: agents.a.init_kwargs.gamma: should be less")


def test_what_is_missing_is_asked_for(tmp_path):
    text = "train_env: rlverdict/Chain-v0\nagents: [random]\n"
    assert "budget: 'random' needs one" in refusal(tmp_path, text)
    assert "such as eval_horizon: 200" in refusal(tmp_path, text + "budget: {steps: 5}")


def by_episodes(env, agent="random"):
    return f"budget: {{episodes: 5}}\neval_horizon: 5\ntrain_env: {env}\nagents: [{agent}]\n"


def test_a_budget_of_episodes_that_never_end_is_refused(tmp_path):
    found = refusal(tmp_path, by_episodes("rlverdict/Chain-v0"))
    assert "line 4: agents.random: its budget counts episodes, but on" in found
    assert "Add a horizon" in found


def test_episodes_that_may_not_end_draw_a_caution(tmp_path):
    [caution] = cautions(tmp_path, by_episodes("rlverdict/PBall2D-v0"))
    assert caution.startswith("random on rlverdict/PBall2D-v0: the budget counts episodes")


@pytest.mark.parametrize(
    "text",
    [
        by_episodes("rlverdict/Chain-v0") + "horizon: 5",
        by_episodes("rlverdict/Chain-v0", "value_iteration"),
        by_episodes("{id: rlverdict/Chain-v0, params: {max_episode_steps: 5}}"),
        by_episodes("rlverdict/GridWorld-v0"),
        by_episodes("CartPole-v1"),
    ],
)
def test_episodes_that_end_draw_none(tmp_path, text):
    assert cautions(tmp_path, text) == []
