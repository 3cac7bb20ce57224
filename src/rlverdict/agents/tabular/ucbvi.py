"""UCBVI (Azar, Osband and Munos 2017) and its real-time variant (Efroni et al. 2019)."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlverdict.agents.base import Arrays, Trial
from rlverdict.agents.compiled_learner import Algorithm
from rlverdict.agents.empirical_model import (
    NONE,
    Backup,
    EmpiricalModel,
    empty_model,
    future_of,
    lacks_room,
    pair_value,
    plan,
    planned,
    prior_at,
    record,
)
from rlverdict.agents.optimism import CountBonusSettings, OptimisticLearner, count_bonus
from rlverdict.jit.compiled import compiled


class UCBVISettings(CountBonusSettings):
    reward_free: bool = False
    """Learn as if every reward were 0, with the bonus 1/n. Reported returns are the real ones."""
    stage_dependent: bool = False
    """Estimate a model for each stage, instead of one for all."""
    real_time_dp: bool = False
    """Update values only along the path taken, instead of planning after each episode."""


class UCBVIMemory(NamedTuple):
    model: EmpiricalModel
    backup: Backup
    values: NDArray[np.float64]  # [H + 1, state]
    actions: NDArray[np.int32]  # [H, state], from the last plan
    value_sums: NDArray[np.float64]  # [H + 1], over states; kept only in real time
    is_visited: NDArray[np.bool_]  # [state]
    n_visited: NDArray[np.int64]  # [1]
    bonus_scale: float
    reward_free: bool
    stage_dependent: bool
    real_time: bool


@compiled
def _act(memory: UCBVIMemory, state: int, h: int, draw: float) -> int:
    if not memory.real_time:
        return memory.actions[h, state]
    model, backup, layer = memory.model, memory.backup, h * memory.stage_dependent
    node = model.node_of[layer, state]
    if node == NONE:  # all actions tie, at no less than the cap
        return 0
    prior = prior_at(backup, h, memory.value_sums[h + 1] / memory.values.shape[1])
    best, best_action = -np.inf, 0
    for action in range(model.n_actions):
        pair = node * model.n_actions + action
        future = future_of(model, layer, pair, memory.values[h + 1])
        q = pair_value(model, backup, layer, pair, h, future, prior)
        if q > best:
            best, best_action = q, action
    if best < memory.values[h, state]:
        memory.value_sums[h] += best - memory.values[h, state]
        memory.values[h, state] = best
    return best_action


@compiled
def _learn(
    memory: UCBVIMemory,
    state: int,
    action: int,
    reward: float,
    following: int,
    terminated: bool,
    h: int,
) -> bool:
    model, layer = memory.model, h * memory.stage_dependent
    seen_reward = 0.0 if memory.reward_free else reward
    pair = record(model, layer, state, action, seen_reward, following, terminated, 1.0)
    n, span = model.weight[layer, pair], memory.backup.untried_bonus[h]
    bonus = 1 / n if memory.reward_free else count_bonus(n, memory.bonus_scale, span)
    model.bonus[layer, pair] = bonus
    if not memory.is_visited[state]:
        memory.is_visited[state] = True
        memory.n_visited[0] += 1
    return lacks_room(model, layer, 1)


@compiled
def _end_episode(memory: UCBVIMemory) -> float:
    if not memory.real_time:
        plan(memory.model, memory.backup, memory.values, memory.actions)
    return float(memory.n_visited[0])


class UCBVIAgent(OptimisticLearner):
    """Plans optimistically on the empirical model: Q_h = R̂ + B + γ·P̂·V_{h+1}, with V_h capped
    at the most that stage h can earn. An untried pair leads anywhere alike, with the full bonus.

    B = min(c/√n + span/n, span), where span is the width of the range of values at stage 0, or
    at stage h if `stage_dependent`. The papers' bonuses carry a logarithm of the confidence
    level and either a factor H or the variance of the next value; this one has none of them, so
    it explores much less and their regret bounds do not hold.

    The cap departs from Azar et al. too. They cap Q at H, the same in every stage, and at its value
    in the episode before. Here the cap shrinks with the steps left, and each plan starts afresh,
    so a value can rise again. Only V is capped: actions are ranked by the uncapped Q.

    The final policy is greedy in a plan without bonuses, in which an untried pair pays the least
    reward (or 0, if that is less).
    """

    Settings = UCBVISettings
    _algorithm = Algorithm(_act, _learn, _end_episode, figure="states_visited")

    @property
    def name(self) -> str:
        return "UCBVI-RTDP" if self.settings.real_time_dp else "UCBVI"

    @property
    def V(self) -> NDArray[np.float64]:
        """The optimistic values, [stage, state]."""
        return self._memory.values[:-1]

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        stage_dependent = trial.suggest_categorical("stage_dependent", [False, True])
        return {**super().sample_parameters(trial), "stage_dependent": stage_dependent}

    def _new_memory(self) -> UCBVIMemory:
        settings, horizon, n_states = self.settings, self._n_stages, self._n_states
        bounds = self._bounds(settings.reward_free)
        span = bounds.span if settings.stage_dependent else np.full(horizon + 1, bounds.span[0])
        backup = Backup(
            gamma=settings.gamma,
            cap=bounds.cap,
            prior_value=np.zeros(horizon + 1),
            prior_is_uniform=True,
            prior_weight=0.0,
            uses_bonus=True,
            untried_bonus=span,
        )
        return UCBVIMemory(
            empty_model(horizon if settings.stage_dependent else 1, n_states, self._n_actions),
            backup,
            values=np.repeat(bounds.cap[:, None], n_states, axis=1),
            actions=np.zeros((0 if settings.real_time_dp else horizon, n_states), np.int32),
            value_sums=bounds.cap * n_states,
            is_visited=np.zeros(n_states, bool),
            n_visited=np.zeros(1, np.int64),
            bonus_scale=settings.bonus_scale_factor,
            reward_free=settings.reward_free,
            stage_dependent=settings.stage_dependent,
            real_time=settings.real_time_dp,
        )

    def _grown_memory(self) -> UCBVIMemory:
        return self._memory._replace(model=self._memory.model.grown())

    def _derive_policy(self) -> Arrays:
        horizon = self._n_stages
        least_reward = self._bounds(self.settings.reward_free).floor[horizon - 1]
        backup = self._memory.backup.without_bonus(np.full(horizon + 1, least_reward))
        actions, values = planned(self._memory.model, backup, horizon)
        return self._table_policy(actions, values[0])
