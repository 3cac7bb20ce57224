"""A result as datasets: `result`, which is its metadata, and its four tables."""

from dataclasses import replace
from typing import Any

import pandas as pd

from rlverdict.pipelines.documents import Json, for_spreadsheets, scores_from
from rlverdict.results.metadata import AgentMetadata, EnvMetadata, ResultMetadata
from rlverdict.results.tables import Result, Tables, scores_digest, table
from rlverdict.stats.settings import StatisticsSettings
from rlverdict.store.fingerprint import digest, to_json

EDITED = (
    "These scores are not the store's own: the table was edited after it was made. Curves and "
    "settings still describe the stored runs."
)


def as_outputs(result: Result, settings: StatisticsSettings) -> list[Any]:
    tables = result.tables
    document = result.metadata.model_dump(mode="json") | {"statistics": to_json(settings)}
    scores = for_spreadsheets(tables.scores)
    if "search" in scores:
        scores["search"] = scores["search"].convert_dtypes()
    return [document, scores, tables.episodes, tables.evaluations, tables.scalars]


def result_from(
    document: Json, settings: StatisticsSettings, scores: pd.DataFrame, *others: pd.DataFrame
) -> Result:
    """With metadata that is true of these scores and settings, which may be newer than it."""
    metadata, scores = ResultMetadata(**document), scores_from(scores)
    tables = Tables(scores, *map(table, ("episodes", "evaluations", "scalars"), others))
    if to_json(settings) != document["statistics"]:
        update = {
            "digest": digest(metadata.digest, to_json(settings)),
            "experiment": metadata.experiment | {"statistics": to_json(settings)},
        }
        metadata = metadata.model_copy(update=update)
    if scores_digest(scores) == metadata.scores_digest:
        return Result(tables, metadata)
    return _edited(tables, metadata)


def _edited(tables: Tables, metadata: ResultMetadata) -> Result:
    scores, keys = tables.scores, ["agent", "env", "run"]
    agents, envs = ({each.name: each for each in own} for own in (metadata.agents, metadata.envs))
    pairs = set(zip(scores["agent"], scores["env"], strict=True))
    failed = set(map(tuple, scores.loc[scores["status"] != "ok", keys].to_numpy()))
    update = {
        "digest": digest(metadata.digest, scores_digest(scores)),
        "agents": [agents.get(n) or AgentMetadata(name=n) for n in scores["agent"].unique()],
        "envs": [envs.get(n) or EnvMetadata(name=n) for n in scores["env"].unique()],
        "cells": [each for each in metadata.cells if (each.agent, each.env) in pairs],
        "failures": [f for f in metadata.failures if (f.agent, f.env, f.run) in failed],
        "tuning": [study for study in metadata.tuning if study.agent in set(scores["agent"])],
        "notes": [EDITED, *metadata.notes],
    }
    runs = scores[keys].drop_duplicates()
    names = ("episodes", "evaluations", "scalars")
    kept = {name: getattr(tables, name).merge(runs, on=keys) for name in names}
    return Result(replace(tables, **kept), metadata.model_copy(update=update))
