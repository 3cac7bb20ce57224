"""Experience between two updates, and the advantages drawn from it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rlverdict.agents.deep.features import ObservationFeatures
from rlverdict.agents.training_env import Transition

Floats = NDArray[np.floating[Any]]

BAD_OUTPUTS = "the policy network gave a NaN or an infinite number"


class Batch(NamedTuple):
    """All that an update needs, one row for each transition."""

    features: Tensor
    choices: Tensor
    """With action masks, each is a row that ends with its mask."""
    log_probs: Tensor
    """Of the choices, under the policy that made them."""
    advantages: Tensor
    returns: Tensor


class Estimates(NamedTuple):
    """What advantages are drawn from. Each is [step, environment]."""

    rewards: Floats
    values: Floats
    next_values: Floats
    goes_on: NDArray[np.bool_]
    """Whether the next step stored is of the same episode."""


class Passes(NamedTuple):
    """How a fused update goes over a rollout."""

    orders: NDArray[np.int64]
    """[epoch, entry]."""
    eps_clip: float | None
    """None for the plain policy gradient."""


class Rollout:
    """`n_steps` rounds, in each of which every one of `n_envs` environments takes a step.

    Entry i belongs to environment i % n_envs. The features and choices of a whole round come
    first and its transitions follow one by one, so training can pause after any of them.
    """

    def __init__(
        self, shape: tuple[int, int], encode: ObservationFeatures, choice_size: int
    ) -> None:
        self.shape, self.size, self.played = shape, shape[0] * shape[1], 0
        size, no_rows = self.size, encode([])
        self.features = np.zeros((size, no_rows.shape[1]), no_rows.dtype)
        self.choices = np.zeros((size, choice_size), np.float32)
        self.rewards, self.h = np.zeros(size), np.zeros(size, np.int64)
        self.terminated = np.zeros(size, bool)
        # Raw, since PPO and A2C encode few. Vectors go in an array, where a kernel can put them.
        self.next_observations: Any = (
            np.zeros_like(self.features) if encode.is_vector else [None] * size
        )

    def plan(
        self, features: NDArray[Any], choices: NDArray[Any], masks: NDArray[Any] | None = None
    ) -> None:
        """Set the rest of this round, in place of anything planned and not yet played."""
        rest = slice(self.played, self.played + len(features))
        choices = choices.reshape(len(features), -1)
        if masks is not None:
            choices = np.hstack([choices, masks])
        # A choice without a mask, among others that have one, was made with everything allowed.
        if (missing := self.choices.shape[1] - choices.shape[1]) > 0:
            choices = np.pad(choices, ((0, 0), (0, missing)), constant_values=1)
        elif missing:
            self.choices = np.pad(self.choices, ((0, 0), (0, -missing)), constant_values=1)
        self.features[rest], self.choices[rest] = features, choices

    def add(self, step: Transition, reward: float) -> None:
        """`reward` is the one to learn from."""
        i = self.played
        self.rewards[i], self.h[i], self.terminated[i] = reward, step.h, step.terminated
        self.next_observations[i] = step.next_observation
        self.played += 1

    def goes_on(self) -> NDArray[np.bool_]:
        """Whether the next step stored of each entry's environment is of the same episode."""
        goes_on, n_envs = np.zeros(self.size, bool), self.shape[1]
        goes_on[:-n_envs] = self.h[n_envs:]
        return goes_on

    def estimates(self, encode: ObservationFeatures, critic: Callable[[Any], Floats]) -> Estimates:
        """V(s_{t+1}) is 0 after termination. After any other break it is the value of the true next
        observation, be it a truncation, the rollout's end, or an episode dropped on resuming."""
        size, n_envs, goes_on = self.size, self.shape[1], self.goes_on()
        (cut,) = (~(goes_on | self.terminated)).nonzero()
        last_seen = encode([self.next_observations[i] for i in cut.tolist()])
        values = critic(np.concatenate([self.features, last_seen]))
        next_values = np.zeros(size, np.float32)
        np.copyto(next_values[:-n_envs], values[n_envs:size], where=goes_on[:-n_envs])
        next_values[cut] = values[size:]
        columns: list[Any] = [self.rewards, values[:size], next_values, goes_on]
        return Estimates(*[column.reshape(self.shape) for column in columns])


def generalised_advantages(
    rewards: Floats,
    values: Floats,
    next_values: Floats,
    goes_on: NDArray[np.bool_],
    gamma: float,
    gae_lambda: float,
) -> Floats:
    """Â_t = δ_t + γλ·Â_{t+1} while the episode `goes_on`, with δ_t = r_t + γ·V(s_{t+1}) − V(s_t)
    (Schulman et al. 2016). Every array is [step, ...]."""
    advantages = rewards + gamma * next_values - values
    decay = gamma * gae_lambda * goes_on
    for t in reversed(range(len(advantages) - 1)):
        advantages[t] += decay[t] * advantages[t + 1]
    return advantages


def standardised(advantages: Tensor) -> Tensor:
    if len(advantages) == 1:  # One number has no deviation.
        return advantages
    return (advantages - advantages.mean()) / (advantages.std() + 1e-8)
