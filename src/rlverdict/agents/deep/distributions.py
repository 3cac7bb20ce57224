"""From a policy network's outputs, [batch, n_outputs], to actions and their probabilities.

Acting is in NumPy, which is quicker than torch on a few numbers and draws from the agent's
generator. A *choice* is what was drawn; `to_action` makes it fit for the environment. Where the
environment has action masks, a stored choice is a row that ends with the mask it was drawn under.
"""

import math
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from torch import Tensor, nn

from rlverdict.agents.action_parts import ActionParts, masked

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
        return self.first_action + int(choice.item(0))

    def from_stored(self, choices: Tensor) -> Tensor:
        """A rollout keeps each choice as a row of floats."""
        return choices.squeeze(1).long()

    def log_prob_and_entropy(self, outputs: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        """Each choice's log-probability, and the batch's mean entropy."""
        if choices.ndim == 2:
            outputs, choices = masked(outputs, choices[:, 1:]), choices[:, 0]
        log_probs = outputs.log_softmax(dim=1)
        entropy = (log_probs.exp() * log_probs).sum() / -len(outputs)
        return log_probs.gather(1, choices.unsqueeze(1)).squeeze(1), entropy


class Categoricals(nn.Module):
    """The parts of an action are drawn independently, so log-probabilities and entropies add. The
    outputs are the logits of each part's choices in turn, or one for each bit, that of 1."""

    def __init__(self, parts: ActionParts) -> None:
        super().__init__()
        self.parts, self.choice_size = parts, len(parts.counts)
        self.n_outputs = self.choice_size if parts.is_binary else parts.n_entries

    def mode(self, outputs: NDArray[Any]) -> NDArray[Any]:
        if self.parts.is_binary:
            return outputs > 0
        return outputs[:, self.parts.entries].argmax(axis=2)

    def sample(self, outputs: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
        """A bit's two choices would each get Gumbel noise, whose difference is logistic."""
        noise = rng.logistic if self.parts.is_binary else rng.gumbel
        return self.mode(outputs + noise(size=outputs.shape))

    def to_action(self, choice: NDArray[Any]) -> NDArray[Any]:
        return self.parts.to_action(choice[: self.choice_size])

    def from_stored(self, choices: Tensor) -> Tensor:
        return choices.long()

    def log_prob_and_entropy(self, outputs: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        """Each action's log-probability, and the batch's mean entropy."""
        parts, size, device = self.parts, self.choice_size, outputs.device
        if choices.shape[1] > size:
            outputs = masked(outputs, choices[:, size:])
        if parts.is_binary:
            logits = torch.stack([torch.zeros_like(outputs), outputs], dim=2)
        else:
            padded = outputs[:, torch.as_tensor(parts.entries, device=device)]
            logits = masked(padded, torch.as_tensor(parts.is_choice, device=device))
        log_probs = logits.log_softmax(dim=2)
        entropy = (log_probs.exp() * log_probs).sum() / -len(outputs)
        return log_probs.gather(2, choices[:, :size, None]).sum(dim=(1, 2)), entropy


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
        clipped = np.minimum(np.maximum(choice.reshape(self.low.shape), self.low), self.high)
        return np.asarray(clipped, self.low.dtype)

    def from_stored(self, choices: Tensor) -> Tensor:
        return choices

    def log_prob_and_entropy(self, outputs: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        """Each choice's log-density, and the entropy, which no state changes."""
        log_scale = self.log_std.sum() + self.n_outputs * _HALF_LOG_2PI
        standardised = (choices - outputs) / self.log_std.exp()
        return -0.5 * standardised.square().sum(dim=1) - log_scale, log_scale + self.n_outputs / 2


class StateDependentGaussian(DiagonalGaussian):
    """The outputs start with the means and then the deviations, as gSDE's actor gives them."""

    def __init__(self, space: Box) -> None:
        super().__init__(space, 0.0)
        del self.log_std

    def mode(self, outputs: Any) -> Any:
        return outputs[:, : self.n_outputs]

    forward = mode

    def sample(self, outputs: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
        """Outside training, each step has noise of its own."""
        means, deviations = self._parts(outputs)
        return means + deviations * rng.standard_normal(means.shape, np.float32)

    def log_prob_and_entropy(self, outputs: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        means, deviations = self._parts(outputs)
        log_scales = deviations.log().sum(dim=1) + self.n_outputs * _HALF_LOG_2PI
        log_probs = -0.5 * ((choices - means) / deviations).square().sum(dim=1) - log_scales
        return log_probs, log_scales.mean() + self.n_outputs / 2

    def _parts(self, outputs: Any) -> tuple[Any, Any]:
        return self.mode(outputs), outputs[:, self.n_outputs : 2 * self.n_outputs]
