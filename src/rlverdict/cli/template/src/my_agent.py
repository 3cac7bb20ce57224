"""Q-learning with ε-greedy exploration. Budgets, checkpoints and resuming come from `Agent`."""

import numpy as np

from rlverdict.agents import Agent


class MyAgent(Agent):
    def __init__(self, env, epsilon=0.3, step_size=0.1, gamma=0.95, **kwargs):
        super().__init__(env, **kwargs)
        self.epsilon, self.step_size, self.gamma = epsilon, step_size, gamma
        self.q = np.zeros((self.env.observation_space.n, self.env.action_space.n))

    def act(self, observation, h):
        """The action while training. Draw from `self.rng`, so that a seed gives one result."""
        if self.rng.random() < self.epsilon:
            return int(self.rng.integers(self.env.action_space.n))
        return self.policy(observation)

    def learn(self, t):
        future = 0 if t.terminated else self.q[t.next_observation].max()
        error = t.reward + self.gamma * future - self.q[t.observation, t.action]
        self.q[t.observation, t.action] += self.step_size * error

    def policy(self, observation, h=0):
        """The action that is evaluated."""
        return int(self.q[observation].argmax())
