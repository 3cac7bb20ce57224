"""The statistics of a methods paragraph, written from what was done."""

from collections.abc import Iterator

import pandas as pd

from rlverdict.common.wording import counted, percent
from rlverdict.stats.permutation import MOST_ENUMERATED
from rlverdict.stats.sequential import SequentialState
from rlverdict.stats.settings import FEWEST_RUNS, SUITE
from rlverdict.stats.study import Study

_TESTS = {
    "welch": "Mean scores were compared with two-sided Welch tests",
    "permutation": "Mean scores were compared with two-sided studentised permutation tests",
    "mann_whitney": "Which agent tends to win was tested with two-sided Mann-Whitney tests",
}
_PAIRED_TESTS = {
    "welch": "Mean scores were compared with two-sided paired t tests",
    "permutation": "Mean scores were compared with two-sided paired permutation tests",
}


def methods(study: Study, pairs: pd.DataFrame, sequential: SequentialState | None) -> str:
    return " ".join(
        [*_unit(study), *_intervals(study), *_tests(study, pairs, sequential), *_failures(study)]
    )


def _unit(study: Study) -> Iterator[str]:
    sizes = [len(cell.labels) for cell in study.cells.values()]
    runs = counted(max(sizes), "run")
    if min(sizes) < max(sizes):
        runs = f"{min(sizes)} to {runs}"
    score = "final score" if study.settings.score == "final" else "learning curve's average height"
    cell = "agent and task" if len(study.envs) > 1 else "agent"
    direction = ", lower being better" if study.settings.lower_is_better else ""
    yield (
        f"The unit of analysis is the independent training run ({runs} for each {cell}), "
        f"summarised by its {score}{direction}."
    )
    if study.suite:
        already = all(pair == (0, 1) for pair in study.scales.references.values())
        origin = "taken as already normalised" if already else "normalised with fixed references"
        yield (
            f"Scores on {len(study.suite)} tasks were {origin} and aggregated with equal weight "
            "for each task; the conclusions hold for these tasks only."
        )


def _intervals(study: Study) -> Iterator[str]:
    settings = study.settings
    if all(len(cell.labels) < 2 for cell in study.cells.values()):
        yield "With single runs, no intervals were computed."
        return
    level, expanded = percent(1 - settings.alpha), settings.interval == "expanded"
    kind = "expanded percentile" if expanded else "percentile"
    if study.suite:
        unit = "whole runs across tasks" if settings.shared_runs else "runs within each task"
        yield (
            "The mean, median, interquartile mean (IQM), optimality gap (from "
            f"{settings.optimality_target:g}) and performance profiles (Agarwal et al., 2021) have "
            f"{level} {kind} bootstrap intervals that resample {unit}; profile bands are pointwise."
        )
    if expanded:
        yield (
            f"On a single task, the mean has a {level} Student interval, and the interquartile "
            "mean the smallest interval that contains both Yuen's and the expanded percentile "
            "bootstrap interval (Hesterberg, 2015)."
        )
    else:
        yield f"On a single task, intervals are {level} percentile bootstrap intervals."
    yield f"The bootstrap drew {settings.n_resamples:,} resamples with seed {settings.seed}."


def _tests(study: Study, pairs: pd.DataFrame, sequential: SequentialState | None) -> Iterator[str]:
    settings = study.settings
    if pairs["p"].isna().all():
        return
    main = int(pairs["env"].isin(study.main_envs).sum())
    whom = "all pairs" if settings.baseline is None else f"each agent against {settings.baseline}"
    family = f"{counted(main, 'comparison')} ({whom}{f', on the {SUITE}' if study.suite else ''})"
    if sequential is None:
        correction = "Holm's correction over" if main > 1 else "a family of"
        tests = (_PAIRED_TESTS if settings.paired else _TESTS)[settings.test]
        yield f"{tests} at level {settings.alpha:g}, with {correction} {family}."
        if settings.test != "welch":
            yield (
                f"Relabellings within tasks were enumerated up to {MOST_ENUMERATED:,}, and beyond "
                f"that {settings.n_resamples:,} were sampled."
            )
        kind = "paired t intervals" if settings.paired else "Welch's"
        yield f"Intervals of differences are {kind} and are not adjusted for multiplicity."
    else:
        per_look = settings.alpha / settings.looks
        procedure = (
            "a two-sided group-sequential permutation test after AdaStop (Mathieu et al., 2024), "
            "stricter while several comparisons were open"
            if sequential.method == "permutation"
            else f"Welch tests with Holm's correction at {per_look:.3g} a look"
        )
        yield (
            f"Runs were added in batches of {settings.batch_size} for at most "
            f"{counted(settings.looks, 'look')} ({sequential.looks_taken} taken), and mean scores "
            f"were compared by {procedure}, at an overall level of {settings.alpha:g} for {family}."
        )
        yield "Because the stopping depended on the data, estimates and intervals are descriptive."
    if study.suite:
        looks = "" if sequential is None else ", corrected also for the looks"
        yield f"The {len(pairs) - main:,} per-task comparisons are a separate Holm family{looks}."
    if pairs["margin"].notna().any():
        yield (
            f"Equivalence required the {percent(1 - 2 * settings.alpha)} interval of a difference "
            "to lie within the declared margin."
        )
    if (pairs[["n_a", "n_b"]].min(axis=1) < FEWEST_RUNS).any():
        yield f"No winner was named from fewer than {FEWEST_RUNS} runs."


def _failures(study: Study) -> Iterator[str]:
    failed = study.table[study.table["status"] != "ok"]
    lost = int(failed["score"].isna().sum())
    if failed.empty:
        yield "No run failed."
    if floored := len(failed) - lost:
        yield f"{counted(floored, 'diverged run')} took the declared floor as the score."
    if lost:
        yield (
            f"{counted(lost, 'failed run')} gave no score; the figures concerned describe the "
            "survivors, and their verdicts were withheld."
        )
