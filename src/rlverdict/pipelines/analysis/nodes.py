"""The nodes that read results made elsewhere, and that turn scores into verdicts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from rlverdict.common.errors import under_key
from rlverdict.config.source import Source
from rlverdict.engine.tabulate import result_stamp
from rlverdict.pipelines.analysis import published
from rlverdict.pipelines.documents import Json, for_spreadsheets
from rlverdict.pipelines.results import as_outputs, result_from
from rlverdict.results.metadata import EnvMetadata, ResultMetadata
from rlverdict.results.provenance import git_commit
from rlverdict.results.tables import Result
from rlverdict.stats.analysis import analyse
from rlverdict.stats.sequential import decide_sequentially
from rlverdict.stats.settings import StatisticsSettings
from rlverdict.store.fingerprint import from_json


def read_source(spec: Json) -> list[Any]:
    """A table or a folder of logs, as the metadata and tables of a result."""
    settings = StatisticsSettings.parse(from_json(spec["statistics"]))
    read = published.read_source(Source.parse(from_json(spec["source"])), settings.score)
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
        agents=read.metadata,
        envs=[EnvMetadata(name=env, normalise=read.references.get(env)) for env in envs],
        notes=read.notes,
    )
    return as_outputs(Result(read.tables, metadata), settings)


def compute_statistics(
    scores: pd.DataFrame, result: Json, earlier_results: Sequence[Json], statistics: Json
) -> list[Any]:
    """The analysis of `scores`, with its summary and its pairs."""
    settings = StatisticsSettings.parse(from_json(statistics))
    whole = result_from(result, settings, scores)
    scores, metadata = whole.tables.scores, whole.metadata
    references = {env.name: env.normalise for env in metadata.envs if env.normalise}
    with under_key("statistics"):
        settings.check_names(set(scores["agent"]), set(scores["env"]))
    sequential = None
    if metadata.experiment.get("n_fit") == "auto":
        fixed = [agent.name for agent in metadata.agents if agent.source]
        sequential = decide_sequentially(scores, settings, references=references, fixed=fixed)
    analysis = analyse(
        scores,
        settings,
        references=references,
        normalised=metadata.normalised,
        sequential=sequential,
        extended=any(_extends(result, earlier) for earlier in earlier_results),
    )
    return [analysis, for_spreadsheets(analysis.summary), for_spreadsheets(analysis.pairs)]


def _extends(result: Json, earlier: Json) -> bool:
    """Whether these runs were already seen in a smaller comparison, which is peeking."""
    mine, theirs = _runs_by_group(result), _runs_by_group(earlier)
    return sum(theirs[group] < mine.get(group, set()) for group in theirs) >= 2


def _runs_by_group(result: Json) -> dict[str, set[str]]:
    groups: dict[str, set[str]] = {}
    for folder in result["run_folders"]:
        groups.setdefault(folder.rsplit("/", 2)[0], set()).add(folder)
    return groups
