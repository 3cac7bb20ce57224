"""A few steps with every agent and environment, to find faults and to estimate the cost."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from rich.console import Console
from rich.table import Table
from threadpoolctl import threadpool_limits

from rlverdict.agents.budget import Limit
from rlverdict.common.errors import SettingError
from rlverdict.experiment.preflight import blaming, preflight
from rlverdict.experiment.running import building, rollouts
from rlverdict.experiment.running.randomness import borrowed_globals
from rlverdict.experiment.runs import Cell
from rlverdict.experiment.store.policies import freeze, thaw
from rlverdict.stats.power import detectable_gap
from rlverdict.stats.settings import FEWEST_RUNS
from rlverdict.workflow.comparison import Comparison

# Long enough to include an update of a learner that first collects thousands of steps.
_SECONDS, _MOST_SECONDS, _FEWEST_STEPS = 0.3, 3.0, 4200


@dataclass(frozen=True)
class Rehearsal:
    cell: Cell
    seconds_per_run: float | None
    """None for an agent that cannot pause, and so was only built."""


def rehearse(comparison: Comparison) -> list[Rehearsal]:
    comparison.check()
    return [Rehearsal(cell, _seconds_per_run(cell)) for cell in _runnable_cells(comparison)]


def _runnable_cells(comparison: Comparison) -> Iterator[Cell]:
    for cell in comparison.untuned_cells:
        try:
            preflight(cell)
            yield cell
        except SettingError:
            if cell.agent not in comparison.objectives:
                raise
            objective = comparison.objectives[cell.agent]  # its search supplies what it lacks
            configured = objective.configured(objective.space.random_trial(0)[1])
            yield next(other for other in configured if other.env == cell.env)


def _seconds_per_run(cell: Cell) -> float | None:
    run, budget = cell.run(0, purpose="check"), cell.budget
    if budget is None or not building.can_pause(building.agent_class_of(cell.recipe)):
        return None
    with (
        blaming(("agents", cell.declared_as), f"a few steps on {cell.env}"),
        threadpool_limits(1),
        borrowed_globals(run.seed),
        closing(building.build_agent(cell.recipe, run.seed, budget)) as agent,
        closing(cell.evaluation.env.make()) as env,
    ):
        arguments, history = building.fit_arguments(agent, cell.recipe), agent.history
        end = budget.limit(budget.amount)
        agent.advance(end.or_sooner(Limit(steps=1)), **arguments)  # compiles, where it must
        started, elapsed = time.perf_counter(), 0.0
        while not history.reached(end) and elapsed < (
            _SECONDS if history.steps > _FEWEST_STEPS else _MOST_SECONDS
        ):
            more = max(history.steps // 4, 1)
            agent.advance(end.or_sooner(Limit(steps=history.steps + more)), **arguments)
            elapsed = time.perf_counter() - started
        training = elapsed * budget.amount / max(history.spent(budget), 1)

        copy = thaw(freeze(agent), cell.recipe, run.seed, budget, agent.envs[0].env)
        policy = rollouts.policy_of(copy, cell.evaluation.policy_kwargs)
        horizon = rollouts.horizon_of(copy, env, cell.evaluation.horizon)
        started = time.perf_counter()
        list(rollouts.rewards(policy, env, horizon, run.seed))
        n_episodes = cell.evaluation.n_sim + len(run.points) * cell.evaluation.n_sim_curve
        return training + (time.perf_counter() - started) * n_episodes


def print_rehearsal(console: Console, comparison: Comparison, rehearsals: list[Rehearsal]) -> None:
    experiment, settings = comparison.experiment, comparison.experiment.statistics
    is_auto = experiment.n_fit == "auto"
    n_fit = settings.batch_size * settings.looks if is_auto else int(experiment.n_fit)
    table = Table("agent", "environment", "budget", "runs", "stored", "each run", box=None)
    total = 0.0
    for rehearsal in rehearsals:
        cell, seconds = rehearsal.cell, rehearsal.seconds_per_run
        stored, tuning = 0, 0
        if objective := comparison.objectives.get(cell.agent):
            spec = objective.spec
            tuning = spec.n_trials * spec.n_fit + spec.n_finalists * spec.n_confirm
        else:
            stored = sum(bool(comparison.engine.store.find(cell.run(k))) for k in range(n_fit))
        total += (seconds or 0) * (n_fit + tuning - stored)
        runs = f"{'up to ' * is_auto}{n_fit}" + (f" + up to {tuning} to tune" if tuning else "")
        each = "not tried: it cannot pause" if seconds is None else _duration(seconds)
        table.add_row(cell.agent, cell.env, str(cell.budget or ""), runs, str(stored), each)
    workers = comparison.engine.options.workers
    console.print(table)
    console.print(
        f"\nThe experiment is valid. What is left takes roughly {_duration(total / workers)} "
        f"on {workers} worker{'s' * (workers > 1)}, judging by its first steps."
    )
    n_agents = len({r.cell.agent for r in rehearsals}) + len(comparison.published.agents)
    pairs = n_agents - 1 if settings.baseline else n_agents * (n_agents - 1) // 2
    if pairs and n_fit < FEWEST_RUNS:
        console.print(f"With {n_fit} runs no winner is named; that takes {FEWEST_RUNS}.")
    elif pairs:
        family = pairs * len(experiment.tasks) * (settings.looks if is_auto else 1)
        console.print(
            f"With {n_fit} runs each, a gap of {detectable_gap(n_fit, family, settings.alpha):.2f} "
            "standard deviations between seeds on one environment is found 80% of the time."
        )


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2g} s" if seconds >= 0.01 else "under 0.01 s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
