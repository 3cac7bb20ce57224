"""Agents whose score is known in closed form."""

import os
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np

from rlverdict.agents.base import Agent
from tests.tuning.tally import steps_taken


class Echo(gym.Env):
    """One step, which pays the action times `scale`."""

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, scale=1.0):
        self.scale = scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.scale * float(action[0]), True, False, {}


def height(x, y=0.7):
    return -((x - 0.3) ** 2) - (y - 0.7) ** 2


class Bowl(Agent):
    """Scores height(x, y), plus `noise` times one normal draw, plus `slope` for each step."""

    def __init__(self, env, x=0.0, y=0.7, noise=0.0, slope=0.0, idle=0.0, cliff=9.0, **kwargs):
        super().__init__(env, **kwargs)
        self.score = height(x, y) + noise * self.rng.normal()
        self.slope, self.is_over_the_cliff = slope, x > cliff

    def act(self, observation, h):
        return np.zeros(1)

    def learn(self, transition):
        steps_taken.append(self.seed)
        if self.is_over_the_cliff:
            raise RuntimeError("over the cliff")
        if len(steps_taken) == int(os.environ.get("KILL_AT_STEP", 0)):
            os.kill(os.getpid(), signal.SIGKILL)
        if len(steps_taken) == int(os.environ.get("INTERRUPT_AT_STEP", 0)):
            raise KeyboardInterrupt
        self.score += self.slope

    def policy(self, observation, h=0):
        return np.array([self.score])


class Derived(Bowl):
    @classmethod
    def sample_parameters(cls, trial):
        return {
            "x": 1 - trial.suggest_float("one_minus_x", 0, 1),
            "y": trial.suggest_float("y", 0, 1),
            "idle": trial.suggest_categorical("idle", [(64, 64), (8,), Path]),
        }


class InOneGo(Bowl):
    def fit(self):
        return super().partial_fit(1.0)


def plain_float(agents, env, sign=1.0):
    return sign * env.scale * float(agents[0].score)


def one_for_each(agents, env):
    return [agent.score for agent in agents]


def forgetful(agents, env):
    pass
