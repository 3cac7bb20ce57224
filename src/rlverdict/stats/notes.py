"""What a reader should know before trusting the tables."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from rlverdict.common.wording import counted, listed, percent, rate
from rlverdict.stats.grids import grids_of
from rlverdict.stats.improvement import MOST_COUPLES_RESAMPLED
from rlverdict.stats.metrics import Measured
from rlverdict.stats.sample import same
from rlverdict.stats.sequential import SequentialState
from rlverdict.stats.settings import FEWEST_RUNS, SETTLED_RUNS, SUITE
from rlverdict.stats.study import MOST_AGENTS_IN_ALL_PAIRS, Couple, Study
from rlverdict.stats.verdicts import number

_MOST_NOTES_OF_A_KIND = 3
_STATISTICS = {"mean": "mean", "iqm": "IQM", "median": "median", "optimality_gap": "optimality gap"}

ONE_BY_ONE = (
    "The environments are reported one by one. To combine them, declare a low and a high "
    "reference score for each."
)
EXTENDED = (
    "Runs were added after a finished study had been analysed. That is a second look at the "
    "data, so false winners are likelier than the stated level."
)


def notes(
    study: Study,
    summary: pd.DataFrame,
    pairs: pd.DataFrame,
    sequential: SequentialState | None,
    metrics: Sequence[Measured] = (),
) -> list[str]:
    cells = summary[[not study.scales.combines(env) for env in summary["env"]]]
    where = cells["agent"] + " on " + cells["env"] if len(study.envs) > 1 else cells["agent"]
    cells = cells.assign(where=where)
    return [
        *_failures(study, cells),
        *_generous_floors(study),
        *_reversals(study, pairs),
        *_left_out(study),
        *_few_runs(study, cells[cells["searches"].fillna(0) < 2]),
        *_searches(cells[cells["searches"].fillna(0) > 1]),
        *_not_measured(study, metrics),
        *_ties(study, cells, summary),
        *_design(study, pairs, sequential),
    ]


def _failures(study: Study, cells: pd.DataFrame) -> Iterator[str]:
    failing = cells[cells["failed"] > 0]
    for cell in failing.head(_MOST_NOTES_OF_A_KIND).itertuples():
        outcome = "The declared floor stands in for the score."
        if cell.survivors_only:
            outcome = "Its figures describe the survivors only, and its verdicts are withheld."
        yield (
            f"{cell.where}: {cell.failed:,} of {counted(cell.runs, 'run')} crashed or diverged "
            f"({percent(1 - study.settings.alpha)} interval of the rate "
            f"{rate(cell.failure_low)} to {rate(cell.failure_high)}). {outcome}"
        )
    if len(others := failing[_MOST_NOTES_OF_A_KIND:]):
        yield f"Runs also crashed or diverged for {_places(study, others)}."


def _generous_floors(study: Study) -> Iterator[str]:
    """Easily declared where scores are negative, or are costs."""
    table = study.table[study.table["score"].notna()]
    merit = table["score"] * (-1 if study.settings.lower_is_better else 1)
    floor, usual = (
        merit[table["status"] == status].groupby(table["env"]).median()
        for status in ("diverged", "ok")
    )
    if envs := usual.index[floor.reindex(usual.index) > usual].tolist():
        turned = study.scales.is_suite and study.settings.lower_is_better
        scale = " On a suite of costs, a normalised score of 1 is the best." * turned
        yield (
            f"On {listed(envs)} the floor is better than most scores of the runs that finished, so "
            f"diverging can pay. Check statistics.floor.{scale}"
        )


def _reversals(study: Study, pairs: pd.DataFrame) -> Iterator[str]:
    """Tasks on which the loser on the suite is decidedly better."""
    if not study.suite:
        return
    decided = pairs[pairs["verdict"].isin(["better", "worse"])]
    rows = decided[["agent_a", "agent_b", "env", "verdict"]].to_numpy()
    wins = [(a, b, env) if verdict == "better" else (b, a, env) for a, b, env, verdict in rows]
    on_suite = {(winner, loser) for winner, loser, env in wins if env == SUITE}
    tasks: dict[Couple, list[str]] = {}
    for winner, loser, env in wins:
        if (loser, winner) in on_suite:
            tasks.setdefault((winner, loser), []).append(env)
    cases = [f"{a} is better than {b} on {listed(envs, 4)}" for (a, b), envs in tasks.items()]
    if others := len(cases[_MOST_NOTES_OF_A_KIND:]):
        cases[_MOST_NOTES_OF_A_KIND:] = [f"and so on for {counted(others, 'more pair')}"]
    if cases:
        yield f"Single tasks reverse the suite's verdict: {'; '.join(cases)}."


def _places(study: Study, cells: pd.DataFrame) -> str:
    """These cells in words; an agent's name alone stands for all the environments."""
    everywhere = cells.groupby("agent")["env"].transform("size") == len(study.envs)
    return listed(cells["agent"].where(everywhere, cells["where"]).unique())


