"""Tables of searches and sweeps."""

from rlverdict.common.wording import duration, listed
from rlverdict.report import scope
from rlverdict.report.tables.scores import score_decimals
from rlverdict.report.tables.table import LONGEST_NAME, Table, estimate
from rlverdict.report.words import MISSING, assignments, labels, number, shorten
from rlverdict.results.metadata import ResultMetadata, TuningMetadata
from rlverdict.results.tables import Result
from rlverdict.stats import Analysis
from rlverdict.stats.selection import held_out_best
from rlverdict.stats.settings import FEWEST_RUNS, SUITE


def named_studies(metadata: ResultMetadata) -> list[tuple[TuningMetadata, str]]:
    agents = labels((study.agent for study in metadata.tuning), LONGEST_NAME)
    return list(zip(metadata.tuning, scope.study_names(metadata, agents), strict=True))


def tuning_budgets(metadata: ResultMetadata) -> Table:
    rows = []
    for study, name in named_studies(metadata):
        states = [trial.state for trial in study.trials]
        counts = [len(states), states.count("pruned"), states.count("failed"), study.n_fit]
        rows.append(
            [
                name,
                study.sampler,
                study.pruner,
                *map(str, counts),
                f"{study.steps:,}",
                duration(study.seconds),
            ]
        )
    header = ["Agent", "Sampler", "Pruner", "Trials", "Pruned", "Failed", "Seeds per trial"]
    return Table(
        "Tuning budgets",
        [*header, "Steps", "Training time"],
        rows,
        [False] * 3 + [True] * 6,
        "Steps and time include the finalists' further seeds. They differ between agents with the "
        "same number of trials, because pruned trials stop early.",
    )


def tuning_outcomes(metadata: ResultMetadata, analysis: Analysis) -> Table:
    rows = []
    for study, name in named_studies(metadata):
        confirmed = [t.confirmed_score for t in study.trials if t.number == study.chosen_trial]
        rows.append(
            [
                name,
                f"Trial {study.chosen_trial}: {assignments(study.chosen)}",
                number(study.tuning_score) + " (custom)" * bool(study.custom_score),
                number(confirmed[0]) if confirmed and confirmed[0] is not None else MISSING,
                _final_score(study, analysis),
            ]
        )
    caption = (
        "The tuning score is too hopeful, because the best of many noisy trials was picked, and "
        "so is the score on the further seeds that chose among the finalists. The final score, "
        f"with its {scope.level(analysis)} interval, comes from fresh seeds: quote that one."
    )
    if scope.has_several_searches(analysis):
        caption = caption.partition(" The final score")[0] + (
            " A search's final score is the mean of its own runs, on fresh seeds. Quote the mean "
            "over the searches."
        )
    if custom := dict.fromkeys(s.custom_score for s in metadata.tuning if s.custom_score):
        caption += f" A custom score ({listed(custom)}) need not be on the final score's scale."
    header = ["Agent", "Chosen values", "Tuning score", "On further seeds", "Final score"]
    return Table("Chosen values", header, rows, [False, False, True, True, True], caption)


def _final_score(study: TuningMetadata, analysis: Analysis) -> str:
    envs = [SUITE] if study.normalised else [study.env] if study.env else scope.envs(analysis)
    summary = analysis.summary
    everyone = summary[summary["env"].isin(envs)].to_dict("records")
    rows = [row for row in everyone if row["agent"] == study.agent]
    if len(rows) != 1:
        return "see each task" if rows else MISSING
    if scope.has_several_searches(analysis):
        runs = analysis.scores[analysis.scores["agent"] == study.agent]
        runs = runs[
            runs["search"].isin([study.search]) & (study.normalised | runs["env"].isin(envs))
        ]
        means = runs.groupby("env")["normalised" if study.normalised else "score"].mean()
        return number(means.mean())
    return (
        estimate(rows[0], "mean", score_decimals(everyone))
        + " (survivors)" * rows[0]["survivors_only"]
    )


def trials(study: TuningMetadata, name: str) -> Table:
    rows = [
        [
            str(trial.number),
            trial.state + ", chosen" * (trial.number == study.chosen_trial),
            *(MISSING if s is None else number(s) for s in (trial.score, trial.confirmed_score)),
            assignments(trial.parameters)
            + (f" ({shorten(trial.error, 200)})" if trial.error else ""),
        ]
        for trial in study.trials
    ]
    header = ["Trial", "State", "Score", "On further seeds", "Values"]
    return Table(f"Every trial of {name}", header, rows, [False, False, True, True, False])


def held_out(result: Result, analysis: Analysis) -> Table:
    rows, leading = [], scope.leading_envs(analysis)
    for sweep, agents in scope.sweeps(result, analysis).items():
        values = {agent.name: assignments(agent.sweep_values) for agent in agents}
        best = held_out_best(
            result.tables.scores,
            list(values),
            analysis.settings,
            references=scope.suite_references(result.metadata, analysis),
        )
        for row in best[best["env"].isin(leading)].to_dict("records"):
            other = "" if row["naive_best"] == row["best"] else f" ({values[row['naive_best']]})"
            rows.append(
                [
                    shorten(sweep, LONGEST_NAME),
                    shorten(row["env"], LONGEST_NAME),
                    str(row["candidates"]),
                    values[row["best"]],
                    estimate(row, "mean") + " (survivors)" * row["survivors_only"],
                    str(row["n"]) + " (too few to rely on)" * (row["n"] < FEWEST_RUNS),
                    number(row["naive_mean"]) + other,
                ]
            )
    return Table(
        "The best combination",
        ["Sweep", "Environment", "Tried", "Chosen", "Held-out score", "n", "Best mean of all runs"],
        rows,
        [False, False, True, False, True, True, False],
        "Picking the best combination is tuning: the best of many noisy means is partly luck. So "
        "the combination was chosen on the even-numbered runs, and the held-out score, with its "
        f"{scope.level(analysis)} interval, comes from the odd-numbered ones. Quote that score; "
        "the last column is too hopeful.",
    )
