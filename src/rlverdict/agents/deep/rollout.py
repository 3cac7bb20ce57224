"""Experience between two updates, and the advantages drawn from it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rlverdict.agents.training_env import Transition

Floats = NDArray[np.floating[Any]]


class Batch(NamedTuple):
    """All that an update needs, one row for each transition."""

    features: Tensor
    choices: Tensor
    log_probs: Tensor
    """Of the choices, under the policy that made them."""
    advantages: Tensor
    returns: Tensor


class Rollout:
    """`n_steps` rounds, in each of which every one of `n_envs` environments takes a step.

    Entry i belongs to environment i % n_envs. The features and choices of a whole round come
    first and its transitions follow one by one, so training can pause after any of them.
    """

    def __init__(self, n_steps: int, n_envs: int) -> None:
        self.shape = (n_steps, n_envs)
        self.size = n_steps * n_envs
        self.features: list[NDArray[np.float32]] = []
        self.choices: list[Any] = []
        self.transitions: list[Transition] = []

    def plan(self, features: NDArray[np.float32], choices: NDArray[Any]) -> None:
        """Set the rest of this round, in place of anything planned and not yet played."""
        played = len(self.transitions)
        self.features[played:] = features
        self.choices[played:] = choices

    def column(self, field: str) -> NDArray[Any]:
        """One field of `Transition`, as [step, environment]."""
        return np.array([getattr(step, field) for step in self.transitions]).reshape(self.shape)

    def values(
        self, encode: Callable[[Sequence[Any]], Floats], critic: Callable[[Floats], Floats]
    ) -> tuple[Floats, Floats, NDArray[np.bool_]]:
        """V(s_t), V(s_{t+1}), and whether the next step stored is of the same episode.

        V(s_{t+1}) is 0 after termination. After any other break it is the value of the true next
        observation, be it a truncation, the rollout's end, or an episode dropped on resuming.
        """
        goes_on = np.zeros(self.shape, bool)
        goes_on[:-1] = self.column("h")[1:] > 0
        cut = ~goes_on & ~self.column("terminated")
        last_seen = encode([self.transitions[i].next_observation for i in np.flatnonzero(cut)])
        estimates = critic(np.concatenate([np.array(self.features), last_seen]))
        values = estimates[: self.size].reshape(self.shape)
        next_values = np.zeros_like(values)
        next_values[:-1] = np.where(goes_on[:-1], values[1:], 0)
        next_values[cut] = estimates[self.size :]
        return values, next_values, goes_on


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
