"""The page's tables of failures, tuning, sweeps, settings and compute."""

from rlverdict.common.wording import counted, listed
from rlverdict.experiment.facts import CellFacts, Facts, TuningFacts
from rlverdict.experiment.result import Result
from rlverdict.report import scope
from rlverdict.report.notes import budget
from rlverdict.report.plans.sweeps import sweeps
from rlverdict.report.tables import LONGEST_NAME, Table, estimate
from rlverdict.report.words import MISSING, assignments, duration, labels, number, setting, shorten
from rlverdict.stats import Analysis
from rlverdict.stats.selection import held_out_best
from rlverdict.stats.settings import FEWEST_RUNS, SUITE


def _names(analysis: Analysis) -> dict[str, str]:
    return labels(scope.agents(analysis), LONGEST_NAME)


def failure_rates(analysis: Analysis) -> Table:
    cells, names = scope.cells(analysis), _names(analysis)
    rows = [
        [
            names[row["agent"]],
            shorten(row["env"], LONGEST_NAME),
            f"{row['failed']} of {row['runs']}",
            str(row["diverged"]),
            f"{row['failure_rate']:.1%} [{row['failure_low']:.1%}, {row['failure_high']:.1%}]",
        ]
        for row in cells[cells["failed"] > 0].to_dict("records")
    ]
    return Table(
        "Failure rates",
        ["Agent", "Environment", "Failed", "Of which diverged", "Rate"],
        rows,
        [False, False, True, True, True],
        f"Brackets hold {scope.level(analysis)} Clopper-Pearson intervals.",
    )


def run_ranges(analysis: Analysis) -> Table:
    cells, names = scope.cells(analysis), _names(analysis)
    share = f"{analysis.settings.tolerance_share:.0%}"
    rows = [
        [
            names[row["agent"]],
            shorten(row["env"], LONGEST_NAME),
            number(row["sd"]),
            f"{number(row['tolerance_low'])} to {number(row['tolerance_high'])}",
            f"{row['tolerance_confidence']:.1%}",
        ]
        for row in cells[cells["n"] > 1].to_dict("records")
    ]
    return Table(
        "Where single runs fall",
        ["Agent", "Environment", "Standard deviation", "Tolerance interval", "Confidence"],
        rows,
        [False, False, True, True, True],
        f"With the stated confidence, at least {share} of new runs score within the interval. "
        "Unlike an interval of the mean, it does not shrink to a point with more runs.",
    )


def tuning_budgets(facts: Facts) -> Table:
    rows = []
    for study in facts.tuning:
        states = [trial.state for trial in study.trials]
        counts = [len(states), states.count("pruned"), states.count("failed"), study.n_fit]
        rows.append(
            [
                shorten(study.agent, LONGEST_NAME),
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


def tuning_outcomes(facts: Facts, analysis: Analysis) -> Table:
    rows = []
    for study in facts.tuning:
        confirmed = [t.confirmed_score for t in study.trials if t.number == study.chosen_trial]
        rows.append(
            [
                shorten(study.agent, LONGEST_NAME),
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
    if custom := dict.fromkeys(s.custom_score for s in facts.tuning if s.custom_score):
        caption += f" A custom score ({listed(custom)}) need not be on the final score's scale."
    header = ["Agent", "Chosen values", "Tuning score", "On further seeds", "Final score"]
    return Table("Chosen values", header, rows, [False, False, True, True, True], caption)


def _final_score(study: TuningFacts, analysis: Analysis) -> str:
    envs = [SUITE] if study.normalised else scope.envs(analysis)
    summary = analysis.summary
    rows = summary[(summary["agent"] == study.agent) & summary["env"].isin(envs)].to_dict("records")
    if len(rows) != 1:
        return "see each task" if rows else MISSING
    return estimate(rows[0], "mean") + " (survivors)" * rows[0]["survivors_only"]


def trials(study: TuningFacts) -> Table:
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
    title = f"Every trial of {shorten(study.agent, LONGEST_NAME)}"
    return Table(title, header, rows, [False, False, True, True, False])


def held_out(result: Result, analysis: Analysis) -> Table:
    rows, leading = [], scope.leading_envs(analysis)
    for sweep, agents in sweeps(result, analysis).items():
        values = {agent.name: assignments(agent.sweep_values) for agent in agents}
        best = held_out_best(
            result.tables.scores,
            list(values),
            analysis.settings,
            references=scope.suite_references(result.facts, analysis),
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


def compute(result: Result, analysis: Analysis) -> Table:
    names, scores = _names(analysis), result.tables.scores
    by_agent = scores.groupby("agent")["steps"]
    runs, steps = by_agent.size(), by_agent.sum(min_count=1).dropna()
    rows = []
    for agent in (agent for agent in result.facts.agents if agent.name in names):
        cells = [cell for cell in result.facts.cells if cell.agent == agent.name]
        seconds = [cell.seconds for cell in cells if cell.seconds is not None]
        rows.append(
            [
                names[agent.name],
                f"made elsewhere: {agent.source}" if agent.source else agent.agent_class or MISSING,
                budget(agent) or MISSING,
                f"{runs[agent.name]:,}",
                f"{steps[agent.name]:,}" if agent.name in steps else MISSING,
                duration(sum(seconds)) if seconds else MISSING,
                _remarks(cells),
            ]
        )
    header = ["Agent", "Class or source", "Budget per run", "Runs", "Steps", "Time", "Remarks"]
    numeric = [False, False, True, True, True, True, False]
    known = [c for c in range(len(header)) if any(row[c] != MISSING for row in rows)]
    return Table(
        "Compute",
        [header[c] for c in known],
        [[row[c] for c in known] for row in rows],
        [numeric[c] for c in known],
        "Totals are over all runs and environments, and leave out tuning and evaluation.",
    )


def _remarks(cells: list[CellFacts]) -> str:
    exact = sum(cell.exact_score for cell in cells)
    resumed = sum(cell.inexact_resumes for cell in cells)
    stopped = sum(cell.stopped_early for cell in cells)
    where = f" on {counted(exact, 'environment')}" * (exact < len(cells))
    remarks = {
        f"exact expected returns{where}": exact,
        f"{counted(resumed, 'run')} resumed inexactly": resumed,
        f"{counted(stopped, 'run')} stopped early": stopped,
    }
    return "; ".join(remark for remark, applies in remarks.items() if applies) or MISSING


def settings(facts: Facts) -> Table:
    """A row for each agent, or several where its settings differ between environments."""
    rows = []
    for agent in facts.agents:
        envs_with: dict[str, list[str]] = {}
        for cell in (cell for cell in facts.cells if cell.agent == agent.name):
            policy = f"; policy: {assignments(cell.policy_kwargs)}" * bool(cell.policy_kwargs)
            text = (assignments(cell.settings) or "none") + policy
            envs_with.setdefault(text, []).append(shorten(cell.env, LONGEST_NAME))
        for text, envs in envs_with.items() if not agent.source else ():
            where = f"On {listed(envs, len(envs))}: " * (len(envs_with) > 1)
            rows.append([agent.name, where + text])
    return Table("Settings", ["Agent", "Hyperparameters, defaults included"], rows, [False, False])


def environments(facts: Facts) -> Table:
    rows = [
        [
            env.name,
            env.train_env or MISSING,
            env.eval_env or env.train_env or MISSING,
            " to ".join(map(setting, env.normalise)) if env.normalise else MISSING,
        ]
        for env in facts.envs
        if env.train_env or env.normalise
    ]
    header = ["Environment", "Trained on", "Evaluated on", "Reference scores"]
    return Table("Environments", header, rows, [False, False, False, True])
