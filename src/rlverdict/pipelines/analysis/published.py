"""Results made elsewhere: analysed alone, or placed beside the agents that we train."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from itertools import product

import pandas as pd
from rich.table import Table

from rlverdict.common.errors import SettingError, UserError, did_you_mean, under_key
from rlverdict.common.installation import shipped_baselines
from rlverdict.common.wording import counted, listed
from rlverdict.config.models import Experiment
from rlverdict.config.source import Source
from rlverdict.engine.tabulate import with_curve_averages
from rlverdict.lifecycle.progress import plain_console
from rlverdict.pipelines.analysis.baselines import checked_baselines
from rlverdict.results.metadata import AgentMetadata, Withheld
from rlverdict.results.tables import Tables, table
from rlverdict.stats.settings import StatisticsSettings
from rlverdict.store.runs import RunGroup

_MOST_ROWS_SHOWN = 40


@dataclass(frozen=True)
class Published:
    tables: Tables
    metadata: list[AgentMetadata]
    notes: list[str]
    references: dict[str, tuple[float, float]]
    normalised: bool = False
    tags: list[str] = field(default_factory=list)
    """The columns or scalars that held the scores."""
    labelled: bool = True
    """False if runs were numbered by their scores, so that numbers do not match across tasks."""
    withheld: list[Withheld] = field(default_factory=list)
    kinds: dict[tuple[str, str], str] = field(default_factory=dict)
    """By agent and environment, whether logged scores are of `training` or of `evaluation`."""

    @property
    def agents(self) -> list[str]:
        return [agent.name for agent in self.metadata]


def read_source(source: Source, statistics: StatisticsSettings) -> Published:
    """Read the source, with those columns of the metrics that it has, and show what it holds."""
    read = _read(source, statistics)
    _show(source, read)
    return read


def _show(source: Source, read: Published) -> None:
    scores, console = read.tables.scores, plain_console()
    console.print(
        f"Read {counted(len(scores), 'run')} of {counted(len(read.agents), 'agent')} on "
        f"{counted(scores['env'].nunique(), 'environment')} from {source.source}.\n"
        f"The score is from {listed(read.tags) or 'nothing'}.",
        soft_wrap=True,
    )
    # A large suite is shown by agent, with the fewest and the most runs that it has on a task.
    cells = scores.groupby(["agent", "env"], sort=False)["score"].agg(
        ["size", "count", "min", "max"]
    )
    shown = Table("Agent", "Environment", "Runs", "Failed", "Lowest", "Highest", box=None)
    for column in shown.columns:
        column.overflow = "fold"
    keys = ["agent", "env"] if len(cells) <= _MOST_ROWS_SHOWN else ["agent"]
    for (agent, *_), own in cells.reset_index().groupby(keys, sort=False):
        runs = " to ".join(map(str, sorted({own["size"].min(), own["size"].max()})))
        failed = str((own["size"] - own["count"]).sum())
        ends = f"{own['min'].min():.6g}", f"{own['max'].max():.6g}"
        shown.add_row(str(agent), listed(own["env"], 4), runs, failed, *ends)
    console.print(shown)
    console.line()


def _read(source: Source, statistics: StatisticsSettings) -> Published:
    from rlverdict.importers import read_results

    matched_within = ["env"] * statistics.paired + ["agent"] * statistics.shared_runs
    imported = read_results(source, statistics.columns, matched_within)
    tables, notes, kinds = imported.tables, list(imported.notes), imported.kinds
    if imported.normalised and statistics.lower_is_better:
        notes.append(
            f"The normalised scores of {source.source.name} were read as costs: 0 is best."
        )
    if statistics.score == "curve_average":
        curves = tables.evaluations
        if curves.empty:
            curves = tables.episodes.assign(spent=tables.episodes["step"])
        scores = with_curve_averages(tables.scores, curves)
        if curves.empty or scores["score"][scores["status"] == "ok"].isna().any():
            raise UserError(f"{source.source} lacks the curves that score=curve_average needs.")
        tables = Tables(scores, tables.episodes, tables.evaluations, tables.scalars)
        notes = [note for note in notes if "run's score is" not in note]
        kind = "training" if tables.evaluations.empty else "evaluation"
        notes.append(f"A run's score is the average height of its {kind} curve.")
        kinds = dict.fromkeys(kinds, kind)
    metadata = [
        AgentMetadata(name=n, source=source.source.name) for n in tables.scores["agent"].unique()
    ]
    withheld = _still_withheld(imported.withheld, source, tables.scores)
    facts = imported.normalised, imported.tags, imported.labelled, withheld, kinds
    return Published(tables, metadata, notes, dict(imported.references), *facts)


def _still_withheld(stated: list[Withheld], source: Source, scores: pd.DataFrame) -> list[Withheld]:
    """Under their new names, for the agents and environments that were kept."""
    kept = []
    for each in stated:
        env, *agents = map(source.renamed, (each.env, *each.agents))
        if {*agents} <= {*scores["agent"][scores["env"] == env]}:
            kept.append(each.model_copy(update={"env": env, "agents": agents}))
    return kept


def read_published(experiment: Experiment, groups: Sequence[RunGroup]) -> Published:
    """The experiment's `published:` results, on the environments that it has too."""
    metadata: list[AgentMetadata] = []
    withheld: list[Withheld] = []
    parts, notes, labelled = [Tables(table("scores"))], [], True
    for index, source in enumerate(experiment.published):
        with under_key("published", index):
            read = _read(source, experiment.statistics)
            taken = [*(group.agent for group in groups), *(agent.name for agent in metadata)]
            parts.append(_on_our_environments(read, source, experiment, taken))
            if source.source.resolve().parent == shipped_baselines().resolve():
                notes += checked_baselines(source, parts[-1].scores, groups)
        kept = set(parts[-1].scores["agent"])
        metadata += [agent for agent in read.metadata if agent.name in kept]
        notes += [f"{source.source.name}: {note}" for note in read.notes]
        withheld += _of_other_kinds(read, groups)
        withheld += [each for each in read.withheld if each.env in experiment.tasks]
        labelled &= read.labelled
    return Published(joined(parts), metadata, notes, {}, labelled=labelled, withheld=withheld)


def _of_other_kinds(read: Published, groups: Sequence[RunGroup]) -> Iterator[Withheld]:
    for group, ((agent, env), kind) in product(groups, read.kinds.items()):
        ours = group.evaluation.logs.returns if group.evaluation.logs else "evaluation"
        if env == group.env and ours not in (None, kind):
            reason = (
                f"The scores of {agent} are {kind} returns, and those of {group.agent} are {ours} "
                "returns. Choose one kind with `returns`, in the experiment or under `published`."
            )
            yield Withheld(env=env, agents=[group.agent, agent], reason=reason)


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
        named = listed((f"'{env}'" for env in theirs), 4)
        raise UserError(
            f"it has {named}, but none of this experiment's "
            f"environments. {hint} "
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
