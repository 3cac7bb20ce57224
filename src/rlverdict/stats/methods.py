"""The statistics of a methods paragraph, written from what was done."""

from collections.abc import Iterator, Mapping

import pandas as pd

from rlverdict.common.wording import counted, listed, percent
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


def methods(
    study: Study,
    pairs: pd.DataFrame,
    sequential: SequentialState | None,
    tables: Mapping[str, pd.DataFrame],
) -> str:
    """`tables` are the further ones of the analysis, by name."""
    return " ".join(
        [
            *_unit(study),
            *_intervals(study),
            *_tests(study, pairs, sequential),
            *_further_claims(study, pairs),
            *_metrics(study, is_tested=sequential is None),
            *_further_tables(study, tables, is_tested=sequential is None),
            *_failures(study),
        ]
    )


def _unit(study: Study) -> Iterator[str]:
    sizes = [len(cell.labels) for cell in study.cells.values()]
    runs = counted(max(sizes), "run")
    if min(sizes) < max(sizes):
        runs = f"{min(sizes)} to {runs}"
    score = "final score" if study.settings.score == "final" else "learning curve's average height"
    score = (
        f"{score.removeprefix('final ')} at {at:,} of its budget"
        if (at := study.scored_at)
        else score
    )
    cell = "agent and task" if len(study.envs) > 1 else "agent"
    direction = ", lower being better" if study.settings.lower_is_better else ""
    yield (
        f"The unit of analysis is the independent training run ({runs} for each {cell}), "
        f"summarised by its {score}{direction}."
    )
    by_count: dict[int, dict[str, None]] = {}
    for (agent, _), own in study.cells.items():
        by_count.setdefault(len(own.searches), {})[agent] = None
    for count, agents in by_count.items():
        if count == 1:
            yield f"The conclusions about {listed(agents)} hold for the configuration chosen."
        elif count:
            yield (
                f"For {listed(agents)}, the runs come from {count} independent hyperparameter "
                "searches, so the unit is instead the search, summarised by its runs' mean"
                f"{', on the suite over the tasks too' * bool(study.suite)}."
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


def _further_claims(study: Study, pairs: pd.DataFrame) -> Iterator[str]:
    if pairs["certified"].notna().any():
        yield (
            "A winner was certified if Gaffke's bounds on the two means, from the declared range "
            "of scores and with Bonferroni's correction over agents, tasks and looks, lay apart."
        )
    if (pairs["looks_taken"][pairs["p_looks"].notna()] > 1).any():
        yield "To allow for looking again, p-values at look j were also multiplied by j(j + 1)."
    if pairs["tasks_p_adjusted"].notna().any():
        yield (
            "Claims about new tasks come from t tests on the differences between task means, with "
            "Holm's correction, and assume that the tasks are a random sample not used for tuning."
        )
    if (share := study.settings.tail_share) is not None:
        yield f"The mean of the worst {percent(share)} of runs (CVaR) was bootstrapped, not tested."


def _metrics(study: Study, is_tested: bool) -> Iterator[str]:
    for name, metric in study.settings.metrics.items():
        if metric.steps_to is not None:
            what = (
                f"the training until {counted(metric.hold, 'evaluation')} in a row reached "
                f"{_amount(metric.steps_to, study)}, restricted to the last step at which all "
                "agents were evaluated"
            )
            test = "studentised permutation tests"
        elif metric.below is not None:
            is_normalised = study.scales.is_suite and not isinstance(metric.below, Mapping)
            side = "above" if is_normalised and study.settings.lower_is_better else "below"
            what = f"the share of runs that scored {side} {_amount(metric.below, study)}"
            test = "Fisher's exact test, or permutation tests where runs are grouped"
        else:
            what = f"the {metric.reduce} value of '{metric.info}' in an episode, averaged by run"
            test = "the same test as the main score"
        yield f"The metric {name} is {what}{f', and was compared by {test}' * is_tested}."
    if study.settings.metrics:
        resamples = min(study.settings.n_resamples, study.settings.curve_resamples)
        yield f"For the metrics, the bootstrap drew {resamples:,} resamples."
    if study.settings.metrics and is_tested:
        yield "All the metrics' comparisons form one Holm family, the suite and its tasks apart."


def _amount(declared: float | Mapping[str, float], study: Study) -> str:
    if isinstance(declared, Mapping):
        return "each task's threshold"
    return f"{'a normalised score of ' * study.scales.is_suite}{declared:g}"


def _further_tables(
    study: Study, tables: Mapping[str, pd.DataFrame], is_tested: bool
) -> Iterator[str]:
    if len(tables.get("effects", ())):
        yield (
            "Main effects and two-way interactions of a grid are contrasts of its cells' means, "
            "with Satterthwaite's degrees of freedom"
            + " and Holm's correction over its terms" * is_tested
            + "."
        )
    if len(tables.get("sensitivity", ())):
        yield "For the gains from tuning, even-numbered runs chose and odd-numbered ones measured."
    if len(tables.get("reproduction", ())) and is_tested:
        yield (
            "Published means were compared by Welch's test from their summary statistics; "
            f"agreement required the {percent(1 - 2 * study.settings.alpha)} interval of the "
            "difference to lie within the declared margin."
        )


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
