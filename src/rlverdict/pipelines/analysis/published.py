"""Results made elsewhere: analysed alone, or placed beside the agents that we train."""

from collections.abc import Collection
from dataclasses import dataclass, fields

import pandas as pd

from rlverdict.common.errors import SettingError, UserError, did_you_mean, under_key
from rlverdict.config.models import Experiment
from rlverdict.config.source import Source
from rlverdict.engine.tabulate import with_curve_averages
from rlverdict.results.metadata import AgentMetadata
from rlverdict.results.tables import Tables, table


@dataclass(frozen=True)
class Published:
    tables: Tables
    metadata: list[AgentMetadata]
    notes: list[str]
    references: dict[str, tuple[float, float]]
    normalised: bool = False

    @property
    def agents(self) -> list[str]:
        return [agent.name for agent in self.metadata]


def read_source(source: Source, score: str) -> Published:
    from rlverdict.importers import read_results

    imported = read_results(source)
    tables, notes = imported.tables, list(imported.notes)
    if score == "curve_average":
        curves = tables.evaluations
        if curves.empty:
            curves = tables.episodes.assign(spent=tables.episodes["step"])
        scores = with_curve_averages(tables.scores, curves)
        if curves.empty or scores["score"][scores["status"] == "ok"].isna().any():
            raise UserError(f"{source.source} lacks the curves that score=curve_average needs.")
        tables = Tables(scores, tables.episodes, tables.evaluations, tables.scalars)
    metadata = [
        AgentMetadata(name=n, source=source.source.name) for n in tables.scores["agent"].unique()
    ]
    return Published(tables, metadata, notes, dict(imported.references), imported.normalised)


def read_published(experiment: Experiment, trained: Collection[str]) -> Published:
    """The experiment's `published:` results, on the environments that it has too."""
    metadata: list[AgentMetadata] = []
    parts, notes = [Tables(table("scores"))], []
    for index, source in enumerate(experiment.published):
        with under_key("published", index):
            read = read_source(source, experiment.statistics.score)
            taken = [*trained, *(agent.name for agent in metadata)]
            parts.append(_on_our_environments(read, source, experiment, taken))
        kept = set(parts[-1].scores["agent"])
        metadata += [agent for agent in read.metadata if agent.name in kept]
        notes += read.notes
    return Published(joined(parts), metadata, notes, {})


def _on_our_environments(
    read: Published, source: Source, experiment: Experiment, taken: list[str]
) -> Tables:
    if clash := next((name for name in read.agents if name in taken), None):
        raise UserError(f"two agents are named '{clash}'. Add rename: {{{clash}: other_name}}.")
    if source.references is not None:
        raise SettingError(("references",), "the experiment's own `normalise` is used; remove it.")
    theirs = list(read.tables.scores["env"].unique())
    if not experiment.tasks.keys() & set(theirs):
        hint = did_you_mean(theirs[0], experiment.tasks)
        raise UserError(
            f"it has '{theirs[0]}', but none of this experiment's environments. {hint} "
            "Match them with `rename` or `env`."
        )
    frames = [getattr(read.tables, field.name) for field in fields(Tables)]
    ours = Tables(*(frame[frame["env"].isin(list(experiment.tasks))] for frame in frames))
    if not read.normalised:
        return ours
    if missing := set(ours.scores["env"]) - experiment.references.keys():
        raise UserError(f"its scores are normalised, so '{min(missing)}' needs `normalise` too.")
    ends = pd.DataFrame(experiment.references, index=["low", "high"]).T.loc[ours.scores["env"]]
    raw = ends["low"].to_numpy() + ours.scores["score"] * (ends["high"] - ends["low"]).to_numpy()
    return Tables(ours.scores.assign(score=raw))


def joined(parts: list[Tables]) -> Tables:
    columns = ([getattr(part, field.name) for part in parts] for field in fields(Tables))
    return Tables(*(pd.concat(frames, ignore_index=True) for frames in columns))
