"""The ways in which this study's verdicts could still mislead, each with its cure and its cost."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from rlverdict.common.wording import counted, listed
from rlverdict.report import scope
from rlverdict.results.tables import Result
from rlverdict.stats import Analysis
from rlverdict.stats.certified import runs_to_certify
from rlverdict.stats.settings import FEWEST_RUNS, SETTLED_RUNS, SETTLED_TASKS


class Threat(NamedTuple):
    name: str
    why: str
    lines: list[str]
    """What to add to the experiment."""
    cost: str


def threats(result: Result, analysis: Analysis) -> list[Threat]:
    pairs = analysis.pairs[analysis.pairs["env"].isin(scope.leading_envs(analysis))]
    pairs = pairs[pairs["verdict"] != "withheld"]
    if pairs.empty:
        return []
    return [
        *_tuning(result, analysis),
        *_rare_failures(result, analysis, pairs),
        *_looks(result, analysis, pairs),
        *_several_scores(result, analysis),
        *_new_tasks(analysis),
    ]


def _tuning(result: Result, analysis: Analysis) -> Iterator[Threat]:
    few = analysis.summary[analysis.summary["searches"].fillna(FEWEST_RUNS) < FEWEST_RUNS]
    if few.empty:
        return
    more = FEWEST_RUNS - few["searches"].min()
    n_envs = len({env.trained_on or env.name for env in result.metadata.envs})
    runs = sum(
        (study.n_fit + study.n_confirm * (trial.confirmed_score is not None))
        * (1 if study.env else n_envs)
        for study in result.metadata.tuning
        for trial in study.trials
        if not study.search
    )
    cost = f"{more} more searches for each agent"
    if runs:
        cost = f"up to {more * runs:,} tuning runs, and new final runs for the new searches"
    why = f"Another search might choose better or worse for {listed(few['agent'].unique(), 4)}."
    yield Threat("Tuning luck", why, _with_searches(result, FEWEST_RUNS), cost)


def _with_searches(result: Result, searches: int) -> list[str]:
    """`n_fit` must be a multiple of them."""
    n_fit = result.metadata.experiment.get("n_fit", searches)
    runs = SETTLED_RUNS if n_fit == "auto" else n_fit
    runs += -runs % searches
    return [f"tuning: {{searches: {searches}}}", *[f"n_fit: {runs}"] * (runs != n_fit)]


def _rare_failures(result: Result, analysis: Analysis, pairs: pd.DataFrame) -> Iterator[Threat]:
    has_winner = pairs["verdict"].isin(["better", "worse"])
    if (uncertified := pairs[has_winner & ~pairs["certified"].fillna(False)]).empty:
        return
    unit = "searches" if scope.has_several_searches(analysis) else "runs"
    cells = len(scope.leading(analysis, analysis.summary))
    fewest = runs_to_certify(0.2, analysis.settings.alpha / (2 * cells))
    cost = f"certifying a gap of a fifth of the range takes at least {fewest} {unit} each"
    if uncertified["runs_to_certify"].notna().any():
        fewest = int(uncertified["runs_to_certify"].max())
        cost = f"certifying min_gap takes at least {fewest:,} {unit} each"
    why = "The winner may fail in a way that none of its runs showed."
    if uncertified["certified"].isna().any():
        line = "statistics: {bounds: [LOWEST, HIGHEST]}"
        if analysis.settings.bounds is not None:
            why += " Certifying needs both bounds, and the same runs, on every task."
        yield Threat("Rare failures", why, [line], f"no runs to try, but {cost}")
    else:
        n = max(fewest, 2 * int(uncertified[["n_a", "n_b"]].min(axis=None)))
        lines = [f"n_fit: {n}"] if unit == "runs" else _with_searches(result, n)
        yield Threat("Rare failures", why, lines, f"{cost}, and more if they vary")


def _looks(result: Result, analysis: Analysis, pairs: pd.DataFrame) -> Iterator[Threat]:
    settings, looks = analysis.settings, pairs["looks_taken"].max()
    can_be_auto = not (settings.paired or scope.has_several_searches(analysis))
    if analysis.sequential is not None or not can_be_auto:
        return
    if looks > 1:
        why = f"These runs have been looked at {looks} times, which favours false winners."
    elif (pairs["verdict"] == "undecided").any():
        why = "Adding runs until it is decided would favour false winners."
    else:
        return
    lines = ["n_fit: auto"]
    if result.metadata.seed is not None:  # the runs that were seen must not be tested again
        lines.append(f"seed: {result.metadata.seed + 1}")
    most = settings.batch_size * settings.looks
    yield Threat("Looking again", why, lines, f"{settings.batch_size} to {most} new runs each")


def _several_scores(result: Result, analysis: Analysis) -> Iterator[Threat]:
    evaluations = result.tables.evaluations
    if analysis.settings.metrics or analysis.settings.paired or evaluations["spent"].nunique() < 3:
        return
    why = "Only one score was tested, so a lead that is read off the curves may be luck."
    line = "statistics: {metrics: {speed: {steps_to: SCORE}}}"
    yield Threat("Several scores", why, [line], "no runs")


def _new_tasks(analysis: Analysis) -> Iterator[Threat]:
    if not (n_tasks := len(analysis.suite_envs)):
        return
    why = f"The verdict is about these {n_tasks} tasks."
    wanted = FEWEST_RUNS if n_tasks < FEWEST_RUNS else SETTLED_TASKS
    if n_tasks >= SETTLED_TASKS or analysis.settings.shared_runs:
        see = " See New tasks for others." * (not analysis.settings.shared_runs)
        yield Threat("Other tasks", why + see, [], "no runs")
        return
    runs = round(len(analysis.scores) / len(scope.envs(analysis))) * (wanted - n_tasks)
    why += f" A {'settled ' * (wanted == SETTLED_TASKS)}claim about new ones takes {wanted}."
    line = f"envs: {{…, and {counted(wanted - n_tasks, 'more task')}}}"
    yield Threat("Other tasks", why, [line], counted(runs, "run"))
