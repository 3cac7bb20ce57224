"""Renaming and selecting the agents and environments that were read."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from rlverdict.common.errors import SettingError, UserError, did_you_mean
from rlverdict.config.source import Source
from rlverdict.importers.grid import as_name
from rlverdict.importers.notes import Notes, quoted
from rlverdict.importers.runs import ImportedRun
from rlverdict.importers.vocabulary import task_key


def named_and_selected(runs: list[ImportedRun], source: Source, notes: Notes) -> list[ImportedRun]:
    """The wanted runs under their final names, in an order that the files' does not affect."""
    for key, name in (("agent", source.agent), ("env", source.env)):
        if name is not None and all(getattr(run, key) != name for run in runs):
            notes.add(f"{key}={name} was not used, since the data has names. Use rename or {key}s.")
    runs = _renamed(runs, source)
    runs = _with_one_spelling_per_env(runs, source, notes)
    agents = _selected("agents", source.agents, {run.agent for run in runs}, source)
    runs = [run for run in runs if run.agent in agents]
    envs = _selected("envs", source.envs, {run.env for run in runs}, source)
    runs = [run for run in runs if run.env in envs]
    _check_agent_spellings(runs, source, notes)
    return sorted(
        runs, key=lambda run: (agents[run.agent], envs[run.env], [*map(_natural, run.label)])
    )


def _natural(text: str) -> tuple[list[tuple[str, int, str]], str]:
    """A key that sorts seed2 before seed10."""
    pieces = re.findall(r"([^0-9]*)0*([0-9]*)", text.casefold())
    return [(letters, len(digits), digits) for letters, digits in pieces], text


def _renamed(runs: list[ImportedRun], source: Source) -> list[ImportedRun]:
    names = {run.agent for run in runs} | {run.env for run in runs}
    rename = {as_name(theirs): ours for theirs, ours in source.rename.items()}
    for theirs, ours in rename.items():
        # The name may be one in the table of references instead.
        if theirs not in names and not (source.references and ours in names):
            hint = did_you_mean(theirs, names)
            problem = f"{source.source} has no such agent or environment. {hint}"
            raise SettingError(("rename", theirs), problem.strip())
        if not ours.strip():
            raise SettingError(("rename", theirs), "the new name is empty; give one.")
    if not rename:
        return runs
    return [
        replace(run, agent=rename.get(run.agent, run.agent), env=rename.get(run.env, run.env))
        for run in runs
    ]


def _selected(
    key: str, wanted: list[str] | None, names: set[str], source: Source
) -> dict[str, int]:
    """The position of each name that is kept."""
    kept = []
    for entry in sorted(names, key=_natural) if wanted is None else wanted:
        is_one_name = entry in names or entry in source.rename
        for name in [entry] if is_one_name else map(as_name, re.split(r"[+,;]", entry)):
            ours = name if name in names else source.rename.get(name, name)
            if ours not in names:
                problem = f"{source.source} has no '{name}'. {did_you_mean(name, names)}"
                raise SettingError((key,), problem.strip())
            kept.append(ours)
    return {name: position for position, name in enumerate(dict.fromkeys(kept))}


def _look_alikes(names: Counter[str], key: Callable[[str], str], source: Source) -> list[list[str]]:
    """Groups of names that differ only in spelling, the shortest and commonest first."""
    groups: dict[str, list[str]] = {}
    for name in sorted(names, key=lambda name: (len(name), -names[name], name)):
        groups.setdefault(key(name), []).append(name)
    vouched_for = {name for name, ours in source.rename.items() if name == ours}
    return [group for group in groups.values() if len(group) > 1 and vouched_for.isdisjoint(group)]


def _share_a_run(runs: list[ImportedRun], names: list[str], kind: str) -> bool:
    """Two names cannot be spellings of one if both have the same run."""
    other = "env" if kind == "agent" else "agent"
    keys = [(getattr(run, other), run.label) for run in runs if getattr(run, kind) in names]
    return len(set(keys)) < len(keys)


def _with_one_spelling_per_env(
    runs: list[ImportedRun], source: Source, notes: Notes
) -> list[ImportedRun]:
    usual = {}
    for group in _look_alikes(Counter(run.env for run in runs), task_key, source):
        if not _share_a_run(runs, group, "env"):
            chosen = next((name for name in group if name in source.rename.values()), group[0])
            usual.update(dict.fromkeys(group, chosen))
            notes.add("Spellings were taken as one environment: {}.", " = ".join(group))
    return [replace(run, env=usual[run.env]) if run.env in usual else run for run in runs]


def _check_agent_spellings(runs: list[ImportedRun], source: Source, notes: Notes) -> None:
    def key(name: str) -> str:
        return unicodedata.normalize("NFKC", name).casefold().rstrip(".")

    for group in _look_alikes(Counter(run.agent for run in runs), key, source):
        if _share_a_run(runs, group, "agent"):
            notes.add(f"{quoted(group)} were taken as different agents.")
            continue
        usual, odd = group[:2]
        origin = next(run.origin for run in runs if run.agent == odd)
        raise UserError(
            f"{origin}: the agent '{odd}' differs from '{usual}' only in spelling. Join them "
            f"with rename.{odd}={usual}, or keep them apart with rename.{odd}={odd}."
        )
