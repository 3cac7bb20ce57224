"""Renaming and selecting the agents and environments that were read."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from rlverdict.common.errors import SettingError, UserError, did_you_mean
from rlverdict.config.source import Source
from rlverdict.importers.columns import likeliest
from rlverdict.importers.grid import as_name
from rlverdict.importers.notes import Notes, offer, quoted
from rlverdict.importers.runs import ImportedRun
from rlverdict.importers.vocabulary import looks_like_env, measures_in, run_number, task_key


def named_and_selected(runs: list[ImportedRun], source: Source, notes: Notes) -> list[ImportedRun]:
    """The wanted runs under their final names, in an order that the files' does not affect."""
    if not runs:
        raise UserError(f"{source.source} holds no runs. Give a source of scores or logs.")
    for key, name in (("agent", source.agent), ("env", source.env)):
        if name is not None and all(getattr(run, key) != name for run in runs):
            notes.add(f"{key}={name} was not used, since the data has names. Use rename or {key}s.")
    _rename(runs, source)
    for group, are_apart in _look_alikes(runs, "env", task_key, source):
        chosen = next((name for name in group if name in source.rename.values()), group[0])
        for run in (run for run in runs if run.env in group and not are_apart):
            run.env = chosen
            notes.add("Spellings were taken as one environment: {}.", " = ".join(group))
    agents = _selected("agents", {run.agent for run in runs}, source)
    envs = _selected("envs", {run.env for run in runs if run.agent in agents}, source)
    runs = [run for run in runs if run.agent in agents and run.env in envs]
    keys = {name: unicodedata.normalize("NFKC", name).casefold().rstrip(".") for name in agents}
    for (usual, odd, *_), are_apart in _look_alikes(runs, "agent", keys.__getitem__, source):
        if not are_apart:
            join, part = (offer({f"rename.{odd}": name}) for name in (usual, odd))
            problem = f"{source.source}: the agent '{odd}' differs from '{usual}' only in spelling."
            raise UserError(f"{problem} Join them with {join} or keep them apart with {part}")
        notes.add(f"'{usual}' and '{odd}' were taken as different agents.")
    _refuse_runs_as_agents(runs, source)
    _refuse_measurements(runs, source)
    return sorted(runs, key=lambda r: (agents[r.agent], envs[r.env], [*map(_natural, r.label)]))


def _natural(text: str) -> tuple[list[tuple[str, int, str]], str]:
    """A key that sorts seed2 before seed10."""
    pieces = re.findall(r"([^0-9]*)0*([0-9]*)", text.casefold())
    return [(letters, len(digits), digits) for letters, digits in pieces], text


def _rename(runs: list[ImportedRun], source: Source) -> None:
    names = {run.agent for run in runs} | {run.env for run in runs}
    rename, pooled = dict[str, str](), set[str]()
    for theirs, ours in source.rename.items():
        meant = {as_name(theirs)} & names or {name for name in names if fnmatchcase(name, theirs)}
        # The name may be one in the table of references instead.
        if not meant and not (source.references and ours in names):
            problem = f"{source.source} has no such agent or environment."
            raise SettingError(("rename", theirs), f"{problem} {did_you_mean(theirs, names)}")
        if not ours.strip():
            raise SettingError(("rename", theirs), "the new name is empty; give one.")
        rename |= dict.fromkeys(meant, ours)
        pooled |= meant - {as_name(theirs)}
    for run in runs:
        run.label = (*sorted({run.agent, run.env} & pooled), *run.label)
        run.agent, run.env = rename.get(run.agent, run.agent), rename.get(run.env, run.env)


def _refuse_runs_as_agents(runs: list[ImportedRun], source: Source) -> None:
    """Agents of one run each whose names differ from a number onwards, or unshared environments."""
    if source.layout or len({(run.agent, run.env) for run in runs}) < len(runs):
        return
    envs, is_folder = {run.env for run in runs}, source.source.is_dir() and not source.rename
    is_each_alone = 1 < len({run.agent for run in runs}) < len(envs) == len(runs)
    if is_folder and is_each_alone and not any(map(looks_like_env, envs)):
        problem = f"{source.source}: {quoted(sorted(envs), 4)} would be environments of one run."
        raise UserError(f"{problem} Spell the paths, as in layout=agent/run or layout=agent/env.")
    agents = {run.agent for run in runs} - {*source.rename.values()}
    stems = Counter(re.sub(r"(?<=[-_ /])[^-_ /]*\d.*", "*", agent) for agent in sorted(agents))
    seeds = {run.label[-1] if run.label and run.labelled else "" for run in runs}
    if len(agents) > len(stems) and not (len(seeds) == 1 and run_number(min(seeds))):
        joining = {f"rename.{stem}": stem[:-2] for stem, count in stems.items() if count > 1}
        raise UserError(
            f"{source.source}: {quoted(sorted(agents), 6)} would be agents of one run. If they "
            f"are runs, set {offer(joining)} or spell their paths in layout. If they are agents, "
            f"set {offer({f'rename.{agent}': agent for agent in sorted(agents)})}"
        )


def _refuse_measurements(runs: list[ImportedRun], source: Source) -> None:
    """Files such as losses.npy, beside those of returns, are not agents or environments."""
    stems = {re.split(r"[-_]?\d*\.", Path(r.origin).name)[0] for r in runs if r.basis}
    odd = {s for s in stems if measures_in(s, True) and "_".join(measures_in(s)) == s}
    odd -= {likeliest(sorted(stems) or [""])}
    for kind in () if source.layout or source.agents or source.envs else ("agent", "env"):
        names = sorted({getattr(run, kind) for run in runs})
        if 0 < len(kept := [n for n in names if n.rpartition("/")[2] not in odd]) < len(names):
            problem = f"{source.source}: the files {quoted(sorted(odd))} may hold no scores."
            raise UserError(f"{problem} Choose, as in {offer({f'{kind}s': '+'.join(kept)})}")


def _selected(key: str, names: set[str], source: Source) -> dict[str, int]:
    """The position of each name that is kept."""
    kept = []
    for entry in getattr(source, key) or sorted(names, key=_natural):
        is_one_name = entry in names or entry in source.rename
        for name in [entry] if is_one_name else map(as_name, re.split(r"[+,;]", entry)):
            ours = name if name in names else source.rename.get(name, name)
            if ours not in names:
                problem = f"{source.source} has no '{name}'. {did_you_mean(name, names)}"
                raise SettingError((key,), problem.strip())
            kept.append(ours)
    return {name: position for position, name in enumerate(dict.fromkeys(kept))}


def _look_alikes(
    runs: list[ImportedRun], kind: str, key: Callable[[str], str], source: Source
) -> Iterator[tuple[list[str], bool]]:
    """Names that differ only in spelling, the usual first, and whether they have the same run."""
    counts, groups = Counter(getattr(run, kind) for run in runs), dict[str, list[str]]()
    for name in sorted(counts, key=lambda name: (len(name), -counts[name], name)):
        groups.setdefault(key(name), []).append(name)
    for group in groups.values():
        if len(group) > 1 and all(source.rename.get(name) != name for name in group):
            own = [run for run in runs if getattr(run, kind) in group]
            keys = {(r.env if kind == "agent" else r.agent, r.label, r.points > 1) for r in own}
            yield group, len(keys) < len(own)
