import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlverdict.agents import Limit, OptQLAgent, UCBVIAgent, ValueIterationAgent
from rlverdict.common.errors import UserError
from rlverdict.envs import Chain, FiniteMDP, GridWorld
from tests.agents.tabular.tasks import (
    STAY_OR_LEAVE,
    bonus,
    discounted_steps,
    exact_return,
    fit_and_record,
    random_mdp,
    stay_or_leave,
)

S, A, H = 5, 3, 6
seeds, gammas, scales = st.integers(0, 999), st.sampled_from([0.7, 1.0]), st.sampled_from([0, 0.4])
VARIANTS = [
    (UCBVIAgent, {}),
    (UCBVIAgent, {"stage_dependent": True}),
    (UCBVIAgent, {"real_time_dp": True}),
    (UCBVIAgent, {"stage_dependent": True, "real_time_dp": True}),
    (OptQLAgent, {}),
    (OptQLAgent, {"add_bonus_after_update": True}),
]


class DenseUCBVI:
    """The textbook formulas on dense tables, for rewards in [0, 3]."""

    def __init__(self, settings):
        self.settings, self.cap = settings, 3 * discounted_steps(settings.gamma, H)
        self.visits, self.rewards = np.zeros((2, H, S, A))
        self.moves = np.zeros((H, S, A, S))

    def add(self, s, a, reward, following, terminated, truncated, h):
        stages = h if self.settings.stage_dependent else slice(None)
        self.visits[stages, s, a] += 1
        self.rewards[stages, s, a] += 0 if self.settings.reward_free else reward
        self.moves[stages, s, a, following] += not terminated

    def q(self, h, next_values, optimistic=True):
        settings, tried, n = self.settings, self.visits[h] > 0, np.maximum(self.visits[h], 1)
        span = self.cap[h if settings.stage_dependent else 0]
        b = 1 / n if settings.reward_free else bonus(n, settings.bonus_scale_factor, span)
        moves = np.where(tried[..., None], self.moves[h] / n[..., None], 1 / S)
        q = self.rewards[h] / n + settings.gamma * moves @ next_values
        return q + optimistic * np.where(tried, b, span)

    def plan(self, optimistic=True):
        q, values = np.zeros((H, S, A)), np.zeros((H + 1, S))
        for h in reversed(range(H)):
            q[h] = self.q(h, values[h + 1], optimistic)
            values[h] = np.minimum(self.cap[h], q[h].max(axis=1))
        return q, values


def assert_greedy(action, q):
    assert q[action] == pytest.approx(q.max(), abs=1e-9)


@given(seeds, gammas, scales, st.booleans(), st.booleans(), st.booleans())
def test_ucbvi_follows_the_formulas(seed, gamma, scale, by_stage, real_time, reward_free):
    agent = UCBVIAgent(
        gym.wrappers.TimeLimit(random_mdp(seed, high=3), H - seed % 2),
        **{"horizon": H, "gamma": gamma, "bonus_scale_factor": scale, "n_episodes": 25},
        **{"stage_dependent": by_stage, "real_time_dp": real_time, "reward_free": reward_free},
        seed=seed,
    )
    dense, transitions = DenseUCBVI(agent.settings), fit_and_record(agent)
    q, values = dense.plan()
    for step in transitions:
        s, h = step.observation, step.h
        if real_time:
            q[h] = dense.q(h, values[h + 1])
            values[h, s] = min(values[h, s], q[h, s].max())
        assert_greedy(step.action, q[h, s])
        dense.add(*step)
        if not real_time and (step.terminated or step.truncated):
            q, values = dense.plan()
    np.testing.assert_allclose(agent.V, values[:H])
    q, _ = dense.plan(optimistic=False)
    for h, s in np.ndindex(H, S):
        assert_greedy(agent.policy(s, h), q[h, s])
    assert agent.history.scalars["states_visited"][1][-1] == len({t[0] for t in transitions})
    assert sum(agent.history.returns) == pytest.approx(sum(t.reward for t in transitions))


@given(seeds, gammas, scales, st.booleans())
def test_optql_follows_the_formulas(seed, gamma, scale, after):
    agent = OptQLAgent(
        gym.wrappers.TimeLimit(random_mdp(seed, high=3), H - seed % 2),
        **{"horizon": H, "gamma": gamma, "bonus_scale_factor": scale, "n_episodes": 40},
        add_bonus_after_update=after,
        seed=seed,
    )
    cap, visits = 3 * discounted_steps(gamma, H), np.zeros((H, S, A))
    upper = np.ones((H + 1, S, A)) * cap[:, None, None]
    q = np.zeros_like(upper) if after else upper.copy()
    for s, a, reward, following, terminated, _, h in fit_and_record(agent):
        assert_greedy(a, upper[h, s])
        visits[h, s, a] += 1
        alpha, b = (H + 1) / (H + visits[h, s, a]), bonus(visits[h, s, a], scale, cap[h])
        future = (not terminated) * min(cap[h + 1], upper[h + 1, following].max())
        q[h, s, a] += alpha * (reward + (not after) * b + gamma * future - q[h, s, a])
        upper[h, s, a] = q[h, s, a] + after * b
    np.testing.assert_allclose(agent.Q, upper[:H])
    np.testing.assert_array_equal(agent.export_policy()["actions"], agent.Q.argmax(axis=2))


def test_a_first_visit_wipes_out_the_initial_value():
    agent = OptQLAgent(Chain(), horizon=1, n_episodes=1)
    agent.fit()
    np.testing.assert_array_equal(agent.Q[0, 0], [0.05 + 1, 1])  # reward + bonus, and untried


