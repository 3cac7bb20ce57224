import os

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from rlverdict.agents import Agent
from rlverdict.agents.registry import BUILT_IN_AGENTS
from rlverdict.testing import check_agent

NEEDS = {
    "ace": {"alpha_a": 0.1, "alpha_w": 0.1, "lambda_c": 0, "eta": 0.5, "gamma": 0.9},
    "lsvi_ucb": {
        "horizon": 10,
        "feature_map_fn": "rlverdict.agents.linear.features.OneHotFeatures",
    },
    # Short rollouts and small networks, so that a short budget holds many updates.
    "ppo": {"n_steps": 64, "k_epochs": 4, "learning_rate": 3e-3},
    "a2c": {"learning_rate": 3e-3},
    "dqn": {"target_update_interval": 50, "learning_rate": 1e-3},
    "pqn": {"n_envs": 2, "n_steps": 16, "k_epochs": 2, "learning_rate": 3e-3},
    "sac": {
        **{"learning_rate": 3e-3, "batch_size": 32, "tau": 0.1, "train_freq": 8, "ent_coef": 0.01},
        **{"learning_starts": 400, "n_critics": 1},
        **{net: {"hidden_sizes": [16]} for net in ("policy_net_kwargs", "q_net_kwargs")},
    },
    "td3": {
        **{"learning_rate": 1e-2, "batch_size": 32, "tau": 0.5, "train_freq": 4},
        **{"learning_starts": 400, "action_noise": "normal", "action_noise_std": 1},
        **{net: {"hidden_sizes": [16]} for net in ("policy_net_kwargs", "q_net_kwargs")},
    },
}
NEVER_LEARN_THE_PROBE = {"random", "value_iteration", "mbqvi"}


@pytest.mark.parametrize("name", BUILT_IN_AGENTS)
def test_built_in_agents_keep_the_contract(name):
    results = check_agent(name, init_kwargs=NEEDS.get(name), steps=1000)
    assert results["same seed, same result"] == results["save and load"] == "passed"
    if name not in NEVER_LEARN_THE_PROBE:
        assert set(results.values()) == {"passed"}


def test_actions_may_have_parts():
    actions = Dict(a=Tuple([Box(0, 1, (2,)), Discrete(2)]))
    env = gym.wrappers.TransformAction(
        gym.make("CartPole-v1"), lambda parts: parts["a"][1], actions
    )
    assert check_agent("random", env, steps=20)["save and load"] == "passed"


class Sound(Agent):
    observation_spaces = action_spaces = (Discrete,)

    def __init__(self, env, **kwargs):
        super().__init__(env, **kwargs)
        self.q = np.zeros((self.env.observation_space.n, self.env.action_space.n))

    def act(self, observation, h):
        if self.explores():
            return int(self.rng.integers(self.env.action_space.n))
        return int(self.q[observation].argmax())

    def explores(self):
        return self.rng.random() < 0.5

    def is_over(self, transition):
        return transition.terminated

    def learn(self, t):
        following = 0 if self.is_over(t) else self.q[t.next_observation].max()
        error = t.reward + 0.9 * following - self.q[t.observation, t.action]
        self.q[t.observation, t.action] += 0.1 * error

    def policy(self, observation, h=0):
        return int(self.q[observation].argmax())


class UsesGlobalGenerator(Sound):
    def explores(self):
        return np.random.random() < 0.5


class Unseeded(Sound):
    def explores(self):
        return os.urandom(1)[0] < 128


class ForgetsAtEachPause(Sound):
    def advance(self, limit):
        self.q[:] = 0
        super().advance(limit)


class ExportsTooLittle(Sound):
    def export_policy(self):
        return {}

    def import_policy(self, arrays):
        pass


class LearnsWhenAsked(Sound):
    def policy(self, observation, h=0):
        action = super().policy(observation)
        self.q[observation] *= 0.5
        self.calls = getattr(self, "calls", 0) + 1
        return action

    def explores(self):
        return self.rng.random() < 0.5 + 0.01 * getattr(self, "calls", 0)


class EndsAtTruncation(Sound):
    def is_over(self, transition):
        return transition.terminated or transition.truncated


class NeverEnds(Sound):
    def is_over(self, transition):
        return False


def test_an_agent_that_cannot_look_ahead_is_not_blamed_for_episode_ends():
    class Myopic(Sound):
        def is_over(self, transition):
            return True

    assert "does not apply" in check_agent(Myopic, steps=1500)["truncation and termination"]


def test_an_agent_written_for_one_environment_is_not_blamed_for_the_control_task():
    class KnowsItsGrid(Sound):
        def __init__(self, env, **kwargs):
            super().__init__(env, **kwargs)
            self.n_rows = self.env.unwrapped.nrows

    results = check_agent(KnowsItsGrid, steps=100)
    assert "raised AttributeError" in results.pop("truncation and termination")
    assert set(results.values()) == {"passed"}


@pytest.mark.parametrize("agent_class", [Sound, UsesGlobalGenerator])
def test_a_sound_agent_passes_every_check(agent_class):
    assert list(check_agent(agent_class, steps=1500).values()) == ["passed"] * 5


@pytest.mark.parametrize(
    ("agent_class", "complaint"),
    [
        (Unseeded, "same seed, same result"),
        (ForgetsAtEachPause, "a split fit equals a whole one"),
        (ExportsTooLittle, "save and load"),
        (LearnsWhenAsked, "evaluation has no side effect"),
        (EndsAtTruncation, "After `truncated`"),
        (NeverEnds, "After `terminated`"),
    ],
)
def test_each_fault_is_named_and_no_other(agent_class, complaint):
    with pytest.raises(AssertionError) as raised:
        check_agent(agent_class, steps=1500)
    _, *complaints = str(raised.value).splitlines()
    assert len(complaints) == 1
    assert complaint in complaints[0]


@pytest.mark.filterwarnings("error")
def test_a_first_reinforce_gets_a_box_and_is_told_of_its_graphs():
    """It declares no spaces, and logs its loss as a tensor."""
    import torch

    class Reinforce(Agent):
        def __init__(self, env, **kwargs):
            super().__init__(env, **kwargs)
            self.net = torch.nn.Linear(env.observation_space.shape[0], env.action_space.n)
            self.log_probs = []

        def act(self, observation, h):
            log_probs = self.net(torch.tensor(observation).float()).log_softmax(0)
            self.log_probs.append(log_probs[action := int(log_probs.exp().multinomial(1))])
            return action

        def end_episode(self):
            loss, self.log_probs = sum(self.log_probs), []
            loss.backward()
            self.log("loss", loss)
            for weights in self.net.parameters():
                weights.data, weights.grad = weights.data - 0.1 * weights.grad, None

        def policy(self, observation, h=0):
            return int(self.net(torch.tensor(observation).float()).argmax())

    with pytest.raises(AssertionError, match=r"self\.log_probs keeps tensors with their autograd"):
        check_agent(Reinforce, steps=400)
