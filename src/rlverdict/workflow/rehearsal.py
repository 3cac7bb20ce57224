"""A few steps with every agent and environment, to find faults and to estimate the cost."""

import time
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from statistics import fmean

from rich.console import Console
from rich.table import Column, Table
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
    """An entry of `agents:` on one environment; a sweep has many cells."""

    cells: list[Cell]
    seconds_per_run: float | None
    """None for an agent that cannot pause, and so was only built."""
    cautions: list[str]


def rehearse(comparison: Comparison) -> list[Rehearsal]:
    """Every cell is built before any is timed, and of a sweep only the two ends are timed."""
    comparison.check()
    groups: dict[tuple[str, str], dict[Cell, list[str]]] = defaultdict(dict)
    for declared in comparison.untuned_cells:
        cell, cautions = _built(declared, comparison)
        groups[cell.declared_as, cell.env][cell] = cautions
    rehearsals = []
    for group in groups.values():
        cells = list(group)
        timed = list(filter(None, map(_seconds_per_run, dict.fromkeys((cells[0], cells[-1])))))
        cautions = [caution for own in group.values() for caution in own]
        rehearsals.append(Rehearsal(cells, fmean(timed) if timed else None, cautions))
    return rehearsals


def _built(cell: Cell, comparison: Comparison) -> tuple[Cell, list[str]]:
    try:
        return cell, preflight(cell)
    except SettingError:
        if cell.agent not in comparison.objectives:
            raise
    # Its search supplies what it lacks, and one point of that has passed the same checks.
    objective = comparison.objectives[cell.agent]
    configured = objective.configured(objective.space.random_trial(0)[1])
    return next(other for other in configured if other.env == cell.env), []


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
    experiment, store = comparison.experiment, comparison.engine.store
    n_fit, up_to = experiment.most_seeds, "up to " * (experiment.n_fit == "auto")
    headings = ("agent", "environment", "budget", "runs", "stored", "each run")
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None)
    runs_left, seconds_left = 0, 0.0
    for rehearsal in rehearsals:
        cells, seconds = rehearsal.cells, rehearsal.seconds_per_run
        cell, planned, stored, tuning = cells[0], n_fit * len(cells), 0, 0
        if objective := comparison.objectives.get(cell.agent):
            spec = objective.spec
            tuning = spec.n_trials * spec.n_fit + spec.n_finalists * spec.n_confirm
        else:
            stored = sum(bool(store.find(each.run(k))) for each in cells for k in range(n_fit))
        runs_left += planned + tuning - stored
        seconds_left += (seconds or 0) * (planned + tuning - stored)
        table.add_row(
            cell.declared_as + (f" ({len(cells)} in a grid)" if cell.sweep_values else ""),
            cell.env,
            str(cell.budget or ""),
            f"{up_to}{planned}" + (f" + up to {tuning} to tune" if tuning else ""),
            str(stored),
            "not timed" if seconds is None else _duration(seconds),
        )
    console.print(table)
    console.line()
    for caution in (caution for rehearsal in rehearsals for caution in rehearsal.cautions):
        console.print(caution, style="yellow", soft_wrap=True)
    cost = _cost(runs_left, seconds_left, comparison.engine.options.workers)
    console.print(f"The experiment is valid. {cost}")
    if power := _power(comparison):
        console.print(power)


def _cost(n_runs: int, seconds: float, workers: int) -> str:
    if not n_runs:
        return "Every run is stored already."
    if not seconds:
        return "What is left cannot pause, so it was not timed."
    workers = min(workers, n_runs)
    share = seconds / workers
    amount = "under a second" if share < 1 else f"roughly {_duration(share)}"
    on_workers = f"on {workers} worker{'s' * (workers > 1)}"
    return f"What is left takes {amount} {on_workers}, judging by its first steps."


def _power(comparison: Comparison) -> str | None:
    experiment, settings = comparison.experiment, comparison.experiment.statistics
    n_fit = experiment.most_seeds
    n_agents = len({c.agent for c in comparison.untuned_cells}) + len(comparison.published.agents)
    pairs = n_agents - 1 if settings.baseline else n_agents * (n_agents - 1) // 2
    if not pairs:
        return None
    if n_fit < FEWEST_RUNS:
        return f"With n_fit={n_fit} no winner is named; that takes {FEWEST_RUNS} runs."
    family = pairs * len(experiment.tasks) * (settings.looks if experiment.n_fit == "auto" else 1)
    return (
        f"With {n_fit} runs each, a gap of {detectable_gap(n_fit, family, settings.alpha):.2f} "
        "standard deviations between seeds on one environment is found 80% of the time."
    )


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.2g} s" if seconds >= 0.01 else "under 0.01 s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"
