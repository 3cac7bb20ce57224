from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlverdict.agents import LSVIUCBAgent
from rlverdict.agents.history import Diverged
from rlverdict.agents.linear.features import OneHotFeatures
from rlverdict.common.errors import UserError
from rlverdict.envs import Chain, FiniteMDP, get_benchmark_env
from tests.agents.tabular import contract
from tests.agents.tabular.tasks import (
    ONE_HOT,
    STAY_OR_LEAVE,
    AsPoints,
    corridor,
    discounted_steps,
    exact_return,
    fit_and_record,
    random_mdp,
    stay_or_leave,
)

H, D = 5, 7


class Waves:
    """Random features of any observation, with those below `threshold` in size set to 0."""

    shape = (D,)

    def __init__(self, env, threshold=0.0):
        self.phases, self.threshold = np.random.default_rng(0).normal(0, 5, (9, D)), threshold

    def map(self, observation, action):
        features = np.sin(self.phases[action] + np.sum(observation) * self.phases[-1])
        return features * (abs(features) > self.threshold)


def solve(agent, data, optimistic):
    """Regress on every transition, one by one, for rewards in [0, 2]. Gives Λ⁻¹, the weights,
    and Q + β as a function."""
    gamma, c, phi = agent.settings.gamma, agent.settings.bonus_scale_factor, agent.feature_map.map
    cap, weights = 2 * discounted_steps(gamma, H)[0], np.zeros((H, D))
    taken = np.array([phi(t.observation, t.action) for t in data]).reshape(-1, D)
    following = np.array([[phi(t.next_observation, a) for a in range(3)] for t in data])
    inverse = np.linalg.inv(0.1 * np.eye(D) + taken.T @ taken)

    def q(features, w):
        u = (features @ inverse * features).sum(axis=-1)
        return features @ w + optimistic * (c * np.sqrt(u) + cap * u)

    values = np.zeros(len(data))
    for h in reversed(range(H) if data else ()):
        targets = [
            t.reward + gamma * v * (not t.terminated) for t, v in zip(data, values, strict=True)
        ]
        weights[h] = inverse @ taken.T @ targets
        values = np.minimum(cap, q(following, weights[h]).max(axis=1))
    return inverse, weights, q


@settings(max_examples=16)
@given(st.integers(0, 999), st.sampled_from([0, 0.9]), st.sampled_from([0, 0.5]), st.booleans())
def test_follows_the_formulas(seed, threshold, scale, as_points):
    env = random_mdp(seed, high=2, n_states=9)
    agent = LSVIUCBAgent(
        AsPoints(env) if as_points else env,
        **{"feature_map_fn": Waves, "feature_map_kwargs": {"threshold": threshold}},
        **{"horizon": H, "gamma": 0.9, "bonus_scale_factor": scale, "n_episodes": 8, "seed": seed},
    )
    data, weights = fit_and_record(agent), np.zeros((H, D))
    for t, step in enumerate(data if scale else ()):
        _, fresh, q = solve(agent, data[:t], optimistic=True)
        weights = fresh if step.h == 0 else weights
        features = np.array([agent.feature_map.map(step.observation, a) for a in range(3)])
        values = q(features, weights[step.h])
        assert values[step.action] == pytest.approx(values.max())
    if scale:
        np.testing.assert_allclose(agent._memory.weights, solve(agent, data, True)[1], atol=1e-9)
    inverse, weights, q = solve(agent, data, optimistic=False)
    np.testing.assert_allclose(agent._memory.gram.matrix, inverse, atol=1e-9)
    np.testing.assert_allclose(agent.export_policy()["weights"], weights, atol=1e-9)
    for x, *_, h in data:
        values = q(np.array([agent.feature_map.map(x, a) for a in range(3)]), weights[h])
        assert values[agent.policy(x, h)] == pytest.approx(values.max())


def test_one_hot_features_count_visits():
    agent = LSVIUCBAgent(Chain(), horizon=10, feature_map_fn=OneHotFeatures, seed=0)
    visits = np.bincount([2 * t.observation + t.action for t in fit_and_record(agent)])
    assert visits.sum() == 100 * 10
    np.testing.assert_allclose(agent._memory.gram.matrix, np.diag(1 / (visits + 0.1)))
    np.testing.assert_allclose(agent._memory.uncertainty, 1 / (visits + 0.1))


@pytest.mark.parametrize("scale", [0, 0.01, 1])
def test_corridor(scale):
    agent = LSVIUCBAgent(
        corridor(), horizon=10, feature_map_fn=ONE_HOT, bonus_scale_factor=scale, seed=0
    )
    agent.fit()
    assert exact_return(agent, corridor(), 5) == 1
    assert agent.name == ("LSVI-UCB" if scale else "LSVI-Random-Expl")


def test_without_a_bonus_actions_are_uniform():
    agent = LSVIUCBAgent(
        corridor(), horizon=30, feature_map_fn=ONE_HOT, bonus_scale_factor=0, seed=0
    )
    actions = [step.action for step in fit_and_record(agent)]
    np.testing.assert_allclose(np.bincount(actions) / len(actions), 0.25, atol=0.04)


@pytest.mark.parametrize(("rewards", "optimum"), STAY_OR_LEAVE)
def test_termination_at_any_reward_scale(rewards, optimum):
    env = stay_or_leave(*rewards)
    agent = LSVIUCBAgent(env, horizon=20, gamma=1, feature_map_fn=ONE_HOT, n_episodes=2000)
    agent.fit()
    assert exact_return(agent, env, 20) == pytest.approx(optimum)


def test_a_costly_action_is_not_preferred_for_being_untried():
    env = FiniteMDP([[-1, -5]], np.ones((1, 2, 1)))
    agent = LSVIUCBAgent(env, horizon=1, feature_map_fn=ONE_HOT, n_episodes=1)
    agent.fit()
    assert agent.policy(0) == 0


def test_continuous_states():
    make = partial(
        LSVIUCBAgent, get_benchmark_env(1), horizon=H, feature_map_fn=Waves, n_episodes=12, seed=0
    )
    contract.check_pauses_change_nothing(make, [3, 17, 30], np.array([0.9, 0.1]))
    contract.check_policy_round_trip(make, np.random.default_rng(0).uniform(0, 0.2, (9, 2)))


def constant_features(features):
    return lambda env: type("Map", (), {"shape": (2,), "map": lambda *_: features})()


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"feature_map_fn": "no_such_module.Map"}, "feature_map_fn: there is no module"),
        ({"feature_map_fn": "math.pi"}, "feature_map_fn: should name a class"),
        ({"feature_map_fn": lambda env: np.zeros(3)}, "feature_map_fn: should return an object"),
        ({"feature_map_fn": constant_features([1, 2, 3])}, r"shape \(3,\)"),
        ({"feature_map_kwargs": {"colour": 1}}, "feature_map_kwargs: .*colour"),
        ({"horizon": None}, "horizon"),
        ({"env": get_benchmark_env(1)}, "OneHotFeatures needs Discrete"),
    ],
)
def test_bad_settings(bad, message):
    with pytest.raises(UserError, match=message):
        LSVIUCBAgent(**{"env": Chain(), "horizon": 3, "feature_map_fn": ONE_HOT, **bad}).fit()


def test_features_must_be_finite():
    with pytest.raises(Diverged):
        LSVIUCBAgent(Chain(), horizon=3, feature_map_fn=constant_features([1, np.nan])).fit()
