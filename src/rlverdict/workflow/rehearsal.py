"""A few steps with every agent and environment, to find faults and to time a run."""

import re
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from threadpoolctl import threadpool_limits

from rlverdict.agents.budget import Limit
from rlverdict.experiment.preflight import blaming, distinct_cautions, preflight
from rlverdict.experiment.running import building, rollouts
from rlverdict.experiment.running.randomness import borrowed_globals
from rlverdict.experiment.runs import Cell
from rlverdict.experiment.store.policies import freeze, thaw
from rlverdict.workflow.comparison import Comparison

# Long enough to include an update of a learner that first collects thousands of steps.
_SECONDS, _MOST_SECONDS, _FEWEST_STEPS = 0.3, 3.0, 4200


@dataclass(frozen=True)
class Rehearsal:
    """An entry of `agents:` on one environment; a sweep has many cells."""

    cells: list[Cell]
    seconds_per_run: float | None
    """None for an agent that cannot pause, and so was only built."""
    cautions: list[str]
    tuning_runs: int
    """The most that its search still needs. Until that ends, `cells` hold one point of it."""


def rehearse(comparison: Comparison) -> list[Rehearsal]:
    """Every cell is built before any is timed, and of a sweep only the two ends are timed."""
    comparison.check()
    if comparison.engine.options.scheduler:
        with closing(comparison.engine.options.make_launcher()) as launcher:
            list(launcher.map([]))  # reaches the cluster, and compares its software with ours
    standing_in, tuning_runs = _searches(comparison)
    groups: dict[tuple[str, str], dict[Cell, list[str]]] = defaultdict(dict)
    for declared in comparison.untuned_cells:
        cell = standing_in.get((declared.agent, declared.env), declared)
        groups[cell.declared_as, cell.env][cell] = preflight(cell)
    rehearsals = []
    for (agent, _), group in groups.items():
        cells = list(group)
        timed = list(filter(None, map(_seconds_per_run, dict.fromkeys((cells[0], cells[-1])))))
        cautions = distinct_cautions(group.items())
        seconds = fmean(timed) if timed else None
        rehearsals.append(Rehearsal(cells, seconds, cautions, tuning_runs.get(agent, 0)))
    return rehearsals


def _searches(comparison: Comparison) -> tuple[dict[tuple[str, str], Cell], dict[str, int]]:
    """For the agents that are tuned: their cells as far as they are known, and the runs left."""
    cells, runs_left = {}, {}
    for agent, objective in comparison.objectives.items():
        from rlverdict.tuning.tuner import progress_of

        tuned, runs_left[agent] = progress_of(objective, comparison.engine.reuse)
        for cell in tuned.cells if tuned else objective.final(objective.example):
            cells[agent, cell.env] = cell
    return cells, runs_left


def _seconds_per_run(cell: Cell) -> float | None:
    run, budget = cell.run(0, purpose="check"), cell.budget
    if budget is None or not building.can_pause(building.agent_class_of(cell.recipe)):
        return None
    with (
        blaming(("agents", cell.declared_as), f"a few steps on {cell.env}"),
        threadpool_limits(1),
        warnings.catch_warnings(),
        borrowed_globals(run.seed),
        closing(building.build_agent(cell.recipe, run.seed, budget)) as agent,
        closing(cell.evaluation.env.make()) as env,
    ):
        for caution in agent.cautions():  # they are printed below the table
            warnings.filterwarnings("ignore", re.escape(caution))
        arguments, history = building.fit_arguments(agent, cell.recipe), agent.history
        end = budget.limit(budget.amount)
        agent.advance(end.or_sooner(Limit(steps=1)), **arguments)  # imports and allocates
        elapsed = 0.0
        while not history.reached(end) and elapsed < (
            _SECONDS if history.steps > _FEWEST_STEPS else _MOST_SECONDS
        ):
            limit = end.or_sooner(Limit(steps=history.steps + max(history.steps // 4, 1)))
            elapsed += _timed(partial(agent.advance, limit, **arguments))
        training = elapsed * budget.amount / max(history.spent(budget), 1)

        copy = thaw(freeze(agent), cell.recipe, run.seed, budget, agent.envs[0].env)
        policy = rollouts.policy_of(copy, cell.evaluation.policy_kwargs)
        horizon = rollouts.horizon_of(copy, env, cell.evaluation.horizon)
        episode = _timed(lambda: list(rollouts.rewards(policy, env, horizon, run.seed)))
        n_episodes = cell.evaluation.n_sim + len(run.points) * cell.evaluation.n_sim_curve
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
