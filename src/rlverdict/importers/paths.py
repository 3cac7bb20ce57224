"""Agents, environments and runs as the names of folders, files and headers spell them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from rlverdict.common.errors import UserError
from rlverdict.experiment.source import LAYOUT_WORDS, Source
from rlverdict.importers.files import stem
from rlverdict.importers.grid import as_name
from rlverdict.importers.notes import Notes
from rlverdict.importers.vocabulary import (
    is_gymnasium_id,
    looks_like_agent,
    looks_like_env,
    run_number,
)

UNNAMED_ENV = "environment"

_CLEANRL = re.compile(r"(?P<env>.+?)__(?P<agent>.+)__(?P<run>\d+)__\d+")
_RUN_SUFFIX = re.compile(
    r"(?P<name>.+?)(?:[-_ ](?:seed|run|trial|s)[-_= ]?|_)(?P<run>\d+)(?:_[0-9a-f-]{36})?",
    re.IGNORECASE,
)
_TIMED_RUN = re.compile(r"run_\d+_.+")
_PAIRS = (
    re.compile(r"(?P<agent>.+?)[-_]+(?P<env>[A-Z].*-v\d+|[a-z].*-v\d+)"),
    re.compile(r"(?P<env>.+-v\d+)[-_]+(?P<agent>.+)"),
)
_NAMELESS = {"results", "result", "scores", "data", "log", "logs", "runs", "metrics", "returns"}


@dataclass(frozen=True)
class PathNames:
    """What a path says. `others` are names that could be an agent's or an environment's."""

    agent: str | None = None
    env: str | None = None
    others: tuple[str, ...] = ()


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


def read_path(parts: Sequence[str], source: Source) -> PathNames:
    """The names in the parts of a run's path below the source."""
    parts = [as_name(part) for part in parts]
    if source.layout is not None:
        return _by_layout("/".join(parts), source.layout)
    agent, env, others = None, None, []
    for part in parts:
        if match := _CLEANRL.fullmatch(part):
            agent, env = match["agent"], match["env"]
            continue
        if run_number(part) or _TIMED_RUN.fullmatch(part) or part.lower() in _NAMELESS:
            continue
        match = _RUN_SUFFIX.fullmatch(part)
        # Only the last part may end in a bare number: higher up, ppo_64 is not ppo_128.
        is_run = match and (part is parts[-1] or match.start("run") - match.end("name") > 1)
        name = match["name"] if match and is_run and not _is_numbered_task(part) else part
        pairs = (pair.fullmatch(name) for pair in _PAIRS)
        pair = next((p for p in pairs if p and looks_like_agent(p["agent"])), None)
        if pair:
            others.append(pair["agent"])
            env = pair["env"]
        elif env is None and (is_gymnasium_id(name) or looks_like_env(name)):
            env = name
        else:
            others.append(name)
    return PathNames(agent, env, tuple(others))


def name_run(names: PathNames, source: Source, logged_env: str | None = None) -> tuple[str, str]:
    """The agent and the environment of a run whose data names neither."""
    root = source.source.resolve()
    others, env = list(names.others), names.env
    if logged_env in others:
        others.remove(logged_env)
        env = env or logged_env
    env = env or logged_env or source.env
    above = [
        part for part in (root.parent.name, stem(root) if root.is_file() else root.name) if part
    ]
    outer = read_path(above, source.model_copy(update={"layout": None}))
    has_agent = names.agent or source.agent or any(map(looks_like_agent, outer.others[-1:]))
    unknown = [name for name in others if not looks_like_agent(name)]
    if env is None and unknown and (len(others) > 1 or (has_agent and not outer.env)):
        env = unknown[-1]
        others.remove(env)
    if source.agent and not any(map(looks_like_agent, others)):
        others = []
    fallback = outer.agent or (outer.others or above or ["agent"])[-1]
    agent = names.agent or "/".join(others) or source.agent or fallback
    return agent, env or outer.env or UNNAMED_ENV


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
    return PathNames(match.groupdict().get("agent"), match.groupdict().get("env"))
