"""Connects a `DQNAgent` to its kernels."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from rlverdict.agents.budget import Limit
from rlverdict.agents.deep.features import CLIP
from rlverdict.agents.deep.off_policy import ADAM_EPSILON, LOG_INTERVAL
from rlverdict.agents.history import Diverged
from rlverdict.fast.envs.compiled_envs import CompiledEnvs
from rlverdict.fast.envs.draws import source_of
from rlverdict.fast.envs.stepping import EPISODES, STEPS
from rlverdict.fast.fused import dqn_update
from rlverdict.fast.fused.descent import new_descent
from rlverdict.fast.fused.dqn_stretch import DQNLoop, run_stretch
from rlverdict.fast.fused.dqn_update import DQNRule, Learner
from rlverdict.fast.fused.parameters import FlatParameters, is_small_mlp
from rlverdict.jit.kernel import aligned_zeros

if TYPE_CHECKING:
    from rlverdict.agents.deep.dqn import DQNAgent

_NOT_FINITE = "the Q-network's outputs or its gradient hold a NaN or an infinite number"


def are_equal_mlps(online: Any, target: Any, sizes: tuple[int, int]) -> bool:
    """Whether both are one small MLP with these inputs and outputs. Kernels check no shape."""
    return (
        is_small_mlp(online)
        and is_small_mlp(target)
        and (online[0].in_features, online[-1].out_features) == sizes
        and [p.shape for p in online.parameters()] == [p.shape for p in target.parameters()]
    )


class FusedDQN:
    """The compiled counterparts of the agent's methods. Both share the same weights.

    It does not keep the agent, because a cycle would hold on to a finished run's replay.
    """

    def __init__(self, agent: "DQNAgent", online: nn.Module, target: nn.Module) -> None:
        self.online, self.target = FlatParameters([online]), FlatParameters([target])
        size, max_grad_norm = len(self.online.values), agent.settings.max_grad_norm
        self._descent = new_descent(size, "adam", max_grad_norm, ADAM_EPSILON)
        self._learner: Learner | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_learner": None}  # It is views and working memory.

    def holds(self, online: nn.Module, target: nn.Module) -> bool:
        return self.online.holds([online]) and self.target.holds([target])

    def learner(self, agent: "DQNAgent") -> Learner:
        if self._learner is None:
            settings = agent.settings
            size, depth, rows = settings.buffer_size, settings.frame_stack, settings.batch_size
            returns = (settings.n_steps, settings.gamma)
            self._learner = Learner(
                DQNRule(size, size + depth - 1, depth, *returns, settings.double, agent.n_actions),
                self.online.mlp(self.online.modules[0], rows),
                self.target.mlp(self.target.modules[0], rows),
                self._descent,
                _scaling(agent),
                aligned_zeros(2, rows, agent.features.size),
                aligned_zeros(2, rows, agent.n_actions + settings.dueling),
                np.zeros(rows, np.int64),
                np.zeros((2, rows)),
                np.zeros(1),
            )
        return self._learner

    def best(self, agent: "DQNAgent", row: NDArray[np.float32]) -> int:
        learner = self.learner(agent)
        n_actions = learner.rule.n_actions
        choice = dqn_update.best_action(learner.online, row, learner.outputs[0], n_actions)
        if choice < 0:
            raise Diverged(_NOT_FINITE)
        return choice

    def move_target(self, tau: float) -> None:
        dqn_update.follow(self.target.values, self.online.values, tau)

    def train(self, agent: "DQNAgent") -> None:
        learner = self.learner(agent)
        settings, replay = agent.settings, agent.replay
        if settings.normalize:
            learner.scaling[:] = _scaling(agent)
        draws = agent.training_rng.random(settings.updates_per_round * settings.batch_size)
        learner.total_loss[0] = agent._sums.get("q_loss", 0.0)
        is_finite = dqn_update.train(
            learner, replay.columns, replay.n_added, draws, agent.learning_rate
        )
        _count(agent, learner, settings.updates_per_round if is_finite else -1)

    def advance_on_twin(self, agent: "DQNAgent", limit: Limit) -> None:
        learner = self.learner(agent)
        history, replay = agent.history, agent.replay
        source, draws = source_of(agent.training_rng), np.zeros(agent.settings.batch_size)
        with CompiledEnvs([agent.env]) as stand_in:
            while not history.reached(limit):
                plan, n_steps = _stretch(agent), LOG_INTERVAL - history.steps % LOG_INTERVAL
                replay.reserve(n_steps)
                learner.total_loss[0] = agent._sums.get("q_loss", 0.0)
                with stand_in.block(limit.or_sooner(Limit(steps=plan.steps + n_steps))) as twins:
                    n_updates = run_stretch(plan, learner, replay.columns, twins, source, draws)
                replay.n_added += history.steps - plan.steps
                _count(agent, learner, n_updates)
                if history.steps % LOG_INTERVAL == 0:
                    agent._log_progress()


def _count(agent: "DQNAgent", learner: Learner, n_updates: int) -> None:
    if n_updates < 0:
        raise Diverged(_NOT_FINITE)
    if n_updates:
        agent.n_updates += n_updates
        agent._sums["q_loss"] = float(learner.total_loss[0])


def _stretch(agent: "DQNAgent") -> DQNLoop:
    settings = agent.settings
    budget = agent._budget  # Only a schedule counts as reading it.
    is_constant = settings.learning_rate_schedule == "constant"
    return DQNLoop(
        agent.history.steps,
        agent.replay.n_added,
        agent.history.spent(budget),
        STEPS if budget.steps else EPISODES,
        *agent._epsilon_schedule(),
        settings.learning_rate,
        math.inf if is_constant else float(agent.budget.amount),
        settings.learning_starts,
        settings.train_freq,
        settings.updates_per_round,
        settings.target_update_interval,
        settings.tau,
    )


def _scaling(agent: "DQNAgent") -> NDArray[np.float64]:
    for_rewards = [0.0, 1.0, math.inf]
    if agent.settings.normalize:
        for_rewards = [0.0, float(agent._scale_rewards.moments.deviation), CLIP]
    return np.column_stack([agent.features.scaling(), for_rewards])
