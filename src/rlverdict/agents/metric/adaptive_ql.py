"""Adaptive Q-learning (Sinclair, Banerjee and Yu 2019)."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rlverdict.agents.arrays import extended
from rlverdict.agents.base import Arrays, UnsupportedEnvironment
from rlverdict.agents.compiled_learner import Algorithm
from rlverdict.agents.greedy_agent import index_in
from rlverdict.agents.metric.box import BoxLearner
from rlverdict.agents.metric.partition import find_leaf, leaves
from rlverdict.agents.optimism import CountBonusSettings, ValueBounds, count_bonus, step_size
from rlverdict.common.errors import UserError
from rlverdict.envs.boxes import is_bounded_box, side_lengths
from rlverdict.jit.compiled import compiled

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Floats = NDArray[np.float64]

_MOST_DIMENSIONS = 12


class AdaptiveQLSettings(CountBonusSettings):
    horizon: int | None = Field(50, ge=1)
    """Steps in an episode. None means ⌈1/(1−gamma)⌉."""


class Forest(NamedTuple):
    """One tree for each stage and action, rooted at node h · A + action."""

    first_child: NDArray[np.int32]
    q: Floats
    n_actions: int


class AdaptiveMemory(NamedTuple):
    forest: Forest
    visits: Floats
    n_nodes: NDArray[np.int64]  # [1]
    bounds: ValueBounds
    gamma: float
    bonus_scale: float


@compiled
def _best(forest: Forest, x: Floats, h: int) -> tuple[int, float]:
    """The action whose leaf at `x` has the largest value, and that value."""
    best_action, best = 0, -np.inf
    for action in range(forest.n_actions):
        leaf, _ = find_leaf(forest.first_child, h * forest.n_actions + action, x)
        if forest.q[leaf] > best:
            best_action, best = action, forest.q[leaf]
    return best_action, best


@compiled
def _act(memory: AdaptiveMemory, x: Floats, h: int, draw: float) -> int:
    return _best(memory.forest, x, h)[0]


@compiled
def _learn(
    memory: AdaptiveMemory,
    x: Floats,
    action: int,
    reward: float,
    y: Floats,
    terminated: bool,
    h: int,
) -> bool:
    forest, bounds, horizon = memory.forest, memory.bounds, len(memory.bounds.cap) - 1
    future = 0.0
    if not terminated and h + 1 < horizon:
        future = min(bounds.cap[h + 1], _best(forest, y, h + 1)[1])
    leaf, depth = find_leaf(forest.first_child, h * forest.n_actions + action, x)
    n = memory.visits[leaf] = memory.visits[leaf] + 1
    target = reward + count_bonus(n, memory.bonus_scale, bounds.span[h]) + memory.gamma * future
    alpha = step_size(n, horizon)
    q = forest.q[leaf] = (1 - alpha) * forest.q[leaf] + alpha * target
    n_children = 1 << len(x)
    if n >= 1 << 2 * depth:
        first = forest.first_child[leaf] = memory.n_nodes[0]
        memory.n_nodes[0] += n_children
        for child in range(first, first + n_children):
            forest.q[child], memory.visits[child] = q, n
    return memory.n_nodes[0] + n_children > len(forest.q)


class AdaptiveQLAgent(BoxLearner):
    """Optimistic Q-learning on partitions of a bounded box that get finer where they are visited.

    A leaf at depth k is updated as in OptQL and then, once it has 4^k visits, is halved in every
    dimension; its children inherit its value and count. The update comes before the split, as in
    the paper. rlberry splits first, so its children miss the step that caused the split. Unlike
    the paper's, the partitions are of states alone, with one for each action.

    The bonus is min(c/√n + span_h/n, span_h), where span_h is the width of the range of values
    at stage h. The paper's is 2·√(H³·ι/n) with ι a logarithm of the confidence level, plus a
    Lipschitz term for the leaf's size; without those its regret bound does not hold. The final
    policy is the training one, and so is still optimistic.
    """

    Settings = AdaptiveQLSettings
    _algorithm = Algorithm(_act, _learn)

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        name, d, is_bounded = type(self).__name__, len(self._low), is_bounded_box(self._box)
        if not is_bounded or d > _MOST_DIMENSIONS:
            raise UnsupportedEnvironment(
                f"{name} needs a bounded Box of at most {_MOST_DIMENSIONS} dimensions, but this "
                f"one is {'' if is_bounded else 'un'}bounded and has {d}. Try rs_ucbvi."
            )
        self._side_lengths = side_lengths(self._box)

    def policy(self, observation: Any, h: int = 0) -> int:
        x, stage = self._state(observation), self._stage(h, self._n_stages)
        return self._first_action + _best(self._policy_forest(), x, stage)[0]

    def plot_partition(self, h: int, action: int, ax: "Axes | None" = None) -> "Axes":
        """Draw the leaves of one tree, coloured by value. The states must be two-dimensional."""
        from matplotlib import pyplot
        from matplotlib.collections import PolyCollection

        if len(self._low) != 2:
            raise UserError(f"a partition can be drawn in 2 dimensions, not in {len(self._low)}.")
        root = self._stage(h, self._n_stages) * self._n_actions
        root += index_in(action, self._first_action, self._n_actions, "action")
        forest, square = self._policy_forest(), np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
        cells = list(leaves(forest.first_child, root, 2))
        corners = [self._low + (c.corner + c.side * square) * self._side_lengths for c in cells]
        tiles = PolyCollection(corners, edgecolors="white", linewidths=0.5)
        tiles.set_array(forest.q[[cell.node for cell in cells]])
        ax = ax or pyplot.subplots(layout="constrained")[1]
        ax.add_collection(tiles)
        left, bottom = self._low
        right, top = self._low + self._side_lengths
        ax.set(xlim=(left, right), ylim=(bottom, top), title=f"Stage {h}, action {action}")
        ax.set(xlabel="observation[0]", ylabel="observation[1]")
        ax.figure.colorbar(tiles, ax=ax, label="Optimistic value")
        return ax

    def _state(self, observation: Any) -> Floats:
        return (super()._state(observation) - self._low) / self._side_lengths

    def _policy_forest(self) -> Forest:
        arrays = self.export_policy()
        return Forest(arrays["first_child"], arrays["q"], self._n_actions)

    def _new_memory(self) -> AdaptiveMemory:
        bounds, settings = self._bounds(), self.settings
        roots = np.repeat(bounds.cap[:-1], self._n_actions)
        size = len(roots) + 2 ** len(self._low)
        return AdaptiveMemory(
            Forest(np.zeros(size, np.int32), extended(roots, size), self._n_actions),
            visits=np.zeros(size),
            n_nodes=np.array([len(roots)], np.int64),
            bounds=bounds,
            gamma=settings.gamma,
            bonus_scale=settings.bonus_scale_factor,
        )

    def _grown_memory(self) -> AdaptiveMemory:
        memory = self._memory
        forest, size = memory.forest, 2 * len(memory.visits)
        forest = forest._replace(
            first_child=extended(forest.first_child, size), q=extended(forest.q, size)
        )
        return memory._replace(forest=forest, visits=extended(memory.visits, size))

    def _derive_policy(self) -> Arrays:
        forest, size = self._memory.forest, self._memory.n_nodes[0]
        return {"first_child": forest.first_child[:size].copy(), "q": forest.q[:size].copy()}
