"""Checks that need all the runs at once, and the sentences that say what the scores are."""

import re
from collections import Counter
from itertools import groupby

from rlverdict.common.errors import UserError
from rlverdict.common.wording import counted, listed
from rlverdict.config.source import Source
from rlverdict.importers.notes import SUMMARIES, Notes, offer, quoted
from rlverdict.importers.runs import ImportedRun
from rlverdict.importers.vocabulary import is_bookkeeping

# Logs end at the last whole episode or evaluation, so complete runs differ somewhat too.
_SHORT = 0.75


def checked_cells(runs: list[ImportedRun], source: Source, notes: Notes) -> list[list[ImportedRun]]:
    """Sorted `runs` grouped by agent and environment, with those that stopped early failed."""
    cells = [list(cell) for _, cell in groupby(runs, lambda run: (run.agent, run.env))]
    settings = Counter(setting for run in runs for setting in run.config.items())
    for cell in cells:
        _check_fellows(cell, settings, source, notes)
        if not source.keep_short_runs:
            _fail_short_runs(cell, notes)
    lengths: dict[tuple[str, str], list[int]] = {}
    for run in runs:
        if run.status == "diverged" or (run.status == "failed" and not run.basis):
            notes.add(f"Runs with no finite score count as {run.status}: {{}}.", _describe(run))
        elif run.status == "ok" and (run.steps or run.kind == "training"):
            unit = "steps" if run.steps else "episodes"
            lengths.setdefault((run.env, unit), []).append(run.steps or run.points)
        for curve in (curve for curve in run.curves.values() if not curve.counts_steps):
            notes.add("There are no step counts for '{}', so a step is an episode.", curve.tag)
    for (env, unit), ends in lengths.items():
        if min(ends) < _SHORT * max(ends):
            case = f"{env} ({min(ends):,} to {max(ends):,} {unit})"
            notes.add("Runs were scored after unequal amounts of training on {}.", case)
    return cells


def describe_scores(runs: list[ImportedRun]) -> list[str]:
    scored = [run for run in runs if run.status == "ok"]
    counts, sentences = Counter((run.basis, run.tag) for run in scored), []
    for (basis, tag), count in counts.items():
        agents = dict.fromkeys(run.agent for run in scored if (run.basis, run.tag) == (basis, tag))
        whose = f"For {counted(count, 'run')} of {listed(agents)}, a" if len(counts) > 1 else "A"
        if basis or len(counts) > 1:
            sentences.append(f"{whose} run's score is {basis or 'as its table states'} ({tag}).")
    warning = "Scores measured in different ways may not be comparable."
    return [*sentences, warning] if len(counts) > 1 else sentences


def note_unlike_seeds(cells: list[list[ImportedRun]], within: str, notes: Notes) -> None:
    """Runs are matched by position. A seed is any number in their labels that varies."""
    first: dict[str, set[tuple[str, ...]]] = {}
    for cell in cells:
        numbers = zip(*(re.findall(r"\d+", " ".join(run.label)) for run in cell), strict=False)
        seeds = {each for each in numbers if len({*each}) > 1}
        if seeds and seeds.isdisjoint(first.setdefault(getattr(cell[0], within), seeds)):
            said = "Runs were matched in the order of their labels, though their seeds differ: {}."
            notes.add(said, f"{cell[0].agent} on {cell[0].env}")


def _describe(run: ImportedRun) -> str:
    label = run.label[-1].replace("\\", "/").rpartition("/")[2] if run.label else "the only run"
    return f"{run.agent} on {run.env} ({label})"


def _check_fellows(cell: list[ImportedRun], uses: Counter, source: Source, notes: Notes) -> None:
    """These should be different runs, made in the same way. `uses` counts each setting's runs."""
    first, seen = cell[0], {run.label: run for run in reversed(cell)}
    if len(cell) == 1 and first.spread:
        cure = f"If '{first.spread}' is within one run, say so, as in layout=run."
        raise UserError(f"{first.origin} {SUMMARIES} {cure}")
    if run := next((run for run in cell if seen[run.label] is not run), None):
        raise UserError(
            f"{run.origin}: the run {_describe(run)} is a duplicate of {seen[run.label].origin}. "
            "A run has one score: delete one, or name what tells them apart in columns or layout."
        )
    for key in (key for key in first.config if not is_bookkeeping(key)):
        values = sorted({run.config[key] for run in cell if key in run.config})
        # Text that is different for each run is its name, or its folder.
        is_shared = any(uses[key, value] > 1 for value in values)
        if len(values) > 1 and (is_shared or re.fullmatch(r"[-\d.e]+|True|False", values[0])):
            found = f"Runs of {first.agent} on {first.env} differ in '{key}' ({quoted(values, 4)})."
            if "agent" not in source.columns and not source.agent:
                raise UserError(
                    f"{found} Part them with {offer({'columns.agent': f'agent+{key}'})} or "
                    f"{offer({'columns.env': key})}, or pool them with columns.agent=agent."
                )
            notes.add(found)


def _fail_short_runs(cell: list[ImportedRun], notes: Notes) -> None:
    """A run that stopped early has no final score."""
    ends = sorted((run.steps or 0, run.points) for run in cell if run.basis) or [(0, 0)]
    steps, points = ends[len(ends) // 2]
    # Under a budget of episodes, steps differ between runs and the number of points does not.
    for run in (run for run in cell if run.status == "ok" and run.basis and run.points != points):
        if run.steps and run.steps < _SHORT * steps:
            notes.add(
                "Runs that stopped early have no final score and count as failed: {}. To score "
                "them where they ended, set keep_short_runs=true.",
                f"{_describe(run)} at step {run.steps:,} of {steps:,}",
            )
            run.status = "failed"
