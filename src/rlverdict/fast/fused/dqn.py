"""Connects a `DQNAgent` to its kernels."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from rlverdict.agents.action_parts import masked
from rlverdict.agents.budget import Limit
from rlverdict.agents.deep.off_policy import LOG_INTERVAL, adam
from rlverdict.agents.deep.optimizer import Optimizer
from rlverdict.agents.history import Diverged
from rlverdict.fast.envs.compiled_envs import CompiledEnvs
from rlverdict.fast.envs.draws import source_of
from rlverdict.fast.envs.stepping import EPISODES, STEPS
from rlverdict.fast.fused import dqn_update
from rlverdict.fast.fused.dqn_loop import DQNLoop, run_steps
from rlverdict.fast.fused.dqn_update import DQNRule, Learner
from rlverdict.fast.fused.moments import Moments, is_for
from rlverdict.fast.fused.parameters import FlatParameters, is_small_mlp
from rlverdict.fast.fused.sampling import scaling_of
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
        self.moments = Moments(self.online, _optimizer(agent, online))
        self._learner: Learner | None = None

    def holds(self, agent: "DQNAgent", online: nn.Module, target: nn.Module) -> bool:
        is_same_optimizer = self.moments.optimizer is agent.optimizer
        return is_same_optimizer and self.online.holds([online]) and self.target.holds([target])

    def give_moments_to(self, agent: "DQNAgent") -> None:
        """For an instance that release 1 pickled, which held the optimiser's state itself."""
        descent = vars(self)["_descent"]
        if descent.n_steps[0] and agent.optimizer is agent._shipped_optimizer:
            optimizer = _optimizer(agent, self.online.modules[0])
            Moments(self.online, optimizer, descent).give_back()

    def learner(self, agent: "DQNAgent") -> Learner:
        if self._learner is None:
            settings = agent.settings
            size, depth, rows = settings.buffer_size, settings.frame_stack, settings.batch_size
            returns = (settings.n_steps, settings.gamma)
            self._learner = Learner(
                DQNRule(size, size + depth - 1, depth, *returns, settings.double, agent.n_actions),
                self.online.mlp(self.online.modules[0], rows),
                self.target.mlp(self.target.modules[0], rows),
                self.moments.descent,
                scaling_of(agent),
                aligned_zeros(2, rows, agent.features.size),
                aligned_zeros(2, rows, agent.n_actions + settings.dueling),
                np.zeros(rows, np.int64),
                np.zeros((2, rows)),
                np.zeros(1),
                np.zeros(rows, np.int64),
            )
        return self._learner

    def best(self, agent: "DQNAgent", row: NDArray[np.float32], mask: NDArray[Any] | None) -> int:
        learner = self.learner(agent)
        n_actions = learner.rule.n_actions
        choice = dqn_update.best_action(learner.online, row, learner.outputs[0], n_actions)
        if choice < 0:
            raise Diverged(_NOT_FINITE)
        if mask is None:
            return choice
        return int(masked(learner.outputs[0, 0, :n_actions], mask).argmax())

    def move_target(self, tau: float) -> None:
        dqn_update.polyak_update(self.target.values, self.online.values, tau)

    def train(self, agent: "DQNAgent") -> None:
        learner = self.learner(agent)
        settings, replay = agent.settings, agent.replay
        if settings.normalize:
            learner.scaling[:] = scaling_of(agent)
        draws = agent.training_rng.random(settings.updates_per_round * settings.batch_size)
        learner.total_loss[0] = agent._sums.get("q_loss", 0.0)
        is_finite = dqn_update.train(
            learner, replay.columns, replay.n_added, draws, agent.learning_rate
        )
        _count(agent, learner, settings.updates_per_round if is_finite else -1)

    def advance(self, agent: "DQNAgent", limit: Limit, update: Callable[[Any], Any] | None) -> None:
        """With an `update`, the kernel stops for it in place of its own."""
        learner = self.learner(agent)
        history, replay = agent.history, agent.replay
        source, draws = source_of(agent.training_rng), np.zeros(agent.settings.batch_size)
        plan = _loop_settings(agent)
        if update:
            plan = plan._replace(updates_per_round=0)
        with CompiledEnvs([agent.env]) as compiled:
            while not history.reached(limit):
                steps, n_steps = history.steps, LOG_INTERVAL - history.steps % LOG_INTERVAL
                plan = DQNLoop(steps, replay.n_added, history.spent(agent._budget), *plan[3:])
                if update:
                    n_steps = min(n_steps, plan.train_freq - steps % plan.train_freq)
                replay.reserve(n_steps)
                learner.total_loss[0] = agent._sums.get("q_loss", 0.0)
                with compiled.block(limit, n_steps) as copies:
                    n_updates = run_steps(plan, learner, replay.columns, copies, source, draws)
                replay.n_added += history.steps - steps
                _count(agent, learner, n_updates)
                is_due = history.steps % plan.train_freq == 0
                if update and is_due and history.steps > plan.learning_starts:
                    update(agent)
                if history.steps % LOG_INTERVAL == 0:
                    agent._log_progress()


def renew_optimizer(agent: "DQNAgent") -> None:
    agent.optimizer = agent._shipped_optimizer = adam(agent.q_net, agent.settings.max_grad_norm)


def _optimizer(agent: "DQNAgent", online: nn.Module) -> Optimizer:
    """The agent's, made anew if its network has been replaced."""
    if not is_for(agent.optimizer, [online]):
        renew_optimizer(agent)
    return agent.optimizer


def _count(agent: "DQNAgent", learner: Learner, n_updates: int) -> None:
    if n_updates < 0:
        raise Diverged(_NOT_FINITE)
    if n_updates:
        agent.n_updates += n_updates
        agent._sums["q_loss"] = float(learner.total_loss[0])


def _loop_settings(agent: "DQNAgent") -> DQNLoop:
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
