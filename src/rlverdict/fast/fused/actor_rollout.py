"""Many steps of one copy of the environment, played in an actor with the agent's own policy.

The agent then goes through those steps as ever, making the same choices from the same noise, and
finds the environment's answers waiting. Nothing here imports torch, so an actor starts quickly.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rlverdict.agents.action_parts import ActionParts, masked
from rlverdict.agents.deep.features import ObservationFeatures
from rlverdict.fast.distant_env import answer_reset, answer_step, sendable
from rlverdict.fast.fused.descent import all_finite
from rlverdict.fast.fused.mlp import Mlp, forward


@dataclass(frozen=True)
class ActorRollout:
    net: Mlp
    features: ObservationFeatures
    noise: NDArray[Any]
    """[step, output]: what the agent will add to its network's outputs."""
    observation: Any
    """None between episodes. This and the rest are as the copy's `TrainingEnv` has them."""
    h: int
    horizon: int | None
    first_seed: int | None
    action_mask: NDArray[np.bool_] | None = None
    parts: ActionParts | None = None
    """None if the agent follows no masks."""

    def __call__(self, env: gym.Env) -> list[Any]:
        """The answers to each `reset` and `step`, up to the first exception."""
        answers: list[Any] = []
        try:
            for answer in self._play(env):
                answers.append(tuple(map(_kept, answer)))
        except Exception as error:
            answers.append(sendable(error))
        return answers

    def _play(self, env: gym.Env) -> Iterator[Any]:
        observation, h, seed = self.observation, self.h, self.first_seed
        outputs = np.empty((1, self.noise.shape[1]), np.float32)
        space, mask = env.action_space, self.action_mask
        for noise in self.noise:
            if observation is None:
                yield (answer := answer_reset(env, seed))
                observation, h, seed, mask = answer[0], 0, None, answer[1].get("action_mask")
            forward(self.net, self.features([observation]), outputs)
            if not all_finite(outputs[0]):
                return  # the agent will find the same, and say so
            scores = outputs[0]
            if mask is not None and self.parts:
                scores = masked(scores, self.parts.usable(mask))
            yield (answer := answer_step(env, _action(space, scores + noise)))
            observation, _, terminated, truncated, info = answer
            mask = info.get("action_mask")
            h += 1
            if terminated or truncated or h == self.horizon:
                observation = None


def _kept(value: Any) -> Any:
    """A copy, since an environment may reuse its arrays. `deepcopy` is slow on the usual parts."""
    if isinstance(value, int | float | np.generic) or (isinstance(value, dict) and not value):
        return value
    return value.copy() if isinstance(value, np.ndarray) else deepcopy(value)


def _action(space: Any, noisy: NDArray[Any]) -> Any:
    """`mode` and then `to_action`, of `Softmax` or of `DiagonalGaussian`."""
    if isinstance(space, gym.spaces.Discrete):
        return int(space.start + noisy.argmax())
    return np.asarray(noisy.reshape(space.shape).clip(space.low, space.high), space.dtype)
