"""Scoring a run's stored policies, on streams that training never sees."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from rlverdict.agents.base import Agent
from rlverdict.common.errors import SettingError
from rlverdict.envs.grid_view import grid_view
from rlverdict.envs.tables import TransitionTable, read_table, state_values
from rlverdict.experiment.facts import GridPolicy
from rlverdict.experiment.running import rollouts
from rlverdict.experiment.running.building import describes_policy
from rlverdict.experiment.runs import Evaluation, Run
from rlverdict.experiment.store.checkpoints import checkpoints_in
from rlverdict.experiment.store.policies import FrozenPolicy, freeze, thaw
from rlverdict.experiment.store.records import Scored, Scores, StoredPolicy
from rlverdict.experiment.store.run_store import StoredRun

_LARGEST_GRID_DRAWN = 2_500


def evaluate(run: Run, stored: StoredRun, heartbeat: Callable[[], None]) -> Scores:
    """The last policy over `n_sim` episodes, and the earlier ones for the curve."""
    cell, spec = run.cell, run.cell.evaluation
    last, last_policy = chosen_policy(run, stored)
    points = set(run.points)
    earlier = [p for p in stored.manifest.policies if p.spent in points and p.spent < last.spent]
    with closing(cell.recipe.env.make()) as own_env, closing(spec.env.make()) as env:
        load = partial(thaw, recipe=cell.recipe, seed=run.seed, budget=cell.budget, env=own_env)
        agent = load(last_policy)
        scorer = _Scorer(spec, env, agent, heartbeat)
        # The last one first, so that an environment with a memory cannot tie it to the others.
        final = scorer.score(agent, last, spec.n_sim, run.stream("evaluation"))
        grid_policy = scorer.grid_policy(agent) if run.index == 0 else None
        curve = [
            scorer.score(
                load(FrozenPolicy.read(stored.path / policy.file)),
                policy,
                spec.n_sim_curve,
                run.stream("curve", policy.spent),
            )
            for policy in earlier
        ]
    return Scores(
        horizon=scorer.horizon,
        exact=scorer.table is not None,
        policies=[*curve, final],
        grid_policy=grid_policy,
    )


def chosen_policy(run: Run, stored: StoredRun) -> tuple[StoredPolicy, FrozenPolicy]:
    """The final policy, or the stored policy or checkpoint that `at` asks for."""
    policies, at = stored.manifest.policies, run.cell.evaluation.at
    for policy in reversed(policies):
        if at in (None, policy.spent):
            return policy, FrozenPolicy.read(stored.path / policy.file)
    checkpoints = checkpoints_in(stored.path)
    for checkpoint in checkpoints:
        trace = checkpoint.header.trace
        if trace.spent == at and (state := checkpoint.load(run.cell.recipe)):
            with closing(state.agent):
                return StoredPolicy(spent=at, step=trace.steps, file=""), freeze(state.agent)
    known = sorted({p.spent for p in policies} | {c.header.trace.spent for c in checkpoints})
    choices = ", ".join(map(str, known))
    raise SettingError(("at",), f"{run} has no policy stored at {at}. Choose from: {choices}.")


class _Scorer:
    def __init__(
        self, spec: Evaluation, env: gym.Env, agent: Agent, heartbeat: Callable[[], None]
    ) -> None:
        self.spec, self.env, self.heartbeat = spec, env, heartbeat
        self.horizon = rollouts.horizon_of(agent, env, spec.horizon)
        self.arguments = rollouts.policy_arguments(agent, spec.policy_kwargs)
        self.table: TransitionTable | None = None
        if spec.exact and describes_policy(type(agent), "action_probabilities"):
            table = read_table(env)
            if table is not None and self._probabilities(agent, 0) is not None:
                self.table = table

    def score(self, agent: Agent, policy: StoredPolicy, n_sim: int, seed: int) -> Scored:
        self.heartbeat()
        returns: list[float] = []
        lengths: list[int | None] = []
        if self.table is not None:
            returns, lengths = [float(self.table.initial @ self._values(agent))], [None]
        else:
            act = rollouts.policy_of(agent, self.spec.policy_kwargs, self.spec.pass_stage)
            first_seed = rollouts.seed_rollouts(agent, seed)
            for total, length in rollouts.episodes(act, self.env, self.horizon, first_seed, n_sim):
                returns.append(total)
                lengths.append(length)
                self.heartbeat()
        return Scored(spent=policy.spent, step=policy.step, returns=returns, lengths=lengths)

    def grid_policy(self, agent: Agent) -> GridPolicy | None:
        view = grid_view(self.env) if self.table is not None else None
        if view is None or view.states.size > _LARGEST_GRID_DRAWN:
            return None
        probabilities = self._probabilities(agent, 0)[view.states]
        is_open = view.states >= 0
        has_choice = is_open & ~view.terminal & (np.ptp(probabilities, axis=-1) > 0)
        moves = np.array(view.moves, dtype=object)[probabilities.argmax(axis=-1)]
        values = self._values(agent)[view.states].astype(object)
        moves[~has_choice], values[~is_open] = None, None
        return GridPolicy(actions=moves.tolist(), values=values.tolist())

    def _values(self, agent: Agent) -> np.ndarray:
        assert self.table is not None
        return state_values(self.table, partial(self._probabilities, agent), self.horizon)

    def _probabilities(self, agent: Agent, h: int) -> Any:
        return agent.action_probabilities(h * self.spec.pass_stage, **self.arguments)
