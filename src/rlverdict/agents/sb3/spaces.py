"""Spaces as Stable-Baselines3 needs them: counted from 0, and at most one `Dict` deep."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlverdict.agents.training_env import TrainingEnv
from rlverdict.envs.layers import layers

_COUNTED = spaces.Discrete | spaces.MultiDiscrete
_NATIVE = _COUNTED | spaces.Box | spaces.MultiBinary


def model_space(space: gym.Space, is_part: bool = False) -> gym.Space:
    if isinstance(space, spaces.Discrete) and space.start:
        return spaces.Discrete(space.n)
    if isinstance(space, spaces.MultiDiscrete) and (space.start.any() or space.nvec.ndim > 1):
        return spaces.MultiDiscrete(space.nvec.ravel())
    if isinstance(space, spaces.Dict) and not is_part:
        return spaces.Dict([(key, model_space(part, True)) for key, part in space.items()])
    return space if isinstance(space, _NATIVE) else spaces.flatten_space(space)


def model_observation(space: gym.Space, observation: Any, is_part: bool = False) -> Any:
    """`observation`, which belongs to `space`, as a member of `model_space(space)`."""
    if isinstance(space, spaces.Discrete):
        return observation - space.start
    if isinstance(space, spaces.MultiDiscrete):
        return np.ravel(observation - space.start)
    if isinstance(space, _NATIVE):
        return np.reshape(observation, space.shape)  # one number may come as a plain `int`
    if isinstance(space, spaces.Dict) and not is_part:
        return {key: model_observation(part, observation[key], True) for key, part in space.items()}
    return spaces.flatten(space, observation)


def env_action(space: gym.Space, action: Any) -> Any:
    """The member of `space` for an action in `model_space(space)`."""
    if isinstance(space, _COUNTED):
        return np.reshape(action, space.shape or ()).astype(space.dtype) + space.start
    return action


class ModelView(gym.Wrapper):
    """`env` in the spaces that the model knows, with its mask where sb3-contrib looks for it."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = model_space(env.observation_space)
        self.action_space = model_space(env.action_space)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        return model_observation(self.env.observation_space, observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, *outcome = self.env.step(env_action(self.env.action_space, action))
        return model_observation(self.env.observation_space, observation), *outcome  # type: ignore[return-value]

    def action_masks(self) -> Any:
        training_env = next(each for each in layers(self) if isinstance(each, TrainingEnv))
        if training_env.action_mask is not None:
            return training_env.action_mask
        bits = 2 if isinstance(self.action_space, spaces.MultiBinary) else 1  # two entries a bit
        return np.ones(bits * spaces.flatdim(self.action_space), bool)