def test_the_first_episode_of_ucbvi_plays_action_0():
    transitions = fit_and_record(UCBVIAgent(Chain(), horizon=30, n_episodes=1, seed=0))
    assert [step.action for step in transitions] == [0] * 30


@pytest.mark.parametrize("by_stage", [False, True])
def test_real_time_values_never_rise(by_stage):
    agent = UCBVIAgent(Chain(), horizon=10, real_time_dp=True, stage_dependent=by_stage, seed=0)
    seen = []
    for steps in range(0, 3000, 7):
        agent.advance(Limit(steps=steps))
        seen.append(agent.V.copy())
    assert np.diff(seen, axis=0).max() <= 0
    assert seen[-1][0, 0] < seen[0][0, 0] == 10
    assert agent.name == "UCBVI-RTDP"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("variant", "least"), [(0, 4.793859), (3, 4.793859), (4, 4.6)], ids=["ucbvi", "rtdp", "optql"]
)
def test_chain(variant, least, seed):
    agent_class, settings = VARIANTS[variant]
    agent = agent_class(Chain(), horizon=10, n_episodes=500, seed=seed, **settings)
    agent.fit()
    assert least <= exact_return(agent, Chain(), 10) <= 4.793860


@pytest.mark.parametrize(("agent_class", "settings"), VARIANTS)
@pytest.mark.parametrize(("rewards", "optimum"), STAY_OR_LEAVE)
def test_termination_at_any_reward_scale(agent_class, settings, rewards, optimum):
    env = stay_or_leave(*rewards)
    agent = agent_class(env, horizon=20, n_episodes=30_000, bonus_scale_factor=0.01, **settings)
    agent.fit()
    assert exact_return(agent, env, 20) == pytest.approx(optimum)


@given(
    seeds,
    gammas,
    st.sampled_from(VARIANTS),
    st.sampled_from([(0, 1), (0, 40), (100, 101), (-5, -4), (-7, 0), (-3, 2)]),
)
def test_values_stay_above_the_optimum_without_noise(seed, gamma, variant, rewards):
    noisy = random_mdp(seed, *rewards)
    env = FiniteMDP(noisy.R, np.eye(S)[noisy.P.argmax(axis=2)], terminal_states=(S - 1,))
    optimal = ValueIterationAgent(env, gamma=gamma, horizon=H).V
    agent = variant[0](env, gamma=gamma, horizon=H, bonus_scale_factor=0, **variant[1])
    for episodes in (0, 1, 3, 10, 100, 5000):
        agent.advance(Limit(episodes=episodes))
        values = agent.V if variant[0] is UCBVIAgent else agent.Q.max(axis=2)
        assert (values >= optimal - 1e-9).all()
    assert values[0, 0] - optimal[0, 0] < 0.1 * max(map(abs, rewards))


def test_the_final_policy_does_not_prefer_untried_actions_when_rewards_are_negative():
    agent = UCBVIAgent(FiniteMDP([[-1, -5]], np.ones((1, 2, 1))), horizon=3, n_episodes=1)
    agent.fit()
    assert [agent.policy(0, h) for h in range(3)] == [0, 0, 0]


@pytest.mark.parametrize("default_reward", [0, -1])
def test_reward_free_learning_visits_every_state(default_reward):
    env = GridWorld(reward_at={(4, 4): default_reward - 1}, default_reward=default_reward)
    agent = UCBVIAgent(env, horizon=20, n_episodes=200, reward_free=True, seed=0)
    assert agent.fit()["episode_rewards"].min() < 0
    assert agent.history.scalars["states_visited"][1][-1] == 23


@pytest.mark.parametrize(("gamma", "horizon"), [(0, 1), (0.7, 4), (0.9, 10), (0.99, 100)])
def test_the_horizon_can_follow_from_gamma(gamma, horizon):
    agent = UCBVIAgent(Chain(), gamma=gamma, horizon=None, n_episodes=1)
    agent.fit()
    assert agent.horizon == agent.history.steps == horizon


def test_an_unknown_reward_range_is_assumed_with_a_warning():
    unknown = gym.wrappers.TransformReward(Chain(), lambda reward: 10 * reward)
    for env in (unknown, stay_or_leave(0, 0, 0)):
        with pytest.warns(UserWarning, match="reward_range"):
            agent = UCBVIAgent(env, horizon=4)
        assert agent.V[0, 0] == 4 and len(agent.cautions()) == 1
    assert UCBVIAgent(unknown, horizon=4, reward_range=[0, 10]).V[0, 0] == 40


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"horizon": None}, "gamma: must be below 1"),
        ({"reward_range": [1, 0]}, "reward_range: give the least"),
        ({"bonus_type": "hoeffding"}, "bonus_type"),
        ({"bonus_scale_factor": -1}, "bonus_scale_factor"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(UserError, match=message):
        UCBVIAgent(Chain(), **settings)


def test_the_model_follows_the_transitions_seen():
    agent = UCBVIAgent(GridWorld(nrows=40, ncols=40), stage_dependent=True, n_episodes=20, seed=0)
    agent.fit()
    model = agent._memory.model
    assert model.n_links.sum() <= agent.history.steps == 2000
    size = sum(part.nbytes for part in model if isinstance(part, np.ndarray))
    assert size - model.node_of.nbytes < 500 * agent.history.steps  # dense, it would take 8 GB
