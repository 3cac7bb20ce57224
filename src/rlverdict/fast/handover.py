"""What compiled loops need in order to play in a training environment's place."""

import sys
from typing import Any

from rlverdict.agents.training_env import TrainingEnv
from rlverdict.envs.layers import layers
from rlverdict.envs.making import time_limit


def episode_cut(env: TrainingEnv) -> int:
    """The length at which an episode is truncated."""
    return min(env.horizon or sys.maxsize, time_limit(env.env) or sys.maxsize)


def hand_back(
    env: TrainingEnv, state: Any, observation: Any, h: int, episode_return: float
) -> None:
    """Put `env` where a loop left off: at step `h`, or with no `observation` after a last step."""
    core: Any = env.unwrapped
    core.state = state
    # Those of Gymnasium's TimeLimit, of our own environments and of CartPole.
    counters = {"_elapsed_steps": h, "_steps_taken": h, "steps_beyond_terminated": None}
    for layer in layers(env.env):
        vars(layer).update({name: counters[name] for name in counters.keys() & vars(layer).keys()})
    if observation is None:
        h, episode_return = 0, 0.0
    env.observation, env.h, env.episode_return = observation, h, episode_return
