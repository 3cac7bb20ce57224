from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlverdict.agents import AdaptiveQLAgent, RSKernelUCBVIAgent, RSUCBVIAgent
from rlverdict.agents.base import UnsupportedEnvironment
from rlverdict.common.errors import UserError
from rlverdict.envs import Chain, FiniteMDP, get_benchmark_env
from tests.agents.tabular import contract
from tests.agents.tabular.tasks import (
    STAY_OR_LEAVE,
    AsPoints,
    Renumbered,
    exact_return_on_points,
    stay_or_leave,
)

SETTINGS = {
    RSUCBVIAgent: {"min_dist": 0.01},
    RSKernelUCBVIAgent: {"min_dist": 0.01, "bandwidth": 0.03},
    AdaptiveQLAgent: {},
}
pytestmark = pytest.mark.parametrize("agent_class", SETTINGS)


def build(agent_class, env=None, **overrides):
    defaults = {"horizon": 8, "gamma": 0.5, "n_episodes": 30, "seed": 1, **SETTINGS[agent_class]}
    return agent_class(env or get_benchmark_env(5), **{**defaults, **overrides})


@settings(max_examples=3)
@given(pauses=st.lists(st.integers(0, 240), min_size=2, max_size=3))
def test_pauses_change_nothing(agent_class, pauses):
    contract.check_pauses_change_nothing(partial(build, agent_class), pauses, np.array([0.7, 0.1]))


def test_policies_round_trip(agent_class):
    points = np.random.default_rng(0).uniform(-0.1, 0.3, (20, 2))
    contract.check_policy_round_trip(partial(build, agent_class, n_episodes=100), points)


def test_search_spaces_are_valid(agent_class):
    contract.check_search_space(agent_class, partial(build, agent_class))


def learnt_return(agent_class, env, horizon):
    episodes = 2000 if agent_class is AdaptiveQLAgent else 200
    overrides = {"horizon": horizon, "gamma": 1, "bonus_scale_factor": 0, "n_episodes": episodes}
    agent = build(agent_class, AsPoints(env), **overrides)
    agent.fit()
    return exact_return_on_points(agent, env, horizon)


def test_termination(agent_class):
    assert learnt_return(agent_class, stay_or_leave(), 20) == pytest.approx(2.3)


@pytest.mark.parametrize("rewards", [rewards for rewards, _ in STAY_OR_LEAVE[1:]])
def test_termination_at_any_reward_scale(agent_class, rewards):
    stay, leave, last = rewards
    optimum = max(4 * stay, 3 * stay + leave, 2 * stay + leave + last, leave + last)
    assert learnt_return(agent_class, stay_or_leave(*rewards), 4) == pytest.approx(optimum)


def test_actions_may_start_anywhere(agent_class):
    plain, renumbered = (
        build(agent_class, AsPoints(env)) for env in (Chain(), Renumbered(Chain()))
    )
    renumbered.env.env.observation = lambda state: plain.env.env.observation(state + 3)
    np.testing.assert_array_equal(*(a.fit()["episode_rewards"] for a in (plain, renumbered)))
    assert renumbered.policy([0.1], 0) == plain.policy([0.1], 0) + 7


def test_a_costly_action_is_not_preferred_for_being_untried(agent_class):
    env = AsPoints(FiniteMDP([[-1, -5]], np.ones((1, 2, 1))))
    agent = build(agent_class, env, n_episodes=200 if agent_class is AdaptiveQLAgent else 1)
    agent.fit()
    assert agent.policy([0.5], 0) == 0


def test_refusals(agent_class):
    with pytest.raises(UnsupportedEnvironment, match="Box"):
        agent_class(Chain())
    with pytest.raises(UserError, match="3 numbers"):
        build(agent_class).policy([0, 0, 0])
    with pytest.raises(UserError, match="stages 0 to 7"):
        build(agent_class).policy([0, 0], 8)
