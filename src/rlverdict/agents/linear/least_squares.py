"""The compiled steps of LSVI-UCB."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlverdict.agents.empirical_model import EmpiricalModel, lacks_room, record, sum_futures
from rlverdict.agents.linear.regression import (
    FeatureRows,
    InverseGram,
    add_column,
    add_row,
    add_sample,
    clear,
    dot,
    uncertainty,
)
from rlverdict.agents.optimism import ValueBounds
from rlverdict.jit.compiled import compiled

Floats = NDArray[np.float64]


class LinearMemory(NamedTuple):
    """States are the distinct observations, and state · A + action is a row of `features`. Equal
    transitions are merged in `model`, so the cost follows the distinct ones."""

    n_states: NDArray[np.int64]  # [1]
    features: FeatureRows
    uncertainty: Floats  # [row], φᵀΛ⁻¹φ; kept up to date only if there is a bonus
    gram: InverseGram
    model: EmpiricalModel
    weights: Floats  # [H, d]
    values: Floats  # scratch, [state]
    targets: Floats  # scratch, [d]
    bounds: ValueBounds
    gamma: float
    bonus_scale: float


@compiled
def _bonus(memory: LinearMemory, row: int) -> float:
    u = max(memory.uncertainty[row], 0.0)
    return memory.bonus_scale * math.sqrt(u) + memory.bounds.span[0] * u


@compiled
def _best(memory: LinearMemory, state: int, weights: Floats, optimistic: bool) -> tuple[int, float]:
    best_action, best = 0, -np.inf
    for action in range(memory.model.n_actions):
        row = state * memory.model.n_actions + action
        q = dot(memory.features, row, weights) + (_bonus(memory, row) if optimistic else 0.0)
        if q > best:
            best_action, best = action, q
    return best_action, best


@compiled
def solve(memory: LinearMemory, optimistic: bool, weights: Floats) -> None:
    """w_h = Λ⁻¹ Σ φ·(r + γ·V_{h+1}(s′) − base_h), from the last stage back, for Q = base + φ·w.

    The ridge pulls Q towards the base: 0 with a bonus, and otherwise the least possible value,
    so that a final policy does not prefer what was never tried.
    """
    model, values, targets = memory.model, memory.values, memory.targets
    n_actions = model.n_actions
    clear(values)
    for h in range(len(weights) - 1, -1, -1):
        base = 0.0 if optimistic else memory.bounds.floor[h]
        sum_futures(model, 0, values)
        clear(targets)
        for node in range(model.n_nodes[0]):
            for action in range(n_actions):
                pair, row = node * n_actions + action, model.state_of[0, node] * n_actions + action
                n = model.weight[0, pair]
                if n > 0:
                    total = model.reward_sum[0, pair] + memory.gamma * model.future[pair]
                    add_row(memory.features, row, total - n * base, targets)
        clear(weights[h])
        for i in range(len(targets)):
            add_column(memory.gram, i, targets[i], weights[h])
        for state in range(memory.n_states[0]):
            best = _best(memory, state, weights[h], optimistic)[1]
            values[state] = min(memory.bounds.cap[0], base + best)


@compiled
def greedy_table(memory: LinearMemory, weights: Floats, actions: NDArray[np.int32]) -> None:
    for h in range(len(weights)):
        for state in range(actions.shape[1]):
            actions[h, state] = _best(memory, state, weights[h], False)[0]


@compiled
def admit_state(memory: LinearMemory) -> None:
    """Count the state whose features were written last."""
    first = memory.n_states[0] * memory.model.n_actions
    for row in range(first, first + memory.model.n_actions):
        memory.uncertainty[row] = uncertainty(memory.gram, memory.features, row)
    memory.n_states[0] += 1


@compiled
def act(memory: LinearMemory, state: int, h: int, draw: float) -> int:
    if memory.bonus_scale == 0:
        return int(draw * memory.model.n_actions)
    return _best(memory, state, memory.weights[h], True)[0]


@compiled
def learn(
    memory: LinearMemory,
    state: int,
    action: int,
    reward: float,
    following: int,
    terminated: bool,
    h: int,
) -> bool:
    model, gram = memory.model, memory.gram
    record(model, 0, state, action, reward, following, terminated, 1.0)
    shrinkage = add_sample(gram, memory.features, state * model.n_actions + action)
    if memory.bonus_scale > 0:
        for row in range(memory.n_states[0] * model.n_actions):
            memory.uncertainty[row] -= shrinkage * dot(memory.features, row, gram.direction) ** 2
    return lacks_room(model, 0, 1)


@compiled
def end_episode(memory: LinearMemory) -> float:
    optimistic = memory.bonus_scale > 0
    if optimistic:
        solve(memory, optimistic, memory.weights)
    return 0.0
