"""The nodes that read results made elsewhere, and that turn scores into verdicts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from rlverdict.common.errors import under_key
from rlverdict.config.source import Source
from rlverdict.engine.tabulate import result_stamp
from rlverdict.pipelines.analysis import published
from rlverdict.pipelines.analysis.looks import Looks, imported_scores
from rlverdict.pipelines.documents import Json, for_spreadsheets
from rlverdict.pipelines.results import as_outputs, result_from
from rlverdict.results.folder import FURTHER_TABLES
from rlverdict.results.metadata import EnvMetadata, ResultMetadata
from rlverdict.results.provenance import git_commit
from rlverdict.results.tables import Result
from rlverdict.stats.analysis import analyse_study
from rlverdict.stats.sequential import decide_sequentially
from rlverdict.stats.settings import StatisticsSettings
from rlverdict.stats.study import Study
from rlverdict.store.fingerprint import from_json


def read_source(spec: Json) -> list[Any]:
    """A table or a folder of logs, as the metadata and tables of a result."""
    settings = StatisticsSettings.parse(from_json(spec["statistics"]))
    source = Source.parse(from_json(spec["source"]))
    read = published.read_source(source, settings)
    envs = read.tables.scores["env"].unique().tolist()
    with under_key("statistics"):
        settings.check_names(read.agents, envs)
    metadata = ResultMetadata(
        **result_stamp(read.tables, settings, read.references, read.normalised),
        name=spec["name"],
        description=spec["description"],
        experiment=spec["source"] | {"statistics": spec["statistics"]},
        normalised=read.normalised,
        git_commit=git_commit(Path.cwd()),
        agents=[agent.model_copy(update={"labelled": read.labelled}) for agent in read.metadata],
        withheld=read.withheld,
        envs=[EnvMetadata(name=env, normalise=read.references.get(env)) for env in envs],
        notes=read.notes,
        imported_scores=imported_scores(read.tables.scores),
    )
    return as_outputs(Result(read.tables, metadata), settings)


def compute_statistics(
    scores: pd.DataFrame,
    result: Json,
    earlier_results: Sequence[Json],
    statistics: Json,
    evaluations: pd.DataFrame | None = None,
) -> list[Any]:
    """The analysis of `scores`, then its summary, its pairs and its further tables."""
    settings = StatisticsSettings.parse(from_json(statistics))
    whole = result_from(result, settings, scores)
    scores, metadata = whole.tables.scores, whole.metadata
    references = metadata.references
    sequential, withheld = None, [each.plain for each in metadata.withheld]
    unlabelled = [agent.name for agent in metadata.agents if not agent.labelled]
    study = Study(scores, settings, references, metadata.normalised, withheld, unlabelled)
    study.scored_at = metadata.scored_at
    if metadata.experiment.get("n_fit") == "auto":
        fixed = [agent.name for agent in metadata.agents if agent.source]
        sequential = decide_sequentially(
            scores, settings, references=references, fixed=fixed, withheld=withheld
        )
    looks = Looks(study, result, earlier_results)
    analysis = analyse_study(study, evaluations, sequential, looks.taken, looks.has_new_design())
    tables = (getattr(analysis, name) for name in ("summary", "pairs", *FURTHER_TABLES))
    return [analysis, *map(for_spreadsheets, tables)]