def _left_out(study: Study) -> Iterator[str]:
    if len(study.envs) > 1 and not study.scales.is_suite:
        yield ONE_BY_ONE
    if not study.scales.is_suite:
        return
    if unscaled := [env for env in study.envs if env not in study.scales.references]:
        yield f"Left out of the suite for want of references: {listed(unscaled, None)}."
    if not study.suite:
        yield "There are no suite figures, because the agents share fewer than two environments."
    elif unshared := [env for env in study.scales.references if env not in study.suite]:
        lacking = [a for a in study.agents if not all(study.has(a, env) for env in unshared)]
        yield (
            f"Left out of the suite for want of runs of {listed(lacking)}: "
            f"{listed(unshared, None)}. All agents are compared on the other {len(study.suite)}."
        )


def _few_runs(study: Study, cells: pd.DataFrame) -> Iterator[str]:
    tiers = [
        (1, 1, "One run gives a value but no interval"),
        (
            2,
            FEWEST_RUNS - 1,
            f"Under {FEWEST_RUNS} runs, intervals are unreliable and name no winner",
        ),
        (FEWEST_RUNS, SETTLED_RUNS - 1, f"Under {SETTLED_RUNS} runs, verdicts are provisional"),
    ]
    for fewest, most, meaning in tiers:
        if len(found := cells[cells["n"].between(fewest, most)]):
            whom = "" if len(found) == len(cells) else f" ({_places(study, found)})"
            yield f"{meaning}{whom}. Use {SETTLED_RUNS} runs, or 20 for a publication."
    if study.suite and (cells["n"][cells["env"].isin(study.suite)] == 1).any():
        yield "An agent with a single run on any task has no suite interval."


def _searches(cells: pd.DataFrame) -> Iterator[str]:
    if cells.empty:
        return
    tier, fewest = "", cells["n"].min()
    if fewest < SETTLED_RUNS:
        tier = f" Under {SETTLED_RUNS} searches, verdicts are provisional."
    if fewest < FEWEST_RUNS:
        tier = f" Under {FEWEST_RUNS} searches, intervals are unreliable and name no winner."
    yield (
        f"For {listed(cells['agent'].unique())}, n counts searches: intervals, tests, the IQM and "
        f"the probability of improvement are of each search's mean score.{tier}"
    )


def _not_measured(study: Study, metrics: Sequence[Measured]) -> Iterator[str]:
    for own, metric in metrics:
        absent = [(a, env) for a, env in study.cells if env in own.envs and not own.has(a, env)]
        lack = f"values of '{metric.info}'" if metric.info else "evaluations during training"
        if absent:
            agents = listed(dict.fromkeys(agent for agent, _ in absent))
            yield f"Left out of {own.metric} for want of {lack}: {agents}."
        if envs := [env for env in study.envs if env not in own.envs]:
            yield f"Left out of {own.metric} for want of a threshold or of {lack}: {listed(envs)}."
    for grid in grids_of(study.agents):
        if not grid.is_full:
            yield f"Some combinations of {grid.name} are missing, so it has no effects or gains."


