"""Checks that need all the runs at once, and the sentences that say what the scores are."""

from collections import Counter
from dataclasses import replace
from itertools import groupby

from rlverdict.common.errors import UserError
from rlverdict.common.wording import counted, listed
from rlverdict.config.source import Source
from rlverdict.importers.notes import Notes
from rlverdict.importers.runs import ImportedRun

# Logs end at the last whole episode or evaluation, so complete runs differ somewhat too.
_SHORT = 0.75


def checked_cells(runs: list[ImportedRun], source: Source, notes: Notes) -> list[list[ImportedRun]]:
    """Sorted `runs` grouped by agent and environment, with those that stopped early failed."""
    cells = [list(cell) for _, cell in groupby(runs, lambda run: (run.agent, run.env))]
    for cell in cells:
        _refuse_duplicates(cell)
    if not source.keep_short_runs:
        cells = [_with_short_runs_failed(cell, notes) for cell in cells]
    runs = [run for cell in cells for run in cell]
    _note_lengths(runs, notes)
    for run in runs:
        if run.outcome.status == "failed" and not run.outcome.basis:
            notes.add("Runs with no score count as failed: {}.", _describe(run))
        elif run.outcome.status == "diverged":
            notes.add("Runs with no finite score count as diverged: {}.", _describe(run))
    return cells


def describe_scores(runs: list[ImportedRun]) -> list[str]:
    counts = Counter(run.outcome.basis for run in runs if run.outcome.status == "ok")
    if len(counts) == 1:
        return [f"A run's score is {basis}." for basis in counts if basis]
    sentences = []
    for basis, count in counts.items():
        agents = dict.fromkeys(r.agent for r in runs if r.outcome.basis == basis)
        how = basis or "as its table states"
        sentences.append(
            f"For {counted(count, 'run')} of {listed(agents)}, a run's score is {how}."
        )
    if sentences:
        sentences.append("Scores measured in different ways may not be comparable.")
    return sentences


def _describe(run: ImportedRun) -> str:
    label = run.label[-1].replace("\\", "/").rpartition("/")[2] if run.label else "the only run"
    return f"{run.agent} on {run.env} ({label})"


def _refuse_duplicates(cell: list[ImportedRun]) -> None:
    seen: dict[tuple[str, ...], ImportedRun] = {}
    for run in cell:
        if run.label in seen:
            raise UserError(
                f"{run.origin}: the run {_describe(run)} is a duplicate of "
                f"{seen[run.label].origin}. A run has one score: delete one, or name the column "
                "that tells them apart with columns.agent, .env, .run, .step or .episode."
            )
        seen[run.label] = run


def _with_short_runs_failed(cell: list[ImportedRun], notes: Notes) -> list[ImportedRun]:
    """A run that stopped early has no final score."""
    ends = sorted((r.outcome.steps or 0, r.outcome.points) for r in cell if r.outcome.basis)
    if not ends:
        return cell
    usual_steps, usual_points = ends[len(ends) // 2]
    checked = []
    for run in cell:
        outcome = run.outcome
        # Under a budget of episodes, steps differ between runs and the number of points does not.
        is_short = outcome.steps is not None and outcome.steps < _SHORT * usual_steps
        if outcome.status == "ok" and outcome.basis and is_short and outcome.points != usual_points:
            notes.add(
                "Runs that stopped early have no final score and count as failed: {}. To score "
                "them where they ended, set keep_short_runs=true.",
                f"{_describe(run)} at step {outcome.steps:,} of {usual_steps:,}",
            )
            run = replace(run, outcome=replace(outcome, status="failed"))
        checked.append(run)
    return checked


def _note_lengths(runs: list[ImportedRun], notes: Notes) -> None:
    lengths: dict[tuple[str, str], list[int]] = {}
    for run in runs:
        steps, points = run.outcome.steps, run.outcome.points
        if run.outcome.status == "ok" and (steps or run.outcome.episodes):
            unit = "steps" if steps else "episodes"
            lengths.setdefault((run.env, unit), []).append(steps or points)
    for (env, unit), ends in lengths.items():
        if min(ends) < _SHORT * max(ends):
            case = f"{env} ({min(ends):,} to {max(ends):,} {unit})"
            notes.add("Runs were scored after unequal amounts of training on {}.", case)
