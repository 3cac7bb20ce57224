"""A sparse model of the transitions seen, and backward induction on it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlverdict.agents.arrays import extended
from rlverdict.jit.compiled import compiled

Floats = NDArray[np.float64]
Indices = NDArray[np.int32]

NONE = -1
_FIRST_CAPACITY = 16


class EmpiricalModel(NamedTuple):
    """Every array is [layer, …]: one layer if stages are pooled, else one for each.

    A state gets a *node* when it is first acted in. Its actions are the *pairs* node · A + action.
    A pair has one *link* for each next state seen; a terminating step adds weight but no link,
    which makes its next value 0.
    """

    n_actions: int
    node_of: Indices  # by state, or NONE
    n_nodes: NDArray[np.int64]
    state_of: Indices  # by node
    weight: Floats  # by pair: the number of visits, or their total kernel weight
    reward_sum: Floats
    bonus: Floats  # the agent's to write
    first_link: Indices
    n_links: NDArray[np.int64]
    link_pair: NDArray[np.uint32]  # unsigned, which spares Numba a test for a negative index
    link_state: NDArray[np.uint32]
    link_weight: Floats
    next_link: Indices  # of the same pair, or NONE
    future: Floats  # scratch, by pair and for no layer: see `sum_futures`

    def grown(self, spare: int = 1, n_states: int | None = None) -> "EmpiricalModel":
        """The model with room for `spare` more nodes and links, and perhaps for more states."""
        n_states = n_states or self.node_of.shape[1]
        nodes = min(_capacity(self.state_of.shape[1], self.n_nodes.max() + spare), n_states)
        links = _capacity(self.link_pair.shape[1], self.n_links.max() + spare)
        pairs = nodes * self.n_actions
        return self._replace(
            node_of=extended(self.node_of, n_states, 1, NONE),
            state_of=extended(self.state_of, nodes, 1),
            weight=extended(self.weight, pairs, 1),
            reward_sum=extended(self.reward_sum, pairs, 1),
            bonus=extended(self.bonus, pairs, 1),
            first_link=extended(self.first_link, pairs, 1, NONE),
            link_pair=extended(self.link_pair, links, 1),
            link_state=extended(self.link_state, links, 1),
            link_weight=extended(self.link_weight, links, 1),
            next_link=extended(self.next_link, links, 1),
            future=np.zeros(pairs),
        )


def _capacity(present: int, needed: int) -> int:
    return present if needed <= present else max(2 * present, int(needed), _FIRST_CAPACITY)


def empty_model(n_layers: int, n_states: int, n_actions: int, spare: int = 1) -> EmpiricalModel:
    def none(kind: type) -> NDArray:
        return np.zeros((n_layers, 0), kind)

    return EmpiricalModel(
        n_actions=n_actions,
        node_of=none(np.int32),
        n_nodes=np.zeros(n_layers, np.int64),
        state_of=none(np.int32),
        weight=none(float),
        reward_sum=none(float),
        bonus=none(float),
        first_link=none(np.int32),
        n_links=np.zeros(n_layers, np.int64),
        link_pair=none(np.uint32),
        link_state=none(np.uint32),
        link_weight=none(float),
        next_link=none(np.int32),
        future=np.zeros(0),
    ).grown(spare, n_states)


@compiled
def lacks_room(model: EmpiricalModel, layer: int, spare: int) -> bool:
    """Whether `spare` more calls of `record` could overflow the layer."""
    nodes = min(model.n_nodes[layer] + spare, model.node_of.shape[1])
    links = model.n_links[layer] + spare
    return nodes > model.state_of.shape[1] or links > model.link_pair.shape[1]


@compiled
def record(
    model: EmpiricalModel,
    layer: int,
    state: int,
    action: int,
    reward: float,
    following: int,
    terminated: bool,
    weight: float,
) -> int:
    """Add one transition, and return its pair."""
    if model.node_of[layer, state] == NONE:
        model.node_of[layer, state] = model.n_nodes[layer]
        model.state_of[layer, model.n_nodes[layer]] = state
        model.n_nodes[layer] += 1
    pair = model.node_of[layer, state] * model.n_actions + action
    model.weight[layer, pair] += weight
    model.reward_sum[layer, pair] += weight * reward
    if terminated:
        return pair
    link = model.first_link[layer, pair]
    while link != NONE and model.link_state[layer, link] != following:
        link = model.next_link[layer, link]
    if link == NONE:
        link = model.n_links[layer]
        model.n_links[layer] += 1
        model.link_pair[layer, link], model.link_state[layer, link] = pair, following
        model.next_link[layer, link] = model.first_link[layer, pair]
        model.first_link[layer, pair] = link
    model.link_weight[layer, link] += weight
    return pair


@compiled
def future_of(model: EmpiricalModel, layer: int, pair: int, values: Floats) -> float:
    """Σ weight · values[next state] over one pair's transitions."""
    total, link = 0.0, model.first_link[layer, pair]
    while link != NONE:
        total += model.link_weight[layer, link] * values[model.link_state[layer, link]]
        link = model.next_link[layer, link]
    return total


