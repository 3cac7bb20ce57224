"""Feature maps for linear agents."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike, NDArray

from rlverdict.agents.base import UnsupportedEnvironment
from rlverdict.agents.history import Diverged
from rlverdict.common.dotted import import_dotted
from rlverdict.common.errors import SettingError, under_key


class FeatureMap(Protocol):
    """What `feature_map_fn(env, **feature_map_kwargs)` returns. It must be the same function in
    every copy of an agent, so draw any random parts from a seed given in the kwargs."""

    shape: tuple[int]

    def map(self, observation: Any, action: int) -> ArrayLike: ...


class OneHotFeatures:
    """One feature for each state and action, at index state · A + action."""

    def __init__(self, env: gym.Env) -> None:
        states, actions = env.observation_space, env.action_space
        if not (isinstance(states, Discrete) and isinstance(actions, Discrete)):
            raise UnsupportedEnvironment(
                "OneHotFeatures needs Discrete observations and actions. "
                "Discretise the environment, or give another feature_map_fn."
            )
        self._states, self._actions = states, actions
        self.shape = (int(states.n * actions.n),)

    def map(self, observation: Any, action: int) -> NDArray[np.float64]:
        states, actions = self._states, self._actions
        features = np.zeros(self.shape)
        features[(observation - states.start) * actions.n + action - actions.start] = 1
        return features


def build_feature_map(constructor: Any, env: gym.Env, kwargs: Mapping[str, Any]) -> FeatureMap:
    with under_key("feature_map_fn"):
        constructor = import_dotted(constructor)
    if not callable(constructor):
        raise SettingError(("feature_map_fn",), "should name a class or a function.")
    try:
        inspect.signature(constructor).bind(env, **kwargs)
    except TypeError as error:
        problem = f"feature_map_fn(env, **feature_map_kwargs) cannot be called: {error}."
        raise SettingError(("feature_map_kwargs",), problem) from None
    features = constructor(env, **kwargs)
    shape = getattr(features, "shape", ())
    if np.shape(shape) != (1,) or features.shape[0] < 1 or not hasattr(features, "map"):
        raise SettingError(
            ("feature_map_fn",),
            "should return an object with a shape (d,) and a method map(observation, action).",
        )
    return features


def feature_matrix(
    features: FeatureMap, observation: Any, actions: Iterable[int]
) -> NDArray[np.float64]:
    """φ(observation, action) as [action, feature]."""
    # Copied one by one, since a map may fill the same array each time.
    rows = [np.array(features.map(observation, action), np.float64) for action in actions]
    for row in rows:
        if row.shape != tuple(features.shape):
            problem = f"map() gave the shape {row.shape}, but the map declares {features.shape}."
            raise SettingError(("feature_map_fn",), problem)
    matrix = np.array(rows)
    if not np.isfinite(matrix).all():
        raise Diverged("a feature is NaN or infinite")
    return matrix