def _ties(study: Study, cells: pd.DataFrame, summary: pd.DataFrame) -> Iterator[str]:
    constant = cells[cells["constant"]]
    for cell in constant.head(_MOST_NOTES_OF_A_KIND).itertuples():
        unit = study.samples[str(cell.agent), str(cell.env)].unit
        yield (
            f"{cell.where}: all {cell.n:,} {unit} scored {number(cell.mean)}, so there is no "
            "interval. Another outcome, such as a failure, could still occur in up to "
            f"{rate(cell.unseen_rate)} of {unit} ({percent(1 - study.settings.alpha)} bound)."
        )
    if len(others := constant[_MOST_NOTES_OF_A_KIND:]):
        yield f"All runs also scored the same for {_places(study, others)}."
    collapsed = cells["where"][cells["collapsed"]].tolist()
    suite = summary.drop(cells.index)
    collapsed += [f"{agent} on the {SUITE}" for agent in suite["agent"][suite["collapsed"]]]
    if collapsed:
        rows = summary[summary["collapsed"]]
        points = [
            words
            for name, words in _STATISTICS.items()
            if any(map(same, rows[f"{name}_low"], rows[f"{name}_high"]))
        ]
        yield (
            f"Tied scores collapse an interval (of the {' or '.join(points)}) to a point for "
            f"{listed(collapsed)}; that is no sign of certainty."
        )


def _design(study: Study, pairs: pd.DataFrame, sequential: SequentialState | None) -> Iterator[str]:
    settings = study.settings
    if len(study.agents) == 1:
        yield "There is one agent, so nothing is compared."
    if study.has_too_many_pairs:
        yield (
            f"With more than {MOST_AGENTS_IN_ALL_PAIRS} agents there are too many pairs, so none "
            "was compared. Declare statistics.baseline to compare each agent with one."
        )
    elif settings.baseline is None and len(pairs) and len(study.couples) > MOST_COUPLES_RESAMPLED:
        yield (
            f"The {len(study.couples):,} pairs of agents need a heavy correction, and their "
            "probabilities of improvement have no intervals. Declaring statistics.baseline fixes "
            "both."
        )
    if stuck := int(pairs["cannot_reject"].sum()):
        yield (
            f"The design cannot reject in {counted(stuck, 'comparison')}: the smallest p that the "
            "test can give is too large for the family. Add runs, declare a baseline or, with "
            "many runs, raise statistics.n_resamples."
        )
    if settings.lower_is_better:
        scale = " Normalised scores are turned, so that higher is better." if study.suite else ""
        yield f"Lower scores are better.{scale}"
    if sequential is None:
        return
    yield (
        "Runs were added in batches while comparisons were open. The verdicts allow for that, but "
        "the estimates and intervals do not, and are only descriptive."
    )
    used = sequential.runs_needed
    beyond = [a for (a, _), cell in study.cells.items() if len(cell.labels) > used.get(a, math.inf)]
    if beyond:
        yield (
            f"There are more runs of {listed(sorted(set(beyond)))} than the design asked for. "
            "They count in the estimates, but not in its decisions."
        )
    if not sequential.finished:
        yield "The sequential design is not finished; its open comparisons show as undecided."
    if settings.metrics or settings.reported or study.suite or grids_of(study.agents):
        yield (
            "The stopping followed the main score, so what is said of metrics, effects, new tasks "
            "or published figures is descriptive, and names no winner."
        )
    if settings.test != "welch":
        yield f"The sequential design has its own test, so '{settings.test}' was not used."
    if settings.margin is not None:
        yield "Equivalence needs a fixed number of runs, so the margin was not used."
