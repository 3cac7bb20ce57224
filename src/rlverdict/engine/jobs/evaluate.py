"""Scoring a run's stored policies, on streams that training never sees."""

import math
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from rlverdict.agents.base import Agent
from rlverdict.agents.history import Diverged
from rlverdict.common.errors import UserError
from rlverdict.engine.building import describes_policy
from rlverdict.engine.jobs import rollouts
from rlverdict.engine.jobs.copies import fresh_env, loaded_policy
from rlverdict.engine.policies import FrozenPolicy, freeze
from rlverdict.envs.grid_view import grid_view
from rlverdict.envs.tables import TransitionTable, read_table, state_values
from rlverdict.results.metadata import GridPolicy
from rlverdict.store.checkpoints import checkpoints_in
from rlverdict.store.records import Scored, Scores, StoredPolicy
from rlverdict.store.run_store import StoredRun
from rlverdict.store.runs import Evaluation, Run

_LARGEST_GRID_DRAWN = 2_500
_MOST_CHOICES = 20


def evaluate(run: Run, stored: StoredRun, heartbeat: Callable[[], None]) -> Scores:
    """The last policy over `n_sim` episodes, and the earlier ones for the curve."""
    group, spec = run.group, run.group.evaluation
    last, last_policy = chosen_policy(run, stored)
    points = set(run.points)
    earlier = [p for p in stored.manifest.policies if p.spent in points and p.spent < last.spent]
    with fresh_env(group.recipe.env, run) as own_env, fresh_env(spec.env, run) as env:
        # The last one first, so that an environment with a memory cannot tie it to the others.
        with loaded_policy(last_policy, run, own_env) as agent:
            scorer = _Scorer(spec, env, agent, heartbeat)
            final = scorer.score(agent, last, spec.n_sim, run.stream("evaluation"))
            grid_policy = scorer.grid_policy(agent) if run.index == 0 else None
        curve = []
        for policy in earlier:
            with loaded_policy(FrozenPolicy.read(stored.path / policy.file), run, own_env) as agent:
                seed = run.stream("curve", policy.spent)
                curve.append(scorer.score(agent, policy, spec.n_sim_curve, seed))
    return Scores(
        horizon=scorer.horizon,
        exact=scorer.table is not None,
        policies=[*curve, final],
        grid_policy=grid_policy,
    )


def chosen_policy(run: Run, stored: StoredRun) -> tuple[StoredPolicy, FrozenPolicy]:
    """The final policy, or the stored policy or checkpoint that `at` asks for."""
    at = run.group.evaluation.at
    if policy := _policy_at(at, stored):
        return policy, FrozenPolicy.read(stored.path / policy.file)
    for checkpoint in checkpoints_in(stored.path):
        trace = checkpoint.header.trace
        if trace.spent == at and (state := checkpoint.load(run.group.recipe.env.make, run.seed)):
            with closing(state.agent):
                return StoredPolicy(spent=at, step=trace.steps, file=""), freeze(state.agent)
    refuse_missing_point(run, stored)
    raise UserError(f"the checkpoint at {at} is damaged.")


def refuse_missing_point(run: Run, stored: StoredRun) -> None:
    at = run.group.evaluation.at
    if _policy_at(at, stored):
        return
    known = {policy.spent for policy in stored.manifest.policies}
    known |= {checkpoint.header.trace.spent for checkpoint in checkpoints_in(stored.path)}
    if at not in known:
        nearest = sorted(sorted(known, key=lambda point: abs(point - (at or 0)))[:_MOST_CHOICES])
        choices = ", ".join(map(str, nearest))
        raise UserError(
            f"at={at}: {run} stored no policy there. "
            f"Choose from: {choices}; or fit with eval_every={at}."
        )


def _policy_at(at: int | None, stored: StoredRun) -> StoredPolicy | None:
    """A planner has only one policy, and a run that stopped early keeps its last."""
    manifest, final = stored.manifest, stored.manifest.policies[-1]
    if at is None or not manifest.can_pause or (manifest.stopped_early and at > final.spent):
        return final
    return next((policy for policy in manifest.policies if policy.spent == at), None)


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
        if not math.isfinite(sum(returns)):
            raise Diverged(f"the return is {sum(returns)}")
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