@compiled
def sum_futures(model: EmpiricalModel, layer: int, values: Floats) -> None:
    """Put `future_of` every pair in `model.future`, in one pass that has no branch to guess."""
    future, pairs = model.future, model.link_pair[layer]
    states, weights = model.link_state[layer], model.link_weight[layer]
    for pair in range(model.n_nodes[layer] * model.n_actions):
        future[pair] = 0.0
    for link in range(model.n_links[layer]):
        future[pairs[link]] += weights[link] * values[states[link]]


class Backup(NamedTuple):
    """How to value a pair of weight W at stage h, with n = W + `prior_weight`:

        Q = (Σ r + γ·Σ V′ + prior_weight · prior) / n + bonus,    V = min(cap[h], max Q).

    An untried pair is worth prior + `untried_bonus[h]`, where the prior is `prior_value[h]`,
    plus γ·mean V′ if `prior_is_uniform`, as though the pair led to any state alike.
    """

    gamma: float
    cap: Floats
    prior_value: Floats
    prior_is_uniform: bool
    prior_weight: float
    uses_bonus: bool
    untried_bonus: Floats

    def without_bonus(self, prior_value: Floats) -> "Backup":
        """The backup of a final policy, which has no bonus and so needs no cap."""
        return self._replace(
            cap=np.full_like(self.cap, np.inf),
            prior_value=prior_value,
            uses_bonus=False,
            untried_bonus=np.zeros_like(self.cap),
        )


@compiled
def prior_at(backup: Backup, h: int, mean_next_value: float) -> float:
    return backup.prior_value[h] + backup.prior_is_uniform * backup.gamma * mean_next_value


@compiled
def pair_value(
    model: EmpiricalModel,
    backup: Backup,
    layer: int,
    pair: int,
    h: int,
    future: float,
    prior: float,
) -> float:
    weight = model.weight[layer, pair]
    if weight == 0:
        return prior + backup.untried_bonus[h]
    total = model.reward_sum[layer, pair] + backup.gamma * future + backup.prior_weight * prior
    return total / (weight + backup.prior_weight) + backup.uses_bonus * model.bonus[layer, pair]


@compiled
def plan(model: EmpiricalModel, backup: Backup, values: Floats, actions: Indices) -> None:
    """Backward induction into `values`, [H + 1, state], and the greedy `actions`, [H, state].

    The last row of `values` must be 0, and so must `actions` at states never acted in.
    """
    n_states, mean_value = values.shape[1], 0.0
    for h in range(len(actions) - 1, -1, -1):
        layer = min(h, len(model.n_nodes) - 1)
        prior, n_nodes = prior_at(backup, h, mean_value), model.n_nodes[layer]
        unvisited_value = min(backup.cap[h], prior + backup.untried_bonus[h])
        for state in range(n_states):
            values[h, state] = unvisited_value
        total = (n_states - n_nodes) * unvisited_value
        sum_futures(model, layer, values[h + 1])
        for node in range(n_nodes):
            best, best_action = -np.inf, 0
            for action in range(model.n_actions):
                pair: Any = np.uint64(node * model.n_actions + action)
                q = pair_value(model, backup, layer, pair, h, model.future[pair], prior)
                if q > best:
                    best, best_action = q, action
            state, value = model.state_of[layer, node], min(backup.cap[h], best)
            values[h, state], actions[h, state] = value, best_action
            total += value
        mean_value = total / n_states


def planned(model: EmpiricalModel, backup: Backup, horizon: int) -> tuple[Indices, Floats]:
    """The actions and values of a new plan."""
    n_states = model.node_of.shape[1]
    actions, values = np.zeros((horizon, n_states), np.int32), np.zeros((horizon + 1, n_states))
    plan(model, backup, values, actions)
    return actions, values
