"""DQN's choice of action and its gradient steps, from replay to Adam, as kernels."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlverdict.agents.deep.replay import Columns
from rlverdict.fast.fused.descent import Descent, all_finite, descend
from rlverdict.fast.fused.mlp import Mlp, backward, forward
from rlverdict.fast.fused.sampling import Doubles, gather
from rlverdict.jit.compiled import compiled
from rlverdict.jit.kernel import Floats, kernel


class DQNRule(NamedTuple):
    buffer_size: int
    capacity: int
    frame_stack: int
    n_steps: int
    gamma: float
    is_double: bool
    n_actions: int
    """A network with one output more is dueling."""


class Learner(NamedTuple):
    rule: DQNRule
    online: Mlp
    target: Mlp
    descent: Descent
    scaling: Doubles
    """[mean, deviation or limit; a frame's features and then the reward]."""
    features: Floats
    """[now or next, row, feature]."""
    outputs: Floats
    """[the online network's or the target's, row, output]."""
    choices: NDArray[np.int64]
    returns: Doubles
    """[reward or discount, row]."""
    total_loss: Doubles
    ends: NDArray[np.int64] = np.zeros(0, np.int64)
    """The row of replay at which each return ends. Release 1's pickles lack it."""


@kernel
def best_action(net: Mlp, row: Floats, outputs: Floats, n_actions: int) -> int:
    """For a batch of one; −1 if an output is not finite. A dueling value changes no ranking."""
    forward(net, row, outputs)
    return _best(outputs[0], n_actions) if all_finite(outputs[0]) else -1


@kernel
def train(
    learner: Learner, columns: Columns, n_added: int, draws: Doubles, learning_rate: float
) -> bool:
    """One gradient step for each batch of `draws`. False as soon as a gradient is not finite."""
    online, size = learner.online, len(learner.choices)
    for first in range(0, len(draws), size):
        own, choices = draws[first : first + size], learner.choices
        filled = learner.features, learner.returns, choices, learner.ends
        gather(learner.rule, learner.scaling, columns, n_added, own, *filled)
        for i in range(size):
            choices[i] = columns.choices[choices[i]]
        learner.total_loss[0] += _differentiate(learner, columns.next_masks)
        norm = descend(learner.descent, online.values, online.gradient, learning_rate)
        if not math.isfinite(norm):
            return False
    return True


@kernel
def polyak_update(target: Floats, online: Floats, tau: float) -> None:
    new, old = np.float32(tau), np.float32(1 - tau)
    for i in range(len(target)):
        target[i] = old * target[i] + new * online[i]


@kernel
def _differentiate(learner: Learner, next_masks: NDArray[np.bool_]) -> float:
    """`DQNAgent.loss` on the gathered batch. Its gradient is left in the online network."""
    rule, n_actions, size = learner.rule, learner.rule.n_actions, len(learner.choices)
    features, next_features = learner.features[0], learner.features[1]
    outputs, next_outputs = learner.outputs[0], learner.outputs[1]
    targets, discounts = learner.returns[0], learner.returns[1]
    forward(learner.target, next_features, next_outputs)
    if rule.is_double:
        forward(learner.online, next_features, outputs)
    for i in range(size):
        ranking = outputs[i] if rule.is_double else next_outputs[i]
        if next_masks.shape[1]:
            best = _best_allowed(ranking, next_masks[learner.ends[i]])
        else:
            best = _best(ranking, n_actions)
        targets[i] += discounts[i] * _value(next_outputs[i], best, n_actions)

    forward(learner.online, features, outputs)
    loss, is_dueling = 0.0, outputs.shape[1] > n_actions
    for i in range(size):
        row, choice = outputs[i], learner.choices[i]
        error = _value(row, choice, n_actions) - targets[i]
        clipped = 1.0 if error > 1 else -1.0 if error < -1 else error
        loss += clipped * (error - clipped / 2)
        slope = clipped / size
        # The outputs have been read, so their memory can hold their gradient.
        for j in range(n_actions):
            row[j] = -slope / n_actions if is_dueling else 0.0
        row[choice] += slope
        if is_dueling:
            row[n_actions] = slope
    backward(learner.online, features, outputs)
    return loss / size


@compiled
def _best(outputs: Floats, n_actions: int) -> int:
    """The first of the largest, or a NaN, as in torch."""
    best = 0
    for j in range(1, n_actions):
        if outputs[j] > outputs[best] or math.isnan(outputs[j]):
            best = j
    return best


@compiled
def _best_allowed(outputs: Floats, mask: NDArray[np.bool_]) -> int:
    best = 0
    for j in range(1, len(mask)):
        if mask[j] and (not mask[best] or outputs[j] > outputs[best] or math.isnan(outputs[j])):
            best = j
    return best


@compiled
def _value(outputs: Floats, action: int, n_actions: int) -> float:
    value = float(outputs[action])
    if len(outputs) > n_actions:
        value += outputs[n_actions]
        for j in range(n_actions):
            value -= outputs[j] / n_actions
    return value
