"""Each study's history and parameter importances."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rlverdict.report import scope
from rlverdict.report.charts import (
    Axis,
    Bars,
    Chart,
    Key,
    Line,
    Mark,
    Panel,
    Points,
    ReferenceLine,
    Style,
)
from rlverdict.report.palette import GREY, agent_styles
from rlverdict.report.words import assignments, labels, number, shorten
from rlverdict.results.metadata import TrialMetadata, TuningMetadata
from rlverdict.results.tables import Result
from rlverdict.stats import Analysis

_MOST_PARAMETERS = 12
_CHOSEN = Style("chosen", "#000000", marker="star")
_RERUN = Style("on further seeds", "#000000", marker="diamond", hollow=True)


def plan_tuning(result: Result, analysis: Analysis) -> Iterator[Chart]:
    styles, studies = agent_styles(result), result.metadata.tuning
    if not studies:
        return
    titles = scope.study_names(result.metadata, {name: s.label for name, s in styles.items()})
    named = list(zip(studies, titles, strict=True))
    limits = {unit: _limits(unit, studies) for unit in set(map(_unit, studies))}
    pruned = any(trial.state == "pruned" for study in studies for trial in study.trials)
    rerun = any(trial.confirmed_score is not None for study in studies for trial in study.trials)
    yield Chart(
        key="tuning_history",
        section="tuning",
        title="Tuning history",
        caption=(
            "Each trial's score on the tuning seeds. The chosen trial need not be the best when "
            "finalists were rerun on further seeds. "
            + "A pruned trial shows the last score that it reported. " * pruned
            + "Failed trials have no score and are counted in the table."
        ),
        panels=[
            _history(
                study, replace(styles[study.agent], label=title), analysis, limits[_unit(study)]
            )
            for study, title in named
        ],
        legend=[
            Key(Style("trial", GREY), "point"),
            *[Key(Style("pruned", GREY, hollow=True), "point")] * pruned,
            *[Key(_RERUN, "point")] * rerun,
            Key(_CHOSEN, "point"),
            Key(Style("best so far", GREY), "line"),
        ],
    )
    if explained := [(study, title) for study, title in named if study.importances]:
        yield Chart(
            key="tuning_importances",
            section="tuning",
            title="Parameter importances",
            caption=(
                "How much each parameter mattered to the score within the searched ranges. "
                "With few trials these shares are rough."
            ),
            panels=[
                _importances(study, replace(styles[study.agent], label=title))
                for study, title in explained
            ],
        )


def _unit(study: TuningMetadata) -> tuple[object, ...]:
    return study.normalised, study.custom_score, study.env


def _limits(
    unit: tuple[object, ...], studies: Sequence[TuningMetadata]
) -> tuple[float, float] | None:
    """One range for all the studies whose scores have the same unit."""
    trials = [t for s in studies if _unit(s) == unit for t in s.trials]
    scores = np.array([(trial.score, trial.confirmed_score) for trial in trials], dtype=float)
    scores = scores[np.isfinite(scores)]
    if not len(scores) or not (margin := 0.1 * np.ptp(scores)):
        return None
    return float(scores.min() - margin), float(scores.max() + margin)


def _history(
    study: TuningMetadata, style: Style, analysis: Analysis, limits: tuple[float, float] | None
) -> Panel:
    scored = [t for t in study.trials if t.score is not None and np.isfinite(t.score)]
    scored.sort(key=lambda trial: trial.number)
    complete = [trial for trial in scored if trial.state == "complete"]
    last = max((trial.number for trial in study.trials), default=0)
    marks: list[Mark] = []
    if complete:
        is_cost = analysis.settings.lower_is_better and not (study.normalised or study.custom_score)
        better = np.minimum if is_cost else np.maximum
        best = better.accumulate(np.array([trial.score for trial in complete], dtype=float))
        numbers = [*(trial.number for trial in complete), last]
        line = Style("best so far", style.colour)
        marks.append(Line(line, numbers, np.append(best, best[-1]), stepped=True))
    marks += [
        _trials(complete, Style("trial", style.colour)),
        _trials(
            [trial for trial in scored if trial.state == "pruned"],
            Style("pruned", style.colour, hollow=True),
        ),
    ]
    if finalists := [trial for trial in scored if trial.confirmed_score is not None]:
        confirmed = [
            trial.model_copy(update={"score": trial.confirmed_score}) for trial in finalists
        ]
        marks.append(_trials(confirmed, _RERUN))
    chosen = [trial for trial in scored if trial.number == study.chosen_trial]
    marks += [ReferenceLine(replace(_CHOSEN, dash="dot"), "x", study.chosen_trial)]
    marks += [_trials(chosen, _CHOSEN)]  # last, so that nothing covers it
    score = "Normalised tuning score" if study.normalised else "Tuning score"
    margin = max(0.5, 0.04 * last)
    x = Axis("Trial", limits=(-margin, last + margin), whole_numbers=True)
    y = Axis("Custom score" if study.custom_score else score, limits=limits)
    return Panel(marks, x, y, f"{style.label}: trial {study.chosen_trial} chosen")


def _trials(trials: Sequence[TrialMetadata], style: Style) -> Points:
    scores = np.array([trial.score for trial in trials], dtype=float)
    hover = [
        f"Trial {trial.number}: {number(score)}\n"
        + "\n".join(shorten(assignments(dict([item])), 60) for item in trial.parameters.items())
        for trial, score in zip(trials, scores, strict=True)
    ]
    return Points(style, [trial.number for trial in trials], scores, hover)


def _importances(study: TuningMetadata, style: Style) -> Panel:
    ranked = dict(sorted(study.importances.items(), key=lambda item: -item[1])[:_MOST_PARAMETERS])
    return Panel(
        [Bars(style, list(ranked.values()))],
        Axis("Importance", limits=(0, 1)),
        Axis(categories=list(labels(ranked, 24).values())),
        style.label,
    )
