"""What `check` prints: the runs that are left, their cost, and the gap that they can detect."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table

from rlverdict.common.wording import counted, duration
from rlverdict.pipelines.check.claims import claims, planned_agents, planned_units
from rlverdict.pipelines.check.dry_run import DryRun
from rlverdict.pipelines.training.planner import RunPlanner
from rlverdict.stats.power import detectable_gap
from rlverdict.stats.settings import FEWEST_RUNS
from rlverdict.store.runs import RunGroup


def print_forecast(console: Console, planner: RunPlanner, dry_runs: Sequence[DryRun]) -> None:
    experiment, scheduler = planner.experiment, planner.scheduler
    n_fit, is_auto = experiment.most_seeds, experiment.n_fit == "auto"
    rows, runs_left, seconds_left = [], 0, 0.0
    seen: set[tuple[str, str]] = set()
    for dry_run in dry_runs:
        groups, seconds, tuning = dry_run.groups, dry_run.seconds_per_run, dry_run.tuning_runs
        group, planned = groups[0], n_fit * len(groups)
        counts = {each.agent: n_fit for each in groups}
        final = [] if tuning else planner.runs_of(_as_tuned(planner, groups), counts)
        stored = sum(bool(scheduler.find(run)) for run in final)
        if (group.declared_as, group.task) not in seen:  # entries of `eval_envs` share their runs
            seen.add((group.declared_as, group.task))
            runs_left += planned + tuning - stored
            seconds_left += (seconds or 0) * (planned + tuning - stored)
        rows.append(
            {
                "agent": group.declared_as
                + f" ({len(groups)} in a grid)" * bool(group.sweep_values),
                "environment": group.env,
                "budget": str(group.budget or ""),
                "to tune": f"up to {tuning}" if tuning else "",
                "runs": f"{'up to ' * is_auto}{planned}",
                "stored": str(stored),
                "each run": "not timed" if seconds is None else duration(seconds),
            }
        )
    console.print(_table(rows))
    console.line()
    for dry_run in (each for each in dry_runs if each.speed_note):
        line, now, then = dry_run.speed_note, dry_run.seconds_per_run, dry_run.seconds_if_compiled
        if now and then:
            saving = f"{duration(then)}, not {duration(now)}"
            line = f"{line} With compile: true a run would take {saving}."
        console.print(line, markup=False, soft_wrap=True)
    for caution in (caution for dry_run in dry_runs for caution in dry_run.cautions):
        console.print(caution, style="yellow", soft_wrap=True)
    cost = _cost(runs_left, seconds_left, planner.scheduler.options.workers)
    if planner.scheduler.options.scheduler and seconds_left:
        cost += " Give n_jobs the cluster's number of threads for its estimate."
    if is_auto and runs_left:
        cost += " It is less if the verdicts come before the last look."
    console.print(f"The experiment is valid. {cost}")
    if power := _power(planner):
        console.print(power)
    if lines := list(claims(planner)):
        console.print("\nWhat it will be able to claim:")
        for line in lines:
            console.print(f"- {line}", markup=False, soft_wrap=True)


def _as_tuned(planner: RunPlanner, groups: list[RunGroup]) -> list[RunGroup]:
    """A tuned agent has a group for each of its finished searches."""
    agent, env = groups[0].agent, groups[0].env
    keys = [key for key in planner.searches if key[0] == agent and key[1] in (None, groups[0].task)]
    chosen = {key: tuned.values for key in keys if (tuned := planner.finished_search(key))}
    return [group for group in planner.tuned_groups(chosen) if group.env == env] or groups


def _table(rows: Sequence[dict[str, str]]) -> Table:
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None)
    for row in rows:
        table.add_row(*(row[heading] for heading in headings))
    return table


def _cost(n_runs: int, seconds: float, workers: int) -> str:
    if not n_runs:
        return "Every run is stored already."
    if not seconds:
        return "What is left cannot pause, so it was not timed."
    workers = min(workers, n_runs)
    share = seconds / workers
    amount = "under a second" if share < 1 else f"roughly {duration(share)}"
    on_workers = f"on {counted(workers, 'worker')}"
    return f"What is left takes {amount} {on_workers}, judging by its first steps."


def _power(planner: RunPlanner) -> str | None:
    experiment, settings = planner.experiment, planner.experiment.statistics
    (n_fit, unit), n_agents = planned_units(planner), len(planned_agents(planner))
    pairs = n_agents - 1 if settings.baseline else n_agents * (n_agents - 1) // 2
    if not pairs:
        return None
    if n_fit < FEWEST_RUNS:
        key = "n_fit" if unit == "runs" else "tuning.searches"
        return f"With {key}={n_fit} no winner is named; that takes {FEWEST_RUNS} {unit}."
    family = pairs * len(experiment.tasks) * (settings.looks if experiment.n_fit == "auto" else 1)
    return (
        f"With {n_fit} {unit} each, a gap of {detectable_gap(n_fit, family, settings.alpha):.2f} "
        f"standard deviations between {'seeds' if unit == 'runs' else unit} on one environment is "
        "found 80% of the time."
    )
