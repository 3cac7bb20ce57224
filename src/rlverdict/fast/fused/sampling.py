"""`Replay.sample` and the normalising that follows it, as one kernel."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlverdict.agents.deep.features import CLIP
from rlverdict.agents.deep.replay import Columns
from rlverdict.jit.compiled import compiled
from rlverdict.jit.kernel import Floats, kernel

Doubles = NDArray[np.float64]


class ReplayRule(NamedTuple):
    buffer_size: int
    capacity: int
    frame_stack: int
    n_steps: int
    gamma: float


def scaling_of(agent: Any) -> Doubles:
    """[mean, deviation or limit; a frame's features and then the reward]."""
    for_rewards = [0.0, 1.0, math.inf]
    if agent.settings.normalize:
        for_rewards = [0.0, float(agent._scale_rewards.moments.deviation), CLIP]
    return np.column_stack([agent.features.scaling(), for_rewards])


class Sampler:
    """Fills the same arrays for every batch. Frames must be plain numbers."""

    def __init__(self, agent: Any) -> None:
        self.made_for = settings, replay = agent.settings, agent.replay
        rows, sizes = settings.batch_size, (replay.size, replay.capacity, replay.frame_stack)
        self.rule = ReplayRule(*sizes, settings.n_steps, settings.gamma)
        self.scaling, self.draws = scaling_of(agent), np.zeros(rows)
        self.features = now, following = np.zeros((2, rows, agent.features.size), np.float32)
        self.returns = rewards, discounts = np.zeros((2, rows))
        self.places = np.zeros((2, rows), np.int64)
        self._filled = self.features, self.returns, *self.places
        choices = np.stack([agent._blank_choice()] * rows)
        self.arrays = agent._Batch(now, choices, rewards, following, discounts)

    def batch(self, agent: Any) -> Any:
        replay, draws = agent.replay, agent.training_rng.random(out=self.draws)
        if agent.settings.normalize:
            self.scaling = scaling_of(agent)
        gather(self.rule, self.scaling, replay.columns, replay.n_added, draws, *self._filled)
        replay.columns.choices.take(self.places[0], 0, self.arrays.choices, "clip")
        return self.arrays


@kernel
def gather(
    rule: Any,
    scaling: Doubles,
    columns: Columns,
    n_added: int,
    draws: Doubles,
    features: Floats,
    returns: Doubles,
    starts: NDArray[np.int64],
    ends: NDArray[np.int64],
) -> None:
    """Fills `features` [now or next, row, feature], `returns` [reward or discount, row], and the
    rows of replay at which each return starts and ends. `rule` has the fields of `ReplayRule`."""
    stages = columns.stages
    capacity, depth, width = rule.capacity, rule.frame_stack, columns.frames.shape[1]
    size = min(n_added, rule.buffer_size)
    for i in range(len(draws)):
        first = last = n_added - size + int(draws[i] * size)
        start = end = first % capacity
        total, discount = 0.0, 1.0
        while True:
            total += discount * _scaled(columns.rewards[end], scaling, width)
            discount *= rule.gamma
            after = last + 1
            if after - first == rule.n_steps or after == n_added or stages[after % capacity] == 0:
                break
            last, end = after, after % capacity
        starts[i], ends[i] = start, end
        returns[0, i], returns[1, i] = total, 0.0 if columns.terminated[end] else discount
        for k in range(depth):
            age = depth - 1 - k
            frame, following = columns.frames[start], columns.next_frames[end]
            if age > 0:
                frame = columns.frames[(first - min(age, stages[start])) % capacity]
                following = columns.frames[(last - min(age - 1, stages[end])) % capacity]
            for j in range(width):
                features[0, i, k * width + j] = _scaled(frame[j], scaling, j)
                features[1, i, k * width + j] = _scaled(following[j], scaling, j)


@compiled
def _scaled(value: float, scaling: Doubles, j: int) -> float:
    return min(max((value - scaling[0, j]) / scaling[1, j], -scaling[2, j]), scaling[2, j])
