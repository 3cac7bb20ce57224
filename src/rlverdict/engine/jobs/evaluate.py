"""Scoring a run's stored policies, on streams that training never sees."""

import math
import reprlib
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from rlverdict.agents.base import Agent
from rlverdict.agents.history import Diverged
from rlverdict.agents.wrapped_policy import WrappedPolicy
from rlverdict.common.errors import UserError
from rlverdict.config.source import LogSettings
from rlverdict.engine.building import describes_policy, takes_mask
from rlverdict.engine.jobs import rollouts
from rlverdict.engine.jobs.copies import loaded_policy, scoring_envs
from rlverdict.engine.policies import FrozenPolicy, freeze
from rlverdict.envs.grid_view import grid_view
from rlverdict.envs.masks import mask_of
from rlverdict.envs.metering import as_number
from rlverdict.envs.tables import TransitionTable, read_table, state_values
from rlverdict.results.metadata import GridPolicy
from rlverdict.stats.settings import info_column
from rlverdict.store.checkpoints import checkpoints_in
from rlverdict.store.records import Scored, Scores, StoredPolicy
from rlverdict.store.run_store import StoredRun
from rlverdict.store.run_tables import EPISODES, read_columns
from rlverdict.store.runs import Evaluation, Run

_LARGEST_GRID_DRAWN = 2_500
_MOST_CHOICES = 20


def evaluate(run: Run, stored: StoredRun, heartbeat: Callable[[], None]) -> Scores:
    """The last policy over `n_sim` episodes, and the earlier ones for the curve."""
    group, spec = run.group, run.group.evaluation
    last, last_policy = chosen_policy(run, stored)
    points = set(run.points)
    earlier = [p for p in stored.manifest.policies if p.spent in points and p.spent < last.spent]
    with scoring_envs(run, spec.env) as (own_env, env):
        # The last one first, so that an environment with a memory cannot tie it to the others.
        with loaded_policy(last_policy, run, own_env) as agent:
            scorer = _Scorer(spec, env, agent, heartbeat)
            final = scorer.score(agent, last, spec.n_sim, run.stream("evaluation"), spec.info)
            grid_policy = scorer.grid_policy(agent) if run.index == 0 else None
        curve = []
        for policy in earlier:
            with loaded_policy(FrozenPolicy.read(stored.path, policy), run, own_env) as agent:
                seed = run.stream("curve", policy.spent)
                curve.append(scorer.score(agent, policy, spec.n_sim_curve, seed))
    return Scores(
        horizon=scorer.horizon,
        exact=scorer.table is not None,
        policies=[*curve, final],
        grid_policy=grid_policy,
        clipped_actions=scorer.player.legal.n_clipped,
        is_always_alike=any(each.profile.is_always_alike for each in (group.recipe.env, spec.env)),
        **(_by_training_returns(stored, last, spec.logs) if spec.logs else {}),
    )


def _by_training_returns(
    stored: StoredRun, last: StoredPolicy, logs: LogSettings
) -> dict[str, Any]:
    """The score that a script would get for logging the same episodes."""
    episodes = read_columns(stored.path / EPISODES)
    returns = episodes["return"][episodes["step"] <= last.step]
    if not len(returns):
        raise UserError("it finished no training episode, so `returns: training` cannot score it.")
    count = logs.episodes_scored(len(returns))
    which = f"its last {count}" if logs.last_episodes else "the last tenth (100 at most) of its"
    basis = f"the mean return of {which} training episodes, exploration included"
    return {"kind": "training", "logged": basis, "logged_score": float(returns[-count:].mean())}


def chosen_policy(run: Run, stored: StoredRun) -> tuple[StoredPolicy, FrozenPolicy]:
    """The final policy, or the stored policy or checkpoint that `at` asks for."""
    at = run.group.evaluation.at
    if policy := _policy_at(at, stored):
        return policy, FrozenPolicy.read(stored.path, policy)
    for checkpoint in checkpoints_in(stored.path):
        trace = checkpoint.header.trace
        if trace.spent == at and (state := checkpoint.load(run.make_env, run.seed)):
            with closing(state.agent):
                return StoredPolicy(spent=at, step=trace.steps, file=""), freeze(state.agent)
    refuse_missing_point(run, stored)
    raise UserError(f"the checkpoint at {at} is damaged.")


def refuse_missing_point(run: Run, stored: StoredRun) -> None:
    at = run.group.evaluation.at
    if not run.group.is_built_here:
        if at is not None:
            raise UserError(f"at={at}: {run.group.agent} is a script, which stores no policies.")
        return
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


def _reduced(key: str, how: str, values: list[Any]) -> float:
    try:
        numbers = list(map(as_number, values))
    except (TypeError, ValueError):
        raise UserError(
            f"info['{key}'] is {reprlib.repr(values[-1])}; it must be a number."
        ) from None
    return float(numbers[-1] if how == "last" else getattr(np, how)(numbers))


def _uses_masks(agent: Agent) -> bool:
    is_wanted = getattr(agent.settings, "use_action_mask", True)
    return bool(getattr(agent, "_uses_masks", is_wanted))


class _Scorer:
    def __init__(
        self, spec: Evaluation, env: gym.Env, agent: Agent, heartbeat: Callable[[], None]
    ) -> None:
        self.spec, self.env, self.heartbeat = spec, env, heartbeat
        self.horizon = rollouts.horizon_of(agent, env, spec)
        self.player = rollouts.Player(env, self.horizon)
        self.arguments = rollouts.policy_arguments(agent, spec.policy_kwargs)
        self.table: TransitionTable | None = None
        sees_states = not isinstance(agent.policy, WrappedPolicy)
        if spec.exact and sees_states and describes_policy(type(agent), "action_probabilities"):
            table = read_table(env)
            if table is not None and takes_mask(agent.policy) and _uses_masks(agent):
                table = table if mask_of(env, env.reset(seed=0)[1]) is None else None
            if table is not None and self._probabilities(agent, 0) is not None:
                self.table = table

    def score(
        self, agent: Agent, policy: StoredPolicy, n_sim: int, seed: int, info: Any = ()
    ) -> Scored:
        """`info` lists keys of the environment's `info`, each with how to reduce an episode."""
        self.heartbeat()
        played: list[rollouts.Episode] = []
        if self.table is None or info:
            act = rollouts.policy_of(agent, self.spec.policy_kwargs, self.spec.pass_stage)
            self.player.info_keys = {key for key, _ in info}
            for episode in self.player.episodes(act, rollouts.seed_rollouts(agent, seed), n_sim):
                played.append(episode)
                self.heartbeat()
        returns = [episode.total for episode in played]
        lengths: list[int | None] = [episode.length for episode in played]
        if self.table is not None:
            returns, lengths = [float(self.table.initial @ self._values(agent))], [None]
        if not math.isfinite(sum(returns)):
            raise Diverged(f"the return is {sum(returns)}")
        values = {
            info_column(key, how): [_reduced(key, how, each.info[key]) for each in played]
            for key, how in info
        }
        return Scored(
            spent=policy.spent, step=policy.step, returns=returns, lengths=lengths, info=values
        )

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
