"""From a policy network's outputs, [batch, n_outputs], to actions and their probabilities.

Acting is in NumPy, which is quicker than torch on a few numbers and draws from the agent's
generator. A *choice* is what was drawn; `to_action` makes it fit for the environment.
"""

import math
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from torch import Tensor, nn

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class Softmax(nn.Module):
    """The outputs are logits."""

    def __init__(self, space: Discrete) -> None:
        super().__init__()
        self.n_outputs = int(space.n)
        self.choice_size = 1
        self.first_action = int(space.start)

    def mode(self, outputs: NDArray[Any]) -> NDArray[Any]:
        return outputs.argmax(axis=1)

    def noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[Any]:
        """The largest logit after Gumbel noise is an exact draw from the softmax."""
        return rng.gumbel(size=shape)

    def sample(self, outputs: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
        return (outputs + self.noise(outputs.shape, rng)).argmax(axis=1)

    def to_action(self, choice: NDArray[Any]) -> int:
        return self.first_action + int(choice.item())

    def from_stored(self, choices: Tensor) -> Tensor:
        """A rollout keeps each choice as a row of floats."""
        return choices.squeeze(1).long()

    def log_prob_and_entropy(self, outputs: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        """Each choice's log-probability, and the batch's mean entropy."""
        log_probs = outputs.log_softmax(dim=1)
        entropy = (log_probs.exp() * log_probs).sum() / -len(outputs)
        return log_probs.gather(1, choices.unsqueeze(1)).squeeze(1), entropy


class DiagonalGaussian(nn.Module):
    """The outputs are means. The deviations are learnt, and are the same in every state."""

    def __init__(self, space: Box, log_std_init: float) -> None:
        super().__init__()
        self.n_outputs = self.choice_size = math.prod(space.shape)
        self.low, self.high = space.low, space.high
        self.log_std = nn.Parameter(torch.full((self.n_outputs,), log_std_init))

    def mode(self, outputs: NDArray[Any]) -> NDArray[Any]:
        return outputs

    def noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[Any]:
        return np.exp(self.log_std.numpy(force=True)) * rng.standard_normal(shape, np.float32)

    def sample(self, outputs: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
        return outputs + self.noise(outputs.shape, rng)

    def to_action(self, choice: Any) -> NDArray[Any]:
        """Only the environment sees the clipped action; learning uses what was drawn."""
        clipped = choice.reshape(self.low.shape).clip(self.low, self.high)
        return np.asarray(clipped, self.low.dtype)

    def from_stored(self, choices: Tensor) -> Tensor:
        return choices

    def log_prob_and_entropy(self, outputs: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        """Each choice's log-density, and the entropy, which no state changes."""
        log_scale = self.log_std.sum() + self.n_outputs * _HALF_LOG_2PI
        standardised = (choices - outputs) / self.log_std.exp()
        return -0.5 * standardised.square().sum(dim=1) - log_scale, log_scale + self.n_outputs / 2
