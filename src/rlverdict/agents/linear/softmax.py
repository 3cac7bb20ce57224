"""A policy that is a softmax of linear preferences."""

import math
from typing import NamedTuple

import numpy as np

from rlverdict.agents.linear.tile_coder import Floats, Indices
from rlverdict.jit.compiled import compiled


class Actor(NamedTuple):
    weights: Floats
    """[action, group]."""
    groups: Indices
    """The column of each feature. Features that share one look the same to the actor."""


@compiled
def softmax(actor: Actor, active: Indices, pi: Floats) -> None:
    """π(a|s) ∝ exp(θ_a·x), written into `pi`."""
    largest = -math.inf
    for action in range(len(pi)):
        preference = 0.0
        for k in range(len(active)):
            preference += actor.weights[action, np.uint64(actor.groups[np.uint64(active[k])])]
        pi[action], largest = preference, max(largest, preference)
    total = 0.0
    for action in range(len(pi)):
        pi[action] = math.exp(pi[action] - largest)
        total += pi[action]
    for action in range(len(pi)):
        pi[action] /= total


@compiled
def reinforce(actor: Actor, active: Indices, action: int, amount: float) -> None:
    """θ_action += amount·x."""
    for k in range(len(active)):
        actor.weights[action, np.uint64(actor.groups[np.uint64(active[k])])] += amount


@compiled
def draw(probabilities: Floats, uniform: float) -> int:
    """The index that a uniform number in [0, 1) picks."""
    for index in range(len(probabilities) - 1):
        uniform -= probabilities[index]
        if uniform < 0:
            return index
    return len(probabilities) - 1
