"""Tiny tasks whose values and best actions are known."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

SMALL = {"policy_net_kwargs": {"hidden_sizes": [8]}, "value_net_kwargs": {"hidden_sizes": [8]}}


class Counter(gym.Env):
    """Observes how many steps the episode has had, and pays `rewards` in turn."""

    observation_space, action_space = Box(0, 99, (1,)), Discrete(2)

    def __init__(self, rewards, terminates):
        self.rewards, self.terminates = rewards, terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.float32([0]), {}

    def step(self, action):
        self.t += 1
        over = self.t == len(self.rewards)
        ending = over and self.terminates, over and not self.terminates
        return np.float32([self.t]), self.rewards[self.t - 1], *ending, {}


class Bandit(gym.Env):
    """One step, from a random observation. It insists on actions within its space."""

    def __init__(self, observation_space, action_space, reward=lambda observation, action: 0.0):
        self.observation_space, self.action_space = observation_space, action_space
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.observation = self.observation_space.sample()
        return self.observation, {}

    def step(self, action):
        assert action in self.action_space
        return self.observation, self.reward(self.observation, action), True, False, {}


class Lookup(torch.nn.Module):
    """A critic for `Counter`, with one given value for each step."""

    def __init__(self, n_inputs, n_outputs, values):
        super().__init__()
        self.values = torch.nn.Parameter(torch.tensor(values))

    def forward(self, features):
        return self.values[features.long()]


def recording(agent_class):
    """The same agent, keeping every batch that it is given and learning nothing."""

    class Recording(agent_class):
        batches = ()

        def update(self, batch):
            self.batches = (*self.batches, batch)
            return {}

    return Recording


def weights(agent):
    modules = (agent.policy_net, agent.distribution, agent.value_net)
    return torch.cat([p.detach().flatten() for m in modules for p in m.parameters()]).numpy()
