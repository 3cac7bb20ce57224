"""Many of DQN's steps in one call, on a compiled environment."""

from typing import NamedTuple

import numpy as np

from rlverdict.agents.deep.replay import Columns
from rlverdict.fast.envs.draws import Source, uniform
from rlverdict.fast.envs.stepping import STEPS, EnvArrays, may_step, observe, step
from rlverdict.fast.fused.dqn_update import Learner, best_action, polyak_update, train
from rlverdict.fast.fused.sampling import Doubles
from rlverdict.jit.kernel import exact_kernel


class DQNLoop(NamedTuple):
    """Where training stands as a call begins, and the settings that pace it."""

    steps: int
    n_added: int
    spent: int
    unit: int
    """STEPS or EPISODES: what the budget, `spent` and the spans count."""
    first_epsilon: float
    last_epsilon: float
    epsilon_span: float
    learning_rate: float
    learning_rate_span: float
    """Infinite for a constant rate."""
    learning_starts: int
    train_freq: int
    updates_per_round: int
    target_update_interval: int
    tau: float


@exact_kernel
def run_steps(
    plan: DQNLoop,
    learner: Learner,
    columns: Columns,
    copies: EnvArrays,
    source: Source,
    draws: Doubles,
) -> int:
    """What `DQNAgent.act` and `learn` do, while `may_step`. Replay must have room, and
    `draws` be as long as a batch. Returns the number of updates, or −1 on meeting a NaN."""
    done, n_actions, n_updates = copies.counts[0], learner.rule.n_actions, 0
    online, observation = learner.online, copies.observations[0]
    while may_step(copies):
        observe(copies, 0)
        epsilon = 1.0
        if plan.steps + done[STEPS] >= plan.learning_starts:
            progress = min(1.0, (plan.spent + done[plan.unit]) / plan.epsilon_span)
            epsilon = plan.first_epsilon + progress * (plan.last_epsilon - plan.first_epsilon)
        draw = uniform(source, 0.0, 1.0)
        if draw < epsilon:
            choice = int(draw / epsilon * n_actions)
        else:
            choice = best_action(online, copies.observations, learner.outputs[0], n_actions)
            if choice < 0:
                return -1

        row = (plan.n_added + done[STEPS]) % learner.rule.capacity
        columns.choices[row], columns.stages[row] = choice, copies.h[0]
        for j in range(len(observation)):
            columns.frames[row, j] = observation[j]
        columns.rewards[row], columns.terminated[row], _ = step(copies, 0, np.float64(choice))
        for j in range(len(observation)):
            columns.next_frames[row, j] = observation[j]

        steps, n_added = plan.steps + done[STEPS], plan.n_added + done[STEPS]
        if steps % plan.target_update_interval == 0:
            polyak_update(learner.target.values, online.values, plan.tau)
        if steps % plan.train_freq == 0 and steps > plan.learning_starts:
            left = max(0.0, 1 - (plan.spent + done[plan.unit]) / plan.learning_rate_span)
            for _ in range(plan.updates_per_round):
                for i in range(len(draws)):
                    draws[i] = uniform(source, 0.0, 1.0)
                if not train(learner, columns, n_added, draws, plan.learning_rate * left):
                    return -1
            n_updates += plan.updates_per_round
    return n_updates
