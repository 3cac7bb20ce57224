"""A few steps with every agent and environment, to find faults and to time a run."""

import re
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from threadpoolctl import threadpool_limits

from rlverdict.agents.budget import Limit
from rlverdict.common.errors import SettingError, under_key
from rlverdict.common.randomness import borrowed_globals
from rlverdict.engine import building
from rlverdict.engine.jobs import rollouts
from rlverdict.engine.jobs.copies import loaded_policy, scoring_envs
from rlverdict.engine.launchers.choice import make_launcher
from rlverdict.engine.policies import freeze
from rlverdict.engine.preflight import blaming, distinct_cautions
from rlverdict.engine.scripts.trial import try_briefly
from rlverdict.engine.speed import speed_note
from rlverdict.pipelines.training.planner import RunPlanner
from rlverdict.store.runs import RunGroup

# Long enough to include an update of a learner that first collects thousands of steps.
_SECONDS, _MOST_SECONDS, _FEWEST_STEPS = 0.3, 3.0, 4200


@dataclass(frozen=True)
class DryRun:
    """An entry of `agents:` on one environment; a sweep has many groups."""

    groups: list[RunGroup]
    seconds_per_run: float | None
    """None for an agent that cannot pause, and so was only built."""
    cautions: list[str]
    tuning_runs: int
    """The most that its search still needs. Until that ends, `groups` hold one point of it."""
    speed_note: str | None = None
    seconds_if_compiled: float | None = None


def dry_runs_of(planner: RunPlanner) -> list[DryRun]:
    """Every group is built before any is timed, and of a sweep only the two ends are timed."""
    planner.check()
    if planner.scheduler.options.scheduler:
        with closing(make_launcher(planner.scheduler.options)) as launcher:
            list(launcher.map([]))  # reaches the cluster, and compares its software with ours
    standing_in, tuning_runs = _searches(planner)
    by_entry: dict[tuple[str, str], dict[RunGroup, list[str]]] = defaultdict(dict)
    groups = [standing_in.get((group.agent, group.env), group) for group in planner.untuned_groups]
    for group, cautions in planner.scheduler.check(groups):
        if reason := planner.scheduler.cannot_run(group):
            raise SettingError(group.env_keys["train"], f"{reason}.")
        by_entry[group.declared_as, group.env][group] = cautions
    dry_runs = []
    for (agent, _), checked in by_entry.items():
        groups = list(checked)
        ends, timed = dict.fromkeys((groups[0], groups[-1])), []
        for group in ends:
            if group.is_built_here:
                timed.append(_seconds_per_run(group))
                continue
            with under_key("agents", agent, "command"):
                seconds, read = try_briefly(group)
            timed.append(seconds)
            checked[group] = [*checked[group], f"{group.agent} on {group.env}: {read}"]
        known = [each for each in timed if each]
        cautions = distinct_cautions(checked.items())
        seconds = fmean(known) if known else None
        speed = _speed(groups[0])
        dry_runs.append(DryRun(groups, seconds, cautions, tuning_runs.get(agent, 0), *speed))
    return dry_runs


def _speed(group: RunGroup) -> tuple[str | None, float | None]:
    """Which path it takes, and the seconds that a run would take with `compile: true`."""
    note = speed_note(group)
    if not (note and note.could_compile):
        return note and note.text, None
    init_kwargs = {**group.recipe.init_kwargs, "compile": True}
    recipe = group.recipe.model_copy(update={"init_kwargs": init_kwargs})
    try:
        return note.text, _seconds_per_run(replace(group, recipe=recipe))
    except SettingError as error:
        problem = error.problem.removesuffix(" Or remove compile: true.")
        return f"{note.text} compile: true would be refused: {problem}", None


def _searches(planner: RunPlanner) -> tuple[dict[tuple[str, str], RunGroup], dict[str, int]]:
    """For the agents that are tuned: their groups as far as they are known, and the runs left."""
    groups, runs_left = {}, {}
    for agent, objective in planner.objectives.items():
        from rlverdict.tuning.tuner import progress_of

        tuned, runs_left[agent] = progress_of(objective, planner.scheduler.reuse)
        for group in tuned.groups if tuned else objective.final(objective.example):
            groups[agent, group.env] = group
    return groups, runs_left


def _seconds_per_run(group: RunGroup) -> float | None:
    run, budget = group.run(0, purpose="check"), group.budget
    if budget is None or not building.can_pause(building.agent_class_of(group.recipe)):
        return None
    with (
        blaming(("agents", group.declared_as), f"a few steps on {group.env}"),
        threadpool_limits(1),
        warnings.catch_warnings(),
        borrowed_globals(run.seed),
        ExitStack() as stack,
    ):
        agent = stack.enter_context(closing(building.build_agent(group.recipe, run.seed, budget)))
        for caution in agent.cautions():  # they are printed below the table
            warnings.filterwarnings("ignore", re.escape(caution))
        arguments, history = building.fit_arguments(agent, group.recipe), agent.history
        end = budget.limit(budget.amount)
        agent.advance(end.or_sooner(Limit(steps=1)), **arguments)  # imports and allocates
        elapsed = 0.0
        while not history.reached(end) and elapsed < (
            _SECONDS if history.steps > _FEWEST_STEPS else _MOST_SECONDS
        ):
            limit = end.or_sooner(Limit(steps=history.steps + max(history.steps // 4, 1)))
            elapsed += _timed(partial(agent.advance, limit, **arguments))
        training = elapsed * budget.amount / max(history.spent(budget), 1)

        frozen, spec = freeze(agent), group.evaluation
        stack.close()
        own, env = stack.enter_context(scoring_envs(run, spec.env))
        copy = stack.enter_context(loaded_policy(frozen, run, own))
        policy = rollouts.policy_of(copy, spec.policy_kwargs)
        keys = {key for key, _ in spec.info}
        player = rollouts.Player(env, rollouts.horizon_of(copy, env, spec), keys)
        episode = _timed(lambda: next(player.episodes(policy, run.seed)))
        n_episodes = group.evaluation.n_sim + len(run.points) * group.evaluation.n_sim_curve
        return training + episode * n_episodes


def _timed(work: Callable[[], object]) -> float:
    """Seconds, less those that Numba spends compiling or loading a kernel, which it does once."""
    compiling: list[float] = []
    with ExitStack() as stack:
        if "numba" in sys.modules:
            from numba.core.event import install_timer

            stack.enter_context(install_timer("numba:compiler_lock", compiling.append))
        started = time.perf_counter()
        work()
        elapsed = time.perf_counter() - started
    return elapsed - sum(compiling)
