"""Agents, environments and runs as the names of folders, files and headers spell them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from rlverdict.common.errors import UserError
from rlverdict.config.source import LAYOUT_WORDS, Source
from rlverdict.importers.files import stem
from rlverdict.importers.grid import as_name
from rlverdict.importers.notes import Notes
from rlverdict.importers.vocabulary import (
    is_algorithm,
    is_gymnasium_id,
    looks_like_agent,
    looks_like_env,
    run_number,
)

UNNAMED_AGENT, UNNAMED_ENV = "agent", "environment"

_CLEANRL = re.compile(r"(?P<env>.+?)__(?P<agent>.+)__(?P<run>\d+)__\d+")
_RUN_SUFFIX = re.compile(
    r"(?P<name>.+?)(?:[-_ ](?P<word>seed|run|trial|s)[-_= ]?|_)\d+(?:_[0-9a-f-]{36})?",
    re.IGNORECASE,
)
_TIMED_RUN = re.compile(r"run_\d+_.+")
_PAIRS = (
    re.compile(r"(?P<agent>.+?)[-_]+(?P<env>[A-Z].*-v\d+)"),
    re.compile(r"(?P<agent>.+?)-(?P<env>.+-v\d+)"),
    re.compile(r"(?P<env>.+-v\d+)[-_]+(?P<agent>.+)"),
)
_NAMELESS = {"results", "result", "scores", "data", "log", "logs", "runs", "metrics", "returns"}


@dataclass(frozen=True)
class PathNames:
    """What a path says. `others` are names that could be an agent's or an environment's."""

    agent: str | None = None
    env: str | None = None
    others: tuple[str, ...] = ()
    names_a_run: bool = False


def guess_axis(
    path: Path, names: Collection[str], across: Collection[str], source: Source, notes: Notes
) -> str:
    """Whether `names` are of agents or of environments, given the names `across` from them."""
    if source.wide in ("agent", "env"):
        return source.wide
    if (source.agent is None) != (source.env is None):
        return "env" if source.agent else "agent"
    if any(map(looks_like_env, names)):
        axis = "env"
    elif any(map(looks_like_agent, names)) or any(map(looks_like_env, across)):
        axis = "agent"
    else:
        axis = "env" if any(map(looks_like_agent, [*across, stem(path)])) else "agent"
    meant, other = ("agents", "env") if axis == "agent" else ("environments", "agent")
    notes.add(f"The headings of {{}} were taken as {meant}; if not, set wide={other}.", path.name)
    return axis


def read_path(parts: Sequence[str], source: Source, numbered: bool = True) -> PathNames:
    """The names in the parts of a run's path below the source.

    If `numbered`, a bare number at the very end counts runs, as in RL Zoo's `<env>_<k>`.
    Anywhere else it is part of a name: ppo_64 is not ppo_128.
    """
    parts = [as_name(part) for part in parts]
    if source.layout is not None:
        return _by_layout("/".join(parts), source.layout)
    agent, env, others, names_a_run = None, None, [], False
    for depth, part in enumerate(parts, start=1):
        if match := _CLEANRL.fullmatch(part):
            agent, env, names_a_run = match["agent"], match["env"], True
            continue
        if run_number(part) or _TIMED_RUN.fullmatch(part) or part.lower() in _NAMELESS:
            names_a_run |= part.lower() not in _NAMELESS and "batch" not in part.lower()
            continue
        match = _RUN_SUFFIX.fullmatch(part)
        name = part
        if match and (match["word"] or (numbered and depth == len(parts))):
            name = part if _is_numbered_task(part) else match["name"]
        names_a_run |= name != part
        pairs = (pair.fullmatch(name) for pair in _PAIRS)
        pair = next((p for p in pairs if p and looks_like_agent(p["agent"])), None)
        if pair:
            others.append(pair["agent"])
            env = pair["env"]
        elif env is None and (is_gymnasium_id(name) or looks_like_env(name)):
            env = name
        else:
            others.append(name)
    return PathNames(agent, env, tuple(others), names_a_run)


def name_run(names: PathNames, source: Source, logged_env: str | None = None) -> tuple[str, str]:
    """The agent and the environment of a run whose data names neither."""
    above = _read_above(source)
    others = [name for name in names.others if name != logged_env]
    env = names.env or (None if others or source.env else above.env) or logged_env or source.env
    has_agent = names.agent or source.agent or any(map(is_algorithm, above.others[-1:]))
    unknown = [name for name in others if not looks_like_agent(name)]
    if env is None and unknown and (len(others) > 1 or (has_agent and not above.env)):
        env = unknown[-1]
        others.remove(env)
    if source.agent and not any(map(looks_like_agent, others)):
        others = []
    fallback = source.agent or above.agent or "".join(above.others[-1:]) or UNNAMED_AGENT
    return names.agent or "/".join(others) or fallback, env or above.env or UNNAMED_ENV


def _read_above(source: Source) -> PathNames:
    """The names in the source's own name and its parent's, for what paths below it leave out."""
    root = source.source.resolve()
    is_file = root.is_file()
    parts = [root.parent.name, stem(root) if is_file else root.name]
    return read_path(
        [*filter(None, parts)], source.model_copy(update={"layout": None}), not is_file
    )


def _is_numbered_task(name: str) -> bool:
    return bool(re.fullmatch(r"(env|environment|task|game|level)_\d+", name, re.IGNORECASE))


def _by_layout(path: str, layout: str) -> PathNames:
    pieces = {"*": "[^/]*", "agent": "(?P<agent>[^/]+?)", "env": "(?P<env>[^/]+?)"}
    # A run takes the last piece, so that agent_run splits ppo_big_3 at the second underscore.
    pieces["run"] = r"(?:[^/_-]+|(?:seed|run)[_-]\d+)" if "/run" not in f"/{layout}" else "[^/]+"
    pattern = "".join(pieces.get(word) or re.escape(word) for word in LAYOUT_WORDS.split(layout))
    match = re.fullmatch(pattern, path)
    if match is None:
        raise UserError(
            f"'{path}' does not fit layout={layout}. Spell the whole path below the source, "
            "with * for a part that means nothing, or leave it out with files=PATTERN."
        )
    return PathNames(
        match.groupdict().get("agent"), match.groupdict().get("env"), (), "run" in layout
    )
