"""The stored results of experiments, as tables and `AgentStats`."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from rlverdict.api import saving
from rlverdict.api.agent_stats import AgentStats
from rlverdict.api.experiments import label_of, numbered, stats_of
from rlverdict.common.errors import UserError, did_you_mean
from rlverdict.common.names import folder_name, from_spreadsheet_text
from rlverdict.config.models import Experiment
from rlverdict.engine.fitted import sound_manifest
from rlverdict.engine.groups import groups_of
from rlverdict.results.folder import RESULT, ResultFolder
from rlverdict.results.metadata import ResultMetadata
from rlverdict.store.fingerprint import from_json
from rlverdict.store.records import MANIFEST
from rlverdict.store.run_store import RunStore
from rlverdict.store.runs import AgentConfig

Location = str | Path


class _Loaded(NamedTuple):
    name: str
    stats: AgentStats | None
    dataframes: dict[str, pd.DataFrame]
    data_dir: Path


def load_experiment_results(
    output_dir: Location | Sequence[Location], experiment_name: str | Sequence[str]
) -> dict[str, Any]:
    """The latest results of experiments, whether a pipeline or `AgentStats.save` wrote them.

    Takes one folder and one name, one folder and several names, or two lists of equal length.
    Returns `experiment_dirs`, `agent_list`, and by agent: `stats`, `dataframes` and `data_dir`.
    An agent's name that two experiments share becomes `<experiment>/<agent>`. `stats` is None for
    a script, and for an agent that was tuned in several searches.
    """
    names = [experiment_name] if isinstance(experiment_name, str | Path) else list(experiment_name)
    folders = [output_dir] * len(names) if isinstance(output_dir, str | Path) else list(output_dir)
    if len(folders) != len(names):
        raise UserError(f"{len(folders)} folders were given for {len(names)} experiments.")
    found = [_load(Path(base), Path(name)) for base, name in zip(folders, names, strict=True)]
    uses = Counter(agent.name for _, agents in found for agent in agents)
    loaded: dict[str, _Loaded] = {}
    for folder, agents in found:
        for agent in agents:
            key = agent.name if uses[agent.name] == 1 else f"{folder.name}/{agent.name}"
            loaded[f"{folder}/{agent.name}" if key in loaded else key] = agent
    by_agent = {
        part: {key: getattr(agent, part) for key, agent in loaded.items()}
        for part in ("stats", "dataframes", "data_dir")
    }
    return {
        "experiment_dirs": [folder for folder, _ in found],
        "agent_list": list(loaded),
        **by_agent,
    }


def _load(base: Path, named: Path) -> tuple[Path, list[_Loaded]]:
    name = named.stem if named.suffix in (".yml", ".yaml") else str(named)
    saved, result = base / folder_name(name), ResultFolder.of(base, name)
    agents = sorted(folder for folder in saved.glob("*") if numbered(folder))
    latest = [folder / str(max(numbered(folder))) for folder in agents]
    written = [file.stat().st_mtime for folder in latest for file in folder.iterdir()]
    metadata = result.metadata()
    if metadata and (result.path / RESULT).stat().st_mtime >= max(written, default=0):
        return result.path, list(_pipeline_agents(base, result.path, metadata))
    if latest:
        return saved, list(map(_saved_agent, latest))
    known = [path.name for path in (*base.glob("[!0-9.]*/"), *result.path.parent.glob("[!.]*/"))]
    raise UserError(f"{base} holds no result of '{name}'. {did_you_mean(name, known)}".strip())


def _saved_agent(folder: Path) -> _Loaded:
    has_stats = (folder / f"stats{saving.SUFFIX}").exists()
    stats = AgentStats.load(folder / "stats") if has_stats else None
    frames = {path.stem: pd.read_csv(path) for path in sorted(folder.glob("*.csv"))}
    name = folder.parent.name
    if stats is not None and name == folder_name(stats.agent_name):
        name = stats.agent_name  # the folder may hold only a likeness of it
    return _Loaded(name, stats, frames, folder)


def _pipeline_agents(base: Path, folder: Path, metadata: ResultMetadata) -> Iterator[_Loaded]:
    if not (folder / "scores.csv").exists():
        cure = 'If your catalog keeps it elsewhere, use catalog.load("scores").'
        raise UserError(f"{folder / 'scores.csv'} is missing. {cure}")
    scores = pd.read_csv(
        folder / "scores.csv",
        converters=dict.fromkeys(("agent", "env"), from_spreadsheet_text),
    )
    tables = {"scores": scores} | {p.stem: pd.read_parquet(p) for p in folder.glob("*.parquet")}
    stats = _stored_stats(base, metadata)
    for agent, env in scores[["agent", "env"]].drop_duplicates().to_numpy():
        frames = {
            name: frame[(frame["agent"] == agent) & (frame["env"] == env)].reset_index(drop=True)
            for name, frame in tables.items()
        }
        own = stats.get((agent, env))
        if own:  # failed runs count too
            own.n_fit = len(frames["scores"])
        frames |= saving.statistics_tables(own.fit_statistics) if own else {}
        yield _Loaded(label_of(agent, env, len(metadata.envs)), own, frames, folder)


def _stored_stats(base: Path, metadata: ResultMetadata) -> dict[tuple[str, str], AgentStats]:
    if not metadata.run_folders:
        return {}
    experiment = Experiment.parse(from_json(metadata.experiment))
    root = RunStore.under(base).root
    indexes = (root / "fitted" / folder_name(metadata.name)).glob("*.json")
    listed = (name for index in indexes for name in json.loads(index.read_bytes())["code_folders"])
    code_folders = tuple(map(Path, dict.fromkeys(listed)))
    experiment.look_in(code_folders)
    # An `AgentStats` has one class and one set of settings.
    several = {study.agent for study in metadata.tuning if study.search}
    groups = defaultdict(list)
    for group in groups_of(experiment):
        if group.is_built_here and group.agent not in several:
            groups[group.agent, group.task].append(group)
    stats: dict[tuple[str, str], AgentStats] = {}
    for folder in (root / name for name in dict.fromkeys(metadata.run_folders)):
        if not (folder / MANIFEST).exists():
            continue
        manifest = sound_manifest(folder)
        for group in groups[manifest.agent, manifest.env]:
            if (key := (group.agent, group.env)) not in stats:
                recipe = AgentConfig.parse(from_json(manifest.recipe))  # with what tuning chose
                stats[key] = stats_of(experiment, replace(group, recipe=recipe), 1, base)
            stats[key]._state.spent, stats[key]._state.is_loaded = manifest.until, True
            stats[key]._state.run_folders.append(folder)
    return stats
