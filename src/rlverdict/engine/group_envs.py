"""Where each agent trains and is scored, and over how many steps."""

import math
from collections import defaultdict
from dataclasses import replace

import gymnasium as gym

from rlverdict.common.errors import UserError, under_key
from rlverdict.common.numbers import unquote_numbers
from rlverdict.config import tasks
from rlverdict.config.agent import AgentSpec
from rlverdict.config.environment import EnvSpec, TaskSpec
from rlverdict.config.models import Experiment
from rlverdict.store.fingerprint import KeyFingerprint, digest
from rlverdict.store.runs import RunGroup


def environments_of(
    experiment: Experiment, declared_as: str, agent: AgentSpec, task: TaskSpec, name: str
) -> list[tuple[EnvSpec, tuple[str, ...]]]:
    """Where the agent trains and where it is scored, each with the key that declares it."""
    task_key, shared = experiment.key_of(name), task.environment()
    target, eval_key = task.eval_env, (*task_key, "eval_env")
    if target is None:
        target, eval_key = experiment.eval_env, ("eval_env",)
    train_key = ("agents", declared_as, "train_env") if agent.train_env else task_key
    with under_key("agents", declared_as, "train_env" if agent.train_env else "wrappers"):
        trained = tasks.training_env(shared, agent.train_env, agent.wrappers)
        if not (agent.train_env or agent.wrappers):
            scored = target or shared
        elif tasks.is_a_view_of(trained, shared) or (target and not agent.same_task):
            trained, scored = tasks.seen_by_agent(trained, shared, target or shared)
        elif target and not agent.eval_env and task_digest(target) != task_digest(shared):
            raise UserError(
                f"with same_task it would be scored here, and not on {target.describe()}. Give the "
                "agent its own view of that as its eval_env, or write its view as `wrappers`."
            )
        else:
            scored, target = trained, None
    if agent.eval_env:
        eval_key = ("agents", declared_as, "eval_env")
        with under_key(*eval_key):
            scored = tasks.with_own_roles(agent.eval_env, target or shared, agent.wrappers)
    elif target is None:
        eval_key = train_key
    unnamed = (each.model_copy(update={"name": None}) for each in (trained, scored))
    return list(zip(unnamed, (train_key, eval_key), strict=True))


def task_digest(env: EnvSpec) -> str:
    """Equal for two views of one task."""
    return digest(KeyFingerprint().of(tasks.definition(env)))


def with_one_horizon(experiment: Experiment, groups: list[RunGroup]) -> list[RunGroup]:
    """Agents that cut their training episodes differently are all scored over the longest. One
    that is scored so anyway is left as it is, and keeps its stored scores."""
    rows = {name: task.environment() for name, task in experiment.tasks.items()}
    own = {group: _cuts(group, rows[group.env]) for group in groups if group.is_built_here}
    cuts: dict[str, set[float]] = defaultdict(set)
    for group, each in own.items():
        cuts[group.env].add(each[1])

    def scored_alike(group: RunGroup) -> RunGroup:
        if group not in own or group.evaluation.horizon:
            return group
        longest = max(cuts[group.env])
        if own[group][0] >= min(longest, _declared_limit(group.evaluation.env)):
            return group
        horizon = int(max(cuts[group.env] - {math.inf}))
        shared = {"horizon": horizon, "whole_episodes": longest == math.inf or None}
        return replace(group, evaluation=group.evaluation.model_copy(update=shared))

    return list(map(scored_alike, groups))


def _cuts(group: RunGroup, shared: EnvSpec) -> tuple[float, float]:
    """The evaluation horizon that it brings, which is 0 if only its own time limit cuts it, and the
    step at which its training episodes are cut."""
    horizon = unquote_numbers(group.recipe.init_kwargs.get("horizon"))
    horizon = horizon if isinstance(horizon, int | float) else math.inf
    is_a_view = tasks.is_a_view_of(group.recipe.env, shared)
    if limit := is_a_view and tasks.own_time_limit(group.recipe.env, shared):
        return 0, min(horizon, limit)
    return horizon, horizon


def _declared_limit(env: EnvSpec) -> float:
    registered = gym.registry.get(env.id or "")
    limit = env.params.get("max_episode_steps", registered and registered.max_episode_steps)
    return limit if isinstance(limit, int) and limit > 0 else math.inf
