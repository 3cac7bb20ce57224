"""Learning curves: evaluation returns, training returns and regret, never in one chart."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from rlverdict.report import scope
from rlverdict.report.charts import Axis, Chart, Key, Line, Mark, Panel, ReferenceLine, Style
from rlverdict.report.palette import GUIDE, agent_styles
from rlverdict.report.plans.thinning import POINTS, mean_returns, running_sums
from rlverdict.report.words import labels
from rlverdict.results.metadata import ResultMetadata
from rlverdict.results.tables import Result
from rlverdict.stats import Analysis, sample_efficiency
from rlverdict.stats.settings import SUITE

_OPTIMAL = replace(GUIDE, label="optimal", colour="#555555")

Clock = Sequence[tuple[float, float]]
Curves = Mapping[tuple[str, str], np.ndarray]
"""For each agent and environment, records with the columns of `sample_efficiency`."""


@dataclass(frozen=True)
class _Kind:
    key: str
    title: str
    y_label: str
    caption: str
    shows_scores: bool = True
    """Whether an agent without a curve can be drawn as a line at its score."""
    columns: tuple[str, str, str] = ("mean", "low", "high")


_EVALUATION = _Kind(
    "evaluation_curves",
    "Evaluation during training",
    "Evaluation return",
    "The return of the policy as it stood, evaluated apart from training.",
)
_TRAINING = _Kind(
    "training_curves",
    "Training returns",
    "Training return",
    "The returns of training episodes, exploration included. Within a run, the episodes that "
    f"ended in each of at most {POINTS} equal stretches are averaged.",
)
_CUMULATIVE = _Kind(
    "cumulative_returns",
    "Cumulative return",
    "Cumulative return",
    "The running sum of the returns of training episodes.",
    shows_scores=False,
)
_REGRET = _Kind(
    "regret",
    "Cumulative regret",
    "Cumulative regret",
    "The running sum of the optimal expected return less each training episode's return. Lower is "
    "better, and a curve that flattens has stopped losing. Lucky episodes can make it fall.",
    shows_scores=False,
)


def plan_curves(result: Result, analysis: Analysis) -> Iterator[Chart]:
    by_episodes = budgets_in_episodes(result)
    evaluations = result.tables.evaluations
    evaluations = evaluations.rename(
        columns={"spent" if by_episodes else "step": "x", "return": "y"}
    )
    training = mean_returns(result.tables.episodes, by_episodes)
    tables = {
        _EVALUATION: evaluations,
        _TRAINING: training if by_episodes else _with_ends(training, result.tables.scores),
    }
    # The suite gets one curve: of evaluations where they trace one, and else of training.
    wants_suite = bool(analysis.suite_envs)
    for kind, table in tables.items():
        curves = _aggregate(table, result.metadata, analysis, wants_suite)
        if wants_suite and (suite := _suite_chart(kind, curves, result, analysis, by_episodes)):
            wants_suite = False
            yield suite
        if chart := _chart(kind, curves, scope.envs(analysis), result, analysis, by_episodes):
            yield chart
    if regret := plan_training_chart(result, analysis, "regret"):
        yield regret


def plan_training_chart(
    result: Result,
    analysis: Analysis,
    show: Literal["return", "cumulative", "regret"] = "return",
    optimal_return: float | None = None,
) -> Chart | None:
    """Training returns, their running sum or the regret, by episode; None without the data.

    Regret is measured from `optimal_return`, or else from each environment's recorded one.
    """
    episodes = result.tables.episodes
    if show == "return":
        kind, table = _TRAINING, mean_returns(episodes, by_episodes=True)
    elif show == "cumulative":
        kind, table = _CUMULATIVE, running_sums(episodes, None)
    else:
        optimal = _optimal_returns(result.metadata)
        if optimal_return is not None:
            cells = scope.cells(analysis)
            optimal = dict.fromkeys(zip(cells["agent"], cells["env"], strict=True), optimal_return)
        if not optimal:
            return None
        kind, table = _REGRET, running_sums(episodes, optimal)
    curves = _aggregate(table, result.metadata, analysis, with_suite=False)
    return _chart(kind, curves, scope.envs(analysis), result, analysis, by_episodes=True)


def budgets_in_episodes(result: Result) -> bool:
    """Results made elsewhere have no budget, and only steps can align their curves with ours."""
    budgets = [own.budget for own in result.metadata.agents if own.budget]
    budgets += [cell.budget for cell in result.metadata.cells if cell.budget]
    outsiders = [agent.name for agent in result.metadata.agents if agent.source]
    tables = (result.tables.evaluations, result.tables.episodes) if outsiders else ()
    if any(table["agent"].isin(outsiders).any() for table in tables):
        return False
    return bool(budgets) and all("episodes" in budget for budget in budgets)


def _with_ends(table: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """A run's last value holds through its unfinished episode. If it did not, only the runs with
    the shortest episodes would reach the last points."""
    if table.empty:
        return table
    keys = ["agent", "env", "run"]
    return table.merge(scores[keys].assign(end=scores["steps"]), on=keys, how="left")


def _optimal_returns(metadata: ResultMetadata) -> dict[tuple[str, str], float]:
    return {
        (c.agent, c.env): c.optimal_return for c in metadata.cells if c.optimal_return is not None
    }


def _aggregate(
    table: pd.DataFrame, metadata: ResultMetadata, analysis: Analysis, with_suite: bool
) -> Curves:
    """The curve of each (agent, env) that has one, where enough of its runs do."""
    if table.empty:
        return {}
    references = scope.suite_references(metadata, analysis) if with_suite else {}
    if references:
        # A task that one agent has no curve for would silently drop out of everyone's suite.
        cells = table[["agent", "env"]].drop_duplicates()
        if cells["env"].isin(references).sum() < cells["agent"].nunique() * len(references):
            references = {}
    if scope.has_several_searches(analysis):
        keys = ["agent", "env", "run"]
        table = table.merge(analysis.scores[[*keys, "search"]], on=keys, how="left")
    curves = sample_efficiency(
        table,
        analysis.settings,
        x="x",
        y="y",
        references=references,
        points=POINTS,
        end="end" if "end" in table else None,
    )
    budgeted = {agent.name for agent in metadata.agents if agent.budget}
    records, found = np.asarray(curves.drop(columns=["agent", "env"]).to_records(index=False)), {}
    for (agent, env), rows in curves.groupby(["agent", "env"]).indices.items():
        if len(curve := records[rows]) > 1 or agent in budgeted:
            # The first runs to have a value are those whose episodes are shortest.
            share = curve["n"] / curve["n"].max()
            has_begun = np.logical_or.accumulate(share >= 0.9)
            found[agent, env] = curve[has_begun & (share >= 0.5)]
    return found


def _suite_chart(
    kind: _Kind,
    curves: Curves,
    result: Result,
    analysis: Analysis,
    by_episodes: bool,
) -> Chart | None:
    suite = _Kind(
        "sample_efficiency",
        "Sample efficiency",
        "IQM of normalised return",
        f"The interquartile mean of the normalised {kind.y_label.lower()} over runs and tasks.",
        columns=("iqm", "iqm_low", "iqm_high"),
    )
    return _chart(suite, curves, [SUITE], result, analysis, by_episodes)


def _chart(
    kind: _Kind,
    curves: Curves,
    envs: list[str],
    result: Result,
    analysis: Analysis,
    by_episodes: bool,
) -> Chart | None:
    styles, summary = agent_styles(result), analysis.summary
    scores = summary.set_index(["agent", "env"])[kind.columns[0]].dropna().to_dict()
    # A score from training returns has no place among evaluations.
    logged = {cell.agent for cell in result.metadata.cells if cell.logged_score}
    scores = {key: score for key, score in scores.items() if key[0] not in logged}
    optimal = _optimal_returns(result.metadata) if kind is _TRAINING else {}
    x = Axis("Training episodes" if by_episodes else "Environment steps", whole_numbers=True)
    clocks, panels = _clocks(result, analysis, "episodes" if by_episodes else "steps"), []
    # The entries of `eval_envs` share their training.
    tasks = {env.name: env.trained_on for env in result.metadata.envs if kind is not _EVALUATION}
    rows = {tasks.get(env) or env: env for env in envs}
    for task, title in labels(list(rows), 60).items():
        env = rows[task]
        lines = [
            _line(style, curves[agent, env], kind, clocks.get((agent, env), ()))
            for agent, style in styles.items()
            if (agent, env) in curves
        ]
        if not any(len(line.x) > 1 for line in lines):
            continue
        marks: list[Mark] = [*lines]
        marks += [
            ReferenceLine(replace(style, label=f"{style.label} (score)"), "y", scores[agent, env])
            for agent, style in styles.items()
            if kind.shows_scores and (agent, env) not in curves and (agent, env) in scores
        ]
        # Agents with different horizons have different optima, and no one line is right for all.
        if len(best := {optimal[agent, env] for agent in styles if (agent, env) in optimal}) == 1:
            marks.append(ReferenceLine(_OPTIMAL, "y", best.pop()))
        panels.append(Panel(marks, x, Axis(kind.y_label), "" if envs == [SUITE] else title))
    if not panels:
        return None

    all_marks = [mark for panel in panels for mark in panel.marks]
    drawn = {mark.style for mark in all_marks if isinstance(mark, Line)}
    rules = dict.fromkeys(mark.style for mark in all_marks if isinstance(mark, ReferenceLine))
    legend = [Key(style, "line") for style in styles.values() if style in drawn]
    caption = (
        f"{kind.caption} Bands are pointwise bootstrap intervals over {scope.units(analysis)} and "
        "test nothing. "
        "A curve starts when nine in ten of its runs have a value, and goes on while half do."
    )
    if set(rules) - {_OPTIMAL}:
        caption += " A level dashed line is the score of an agent that has no curve."
    banded = any(np.isfinite(curve[kind.columns[1]]).any() for curve in curves.values())
    centre = "IQM" if kind.columns[0] == "iqm" else "mean"
    bands = f"Lines: {centre}. Bands: pointwise {scope.intervals(analysis, of_curves=True)}."
    legend += [Key(style, "rule") for style in rules]
    return Chart(kind.key, "curves", kind.title, caption, panels, legend, bands if banded else "")


def _clocks(result: Result, analysis: Analysis, unit: str) -> dict[tuple[str, str], Clock]:
    """By agent and environment. The suite's is the mean of its tasks', if they have one budget."""
    cells = result.metadata.cells
    clocks: dict[tuple[str, str], Clock] = {
        (cell.agent, cell.env): cell.clock[unit] for cell in cells if unit in cell.clock
    }
    for agent in scope.agents(analysis) if analysis.suite_envs else ():
        own = [clocks.get((agent, env)) for env in analysis.suite_envs]
        if all(own) and np.allclose((tasks := np.array(own))[:, -1, 0], tasks[0, -1, 0], rtol=0.01):
            clocks[agent, SUITE] = tasks.mean(axis=0).tolist()
    return clocks


def _line(style: Style, curve: np.ndarray, kind: _Kind, clock: Clock) -> Line:
    x, y, low, high = (curve[column].copy() for column in ("x", *kind.columns))
    return Line(style, x, y, low, high, clock=clock)
