"""DQN's choice of action and its gradient steps, from replay to Adam, as kernels."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlverdict.agents.deep.replay import Columns
from rlverdict.fast.fused.descent import Descent, all_finite, descend
from rlverdict.fast.fused.mlp import Mlp, backward, forward
from rlverdict.jit.compiled import compiled
from rlverdict.jit.kernel import Floats, kernel

Doubles = NDArray[np.float64]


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
        _gather(learner, columns, n_added, draws[first : first + size])
        learner.total_loss[0] += _differentiate(learner)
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
def _gather(learner: Learner, columns: Columns, n_added: int, draws: Doubles) -> None:
    """`Replay.sample`, normalised."""
    rule, scaling, stages = learner.rule, learner.scaling, columns.stages
    capacity, depth, width = rule.capacity, rule.frame_stack, columns.frames.shape[1]
    size = min(n_added, rule.buffer_size)
    for i in range(len(draws)):
        first = last = n_added - size + int(draws[i] * size)
        total, discount = 0.0, 1.0
        while True:
            total += discount * _scaled(columns.rewards[last % capacity], scaling, width)
            discount *= rule.gamma
            after = last + 1
            if after - first == rule.n_steps or after == n_added or stages[after % capacity] == 0:
                break
            last = after
        start, end = first % capacity, last % capacity
        learner.choices[i] = columns.choices[start]
        learner.returns[0, i] = total
        learner.returns[1, i] = 0.0 if columns.terminated[end] else discount
        for k in range(depth):
            age = depth - 1 - k
            frame = columns.frames[(first - min(age, stages[start])) % capacity]
            following = columns.next_frames[end]
            if age > 0:
                following = columns.frames[(last - min(age - 1, stages[end])) % capacity]
            for j in range(width):
                learner.features[0, i, k * width + j] = _scaled(frame[j], scaling, j)
                learner.features[1, i, k * width + j] = _scaled(following[j], scaling, j)


@kernel
def _differentiate(learner: Learner) -> float:
    """`DQNAgent.loss` on the gathered batch. Its gradient is left in the online network."""
    rule, n_actions, size = learner.rule, learner.rule.n_actions, len(learner.choices)
    features, next_features = learner.features[0], learner.features[1]
    outputs, next_outputs = learner.outputs[0], learner.outputs[1]
    targets, discounts = learner.returns[0], learner.returns[1]
    forward(learner.target, next_features, next_outputs)
    if rule.is_double:
        forward(learner.online, next_features, outputs)
    for i in range(size):
        best = _best(outputs[i] if rule.is_double else next_outputs[i], n_actions)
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
def _value(outputs: Floats, action: int, n_actions: int) -> float:
    value = float(outputs[action])
    if len(outputs) > n_actions:
        value += outputs[n_actions]
        for j in range(n_actions):
            value -= outputs[j] / n_actions
    return value


@compiled
def _scaled(value: float, scaling: Doubles, j: int) -> float:
    return min(max((value - scaling[0, j]) / scaling[1, j], -scaling[2, j]), scaling[2, j])
