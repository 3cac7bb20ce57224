"""A Box of whole numbers teaches what the same numbers teach as floats."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from rlverdict.agents import BUILT_IN_AGENTS
from rlverdict.common.dotted import import_dotted

FORMS = {
    "floats": lambda t: np.float32([t]),
    "arrays": lambda t: np.array([t]),
    "plain": int,
    "mixed": lambda t: t if t % 2 else np.array([t]),
}


class Steps(gym.Env):
    reward_range = (0, 1)

    def __init__(self, form, action_space):
        self.observation_space = Box(0, 5, (1,), np.float32 if form == "floats" else np.int64)
        self.action_space, self.show = action_space, FORMS[form]

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.show(0), {}

    def step(self, action):
        self.t += 1
        return self.show(self.t), float((np.sum(action) > 0) == self.t % 2), False, self.t == 5, {}


class Powers:
    shape = (4,)

    def __init__(self, env):
        pass

    def map(self, observation, action):
        return np.kron(np.eye(2)[action], np.append(observation, 1))


def with_bonus(name):
    return {"use_bonus": True, "uncertainty_estimator_kwargs": {"uncertainty_estimator_fn": name}}


NARROW = {"hidden_sizes": [4]}
REPLAY = {"learning_starts": 8, "batch_size": 4, "train_freq": 4, "q_net_kwargs": NARROW}
AGENTS = [
    ("ppo", {"n_steps": 4, "n_envs": 2, "k_epochs": 1, "normalize": True}),
    ("a2c", {"n_steps": 8, "fused": False, "frame_stack": 2}),
    ("dqn", REPLAY),
    ("dqn", {**REPLAY, "fused": False, **with_bonus("rnd")}),
    ("dqn", {**REPLAY, **with_bonus("discrete_counter")}),
    ("dqn", {**REPLAY, **with_bonus("online_discretization_counter")}),
    ("pqn", {"n_steps": 2, "k_epochs": 1}),
    ("sac", {**REPLAY, "policy_net_kwargs": NARROW}),
    ("td3", {**REPLAY, "policy_net_kwargs": NARROW}),
    ("ace", {"alpha_a": 0.1, "alpha_w": 0.1, "lambda_c": 0, "eta": 0.5}),
    ("lsvi_ucb", {"horizon": 5, "feature_map_fn": Powers}),
    *[(name, {"horizon": 5}) for name in ("rs_ucbvi", "rs_kernel_ucbvi", "adaptive_ql")],
]


@pytest.mark.parametrize(("name", "settings"), AGENTS)
def test_whole_numbers_in_any_form_are_as_good_as_floats(name, settings):
    def outcome(form):
        env = Steps(form, Box(-1, 1) if name in ("sac", "td3") else Discrete(2))
        agent = import_dotted(BUILT_IN_AGENTS[name])(env, seed=0, budget={"steps": 20}, **settings)
        agent.fit()
        actions = [agent.policy(env.show(t), t) for t in range(5)]
        return dict(agent.export_policy()), list(agent.history.returns), actions

    expected = outcome("floats")
    for form in ("arrays", "plain", "mixed"):
        np.testing.assert_equal(outcome(form), expected)
