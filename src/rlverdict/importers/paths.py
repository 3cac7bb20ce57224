"""Agents, environments and runs as the names of folders, files and headers spell them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rlverdict.common.errors import UserError
from rlverdict.config.source import Source, pattern_pieces
from rlverdict.importers import files, vocabulary
from rlverdict.importers.grid import as_name
from rlverdict.importers.notes import Notes
from rlverdict.importers.tools import RUN_NAMES
from rlverdict.importers.vocabulary import looks_like_agent, looks_like_env, run_number

UNNAMED_ENV = "environment"

_TIME = r"20\d\d-?\d\d-?\d\d[-_T]\d\d.*"
_RUN_SUFFIX = re.compile(
    r"(?!(?:env|environment|task|game|level)_\d+$)(?P<name>.+?)"
    rf"(?:[-_]{_TIME}|(?:[-_ ](?P<word>seed|run|trial|s)[-_= ]?|_)\d+(?:_[0-9a-f-]{{36}})?)",
    re.IGNORECASE,
)
_NAMELESS = "results?|scores?|data|logs?|history|runs|metrics|returns?|rewards?"
_PAIRS = (
    rf"(?P<agent>[^-]+)_(?P<env>(?:{vocabulary.TASK.pattern})(-[^_]+)?-v\d+)",
    rf"(?P<agent>.+?)[-_]+(?P<env>(?!(?!ALE|DM)[A-Z]+_)[A-Z].*-v\d+)(_({_NAMELESS}))?",
    r"(?P<agent>.+?)-(?P<env>.+-v\d+)",
    r"(?P<env>.+-v\d+)[-_]+(?P<agent>.+)",
)


@dataclass(frozen=True)
class PathNames:
    """What a path says. `others` are names that could be an agent's or an environment's."""

    agent: str | None = None
    env: str | None = None
    others: tuple[str, ...] = ()
    names_a_run: bool = False
    config: dict[str, str] = field(default_factory=dict)  # What the file `run_config` holds.
    usual: dict[str, str] = field(default_factory=dict)  # Its names, for what the path lacks.


def spelled(pattern: str, text: str, letter: str = "[^/]") -> dict[str, str] | None:
    """What stands in `text` for each word of `pattern`; None if it does not fit."""
    meanings = {"*": f"{letter}*", "**/": "(?:.*/)?", "?": ".", "#": r"\d+"}
    meanings |= {word: f"(?P<{word}>{letter}+?)" for word in ("agent", "env", "name", "tag")}
    # A run takes the last piece, so that agent_run splits ppo_big_3 at the second underscore.
    is_alone = re.search(r"(^|/)\{?run", pattern)
    meanings["run"] = f"(?P<run>{letter}+)" if is_alone else r"(?P<run>[^/_-]+|(?:seed|run)[_-]\d+)"
    pieces = enumerate(pattern_pieces(pattern))
    match = re.fullmatch("".join(meanings[p] if k % 2 else re.escape(p) for k, p in pieces), text)
    return match and match.groupdict()


def guess_axis(
    path: Path, names: Collection[str], across: Collection[str], source: Source, notes: Notes
) -> str:
    """Whether `names` are of agents or of environments, given the names `across` from them."""
    if source.wide in ("agent", "env"):
        return source.wide
    if (source.agent is None) != (source.env is None):
        return "env" if source.agent else "agent"
    are_agents = any(map(looks_like_agent, names)) or any(map(looks_like_env, across))
    are_envs = not are_agents and any(map(looks_like_agent, [*across, files.stem(path)]))
    are_envs |= any(map(looks_like_env, names))
    axis, other = ("env", "agent") if are_envs else ("agent", "env")
    notes.add(f"The headings of {{}} were taken as {axis}s; if not, set wide={other}.", path.name)
    return axis


def read_path(parts: Sequence[str], layout: str | None, numbered: bool = True) -> PathNames:
    """The names in the parts of a run's path below the source.

    If `numbered`, a bare number at the very end counts runs, as in RL Zoo's `<env>_<k>`.
    Anywhere else it is part of a name: ppo_64 is not ppo_128.
    """
    parts = [as_name(part) for part in parts]
    if layout is not None:
        if (said := spelled(layout, "/".join(parts))) is None:
            cure = "Spell the whole path below the source, with * for what means nothing."
            raise UserError(f"'{'/'.join(parts)}' does not fit layout={layout}. {cure}")
        return PathNames(said.get("agent"), said.get("env"), (), "run" in said)
    agent, env, others, names_a_run = None, None, [], False
    for depth, name in enumerate(parts, start=1):
        if said := next(filter(None, (spelled(pattern, name) for pattern in RUN_NAMES)), None):
            agent, env, names_a_run = said["agent"], said["env"], True
        elif run_number(name) or re.fullmatch(rf"run_\d+_.+|{_TIME}", name):
            names_a_run |= "batch" not in name.lower()
        elif not re.fullmatch(_NAMELESS, name.lower()):
            match = _RUN_SUFFIX.fullmatch(name)
            if match and (match["word"] or (numbered and depth == len(parts))):
                name, names_a_run = match["name"], True
            pairs = filter(None, (re.fullmatch(pair, name) for pair in _PAIRS))
            if pair := next(filter(_is_pair, pairs), None):
                env, name = pair["env"], pair["agent"]
            if not pair and env is None and looks_like_env(name):
                env = name
            else:
                others.append(name)
    others = [name for name in others if name != (env or "").rpartition("-v")[0]]
    return PathNames(agent, env, tuple(dict.fromkeys(others)), names_a_run)


def _is_pair(pair: re.Match[str]) -> bool:
    is_known = f"_{pair['env']}" in pair[0] and looks_like_env(pair["env"].partition("-")[0])
    return is_known or looks_like_agent(pair["agent"])


def name_run(names: PathNames, source: Source, logged_env: str | None = None) -> tuple[str, str]:
    """The agent and the environment. The source's name and its parent's are the last resort."""
    root = source.source.resolve()
    parts = filter(None, [root.parent.name, files.stem(root) if root.is_file() else root.name])
    above = read_path([*parts], None, not root.is_file())
    usual_env = names.usual.get("env") or above.env
    others = [name for name in names.others if name != logged_env]
    others = [name for name in others if not (names.agent and names.agent in name)]
    env = names.env or (None if others or source.env else usual_env) or logged_env or source.env
    has_agent = names.agent or source.agent or any(map(vocabulary.is_algorithm, above.others[-1:]))
    unknown = [name for name in others if not looks_like_agent(name)]
    if env is None and unknown and (len(others) > 1 or (has_agent and not usual_env)):
        others.remove(env := unknown[-1])
    if source.agent and not any(map(looks_like_agent, others)):
        others = []
    fallback = source.agent or names.usual.get("agent") or above.agent
    agent = names.agent or "/".join(others) or fallback or "".join(above.others[-1:])
    return agent or "agent", env or usual_env or UNNAMED_ENV
