"""From the outcomes of runs to the result tables."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rlverdict.common.errors import SettingError
from rlverdict.engine.jobs.job import Outcome
from rlverdict.results.provenance import versions
from rlverdict.results.tables import COLUMNS, Tables, scores_digest, table
from rlverdict.stats.settings import StatisticsSettings
from rlverdict.store.fingerprint import digest, to_json
from rlverdict.store.records import Scored
from rlverdict.store.run_store import RunStore
from rlverdict.store.run_tables import EPISODES, SCALARS, Columns, read_columns
from rlverdict.store.runs import Run

Finished = Sequence[tuple[Run, Outcome]]

_LATER_SETTINGS = ("metrics", "tail_share", "reported")


def tables_of(finished: Finished, store: RunStore, score: str = "final") -> Tables:
    folders = [(run, o.stored.path if o.stored else store.path(run)) for run, o in finished]
    return Tables(
        scores=scores_of(finished, score),
        episodes=_stacked("episodes", _episodes(folders)),
        evaluations=evaluations_of(finished),
        scalars=_stacked("scalars", _stored_columns(folders, SCALARS)),
    )


def scores_of(finished: Finished, score: str = "final") -> pd.DataFrame:
    rows = []
    ending: tuple[str, float, int | None]
    for run, outcome in finished:
        if outcome.failure:
            ending = outcome.failure.status, np.nan, outcome.failure.step
        else:
            assert outcome.stored and outcome.scores
            manifest = outcome.stored.manifest
            ending = "ok", outcome.scores.score, manifest.steps if manifest.counts_steps else None
            if score != "final" and not outcome.scores.policies:
                problem = f"needs evaluations during training, and {run} logged none."
                raise SettingError(("statistics", "score"), problem)
        rows.append((run.group.agent, run.group.env, run.index, *ending))
    scores = table("scores", rows)
    return scores if score == "final" else with_curve_averages(scores, evaluations_of(finished))


def with_curve_averages(scores: pd.DataFrame, evaluations: pd.DataFrame) -> pd.DataFrame:
    from rlverdict.stats.curves import curve_average

    if evaluations.empty:
        return scores
    keys = ["agent", "env", "run"]
    averages = scores[keys].merge(curve_average(evaluations, x="spent"), on=keys, how="left")
    return scores.assign(score=np.where(scores["status"] == "ok", averages["score"], np.nan))


def evaluations_of(finished: Finished) -> pd.DataFrame:
    rows = [
        (run.group.agent, run.group.env, run.index, policy.step, policy.spent, episode, *played)
        for run, outcome in finished
        for policy in (outcome.scores.policies if outcome.scores else ())
        for episode, played in enumerate(zip(policy.returns, policy.lengths, strict=True))
    ]
    policies = [p for _, outcome in finished if outcome.scores for p in outcome.scores.policies]
    names = sorted({name for policy in policies for name in policy.info})
    info = {name: np.concatenate([_info(policy, name) for policy in policies]) for name in names}
    return table("evaluations", rows).assign(**info)


def _info(policy: Scored, name: str) -> np.ndarray:
    """A value for each return. An exact return is one row, which takes the episodes' mean."""
    values = np.array(policy.info.get(name, [np.nan]), dtype=float)
    n_rows = len(policy.returns)
    return values if len(values) == n_rows else np.full(n_rows, values.mean())


def _stored_columns(
    folders: Iterable[tuple[Run, Path]], file: str
) -> Iterator[tuple[Run, Columns]]:
    for run, folder in folders:
        try:
            yield run, read_columns(folder / file)
        except (FileNotFoundError, pa.ArrowInvalid):
            continue  # a finished run's files were checked, so this one logged nothing or failed


def _episodes(folders: Iterable[tuple[Run, Path]]) -> Iterator[tuple[Run, Columns]]:
    for run, columns in _stored_columns(folders, EPISODES):
        yield run, {**columns, "episode": np.arange(len(columns["step"]))}


def _stacked(name: str, parts: Iterable[tuple[Run, Columns]]) -> pd.DataFrame:
    listed = list(parts)
    if not listed:
        return table(name)
    runs = [run for run, _ in listed]
    owner = np.repeat(np.arange(len(runs)), [len(columns["step"]) for _, columns in listed])
    stacked: dict[str, Any] = {
        "agent": pd.array([run.group.agent for run in runs], dtype="str").take(owner),
        "env": pd.array([run.group.env for run in runs], dtype="str").take(owner),
        "run": np.array([run.index for run in runs])[owner],
    }
    for column in COLUMNS[name].keys() - stacked.keys():
        stacked[column] = np.concatenate([columns[column] for _, columns in listed])
    return table(name, stacked)


def result_stamp(tables: Tables, settings: StatisticsSettings, *identity: Any) -> dict[str, Any]:
    """The metadata that says when and from what a result was made."""
    # What release 1 lacked counts only where it is used, so that its results keep their digests.
    declared = {k: v for k, v in to_json(settings).items() if v or k not in _LATER_SETTINGS}
    scores = tables.scores
    if "search" in scores and not scores["search"].any():
        scores = scores.drop(columns="search")
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "digest": digest(scores.to_csv(index=False), declared, *identity),
        "scores_digest": scores_digest(tables.scores),
        "score": settings.score,
        "versions": versions(),
    }
