"""Whether the functions that a fast path replaces are still the ones that it was written from.

`digests.json` holds the digest of each one's source. An override, a patch or an edit of any of
them rules the path out, so the code that one reads is the code that runs.
"""

import ast
import json
import logging
import sys
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from rlverdict.common.source import tree_digest

DIGESTS = Path(__file__).with_name("digests.json")

_LOG = logging.getLogger(__name__)
_LOG.setLevel(_LOG.level or logging.INFO)  # Shown wherever logging has a handler, as in commands.

# The attributes of an agent whose methods a fast path may replace.
_PARTS = ("env", "features", "distribution", "rollout", "replay", "optimizer", "_optimizer")


class Function(NamedTuple):
    module: str
    owner: str
    """The name of its class, or empty."""
    name: str
    key: str
    """Its entry in `digests.json`."""

    def home(self) -> Any:
        module = sys.modules.get(self.module) or import_module(self.module)
        return getattr(module, self.owner, None) if self.owner else module


class FastPath:
    def __init__(self, title: str, replaces: Mapping[str, str]) -> None:
        """`replaces` has the names in each module under `rlverdict`, with spaces between. List a
        helper under the module that calls it, since that is where a patch takes effect."""
        self.title = title
        self.functions = [
            Function(f"rlverdict.{module}", *name.rpartition(".")[::2], f"{module}:{name}")
            for module, names in replaces.items()
            for name in names.split()
        ]


class CodeCheck:
    """Tells which fast paths one agent may take, and why not the others."""

    def __init__(self, agent: Any) -> None:
        self._agent_name = type(agent).__name__
        self._instances = _by_class(*map(vars(agent).get, _PARTS), agent)
        self.cautions: list[str] = []
        self._is_compiled = getattr(agent.settings, "compile", None)
        self.reasons: list[str] = []

    def extends(self, module: str, class_name: str) -> bool:
        return (f"rlverdict.{module}", class_name) in self._instances

    def is_unchanged(self, path: FastPath) -> bool:
        """As `allows`, but with no warning and no line in the log."""
        return not any(map(self._change, path.functions))

    def allows(self, path: FastPath, *other_parts: Any) -> bool:
        """Ask last, so that a reason is given only for a path that would otherwise be taken."""
        self._instances |= _by_class(*other_parts)
        changes = [change for function in path.functions if (change := self._change(function))]
        if not changes:
            return True
        # Overriding is the usual way to write a variant, so it is no cause for a warning.
        is_override, reason = min(changes, key=lambda each: each[0])
        self.reasons.append(reason)
        line = f"{self._agent_name} runs its own code instead of {path.title}, since {reason}."
        if not is_override:
            self.cautions.append(line)
        elif not self._is_compiled:
            _log_once(line)
        return False

    def _change(self, function: Function) -> tuple[bool, str] | None:
        """Whether a subclass made the change, and what it is."""
        module, owner, name, key = function
        # An override of `advance` is what calls the backend, so only the listed one is replaced.
        instance = None if name == "advance" else self._instances.get((module, owner))
        if instance is not None and name in vars(instance):
            return False, f"{owner}.{name} is patched"
        home = function.home() if instance is None else type(instance)
        found = digest_of(getattr(home, name, None))
        if found == _recorded().get(key, ""):
            return None
        definer = next((c for c in getattr(home, "__mro__", ()) if name in vars(c)), None)
        if definer and not definer.__module__.startswith("rlverdict."):
            return True, f"{definer.__name__} overrides {name}"
        label = f"{definer.__name__}.{name}" if definer else name
        return False, f"{label} {'has been edited' if found else 'is patched'}"


def _by_class(*parts: Any) -> dict[tuple[str, str], Any]:
    """By the names of its classes, which outlast the reloading of a module."""
    return {(cls.__module__, cls.__name__): part for part in parts for cls in type(part).__mro__}


def digest_of(member: Any) -> str | None:
    """Of the source of a function or property of ours. None for anything else, such as a wrapper
    that has copied the name of one. A constant is its own digest."""
    if isinstance(member, tuple | float):
        return repr(member)
    function = member.fget if isinstance(member, property) else member
    return _digest(function, function.__code__) if isinstance(function, FunctionType) else None


@lru_cache(maxsize=1024)
def _digest(function: FunctionType, code: CodeType) -> str | None:
    """The code is part of the cache's key, because a notebook's autoreload swaps it in place."""
    if not function.__globals__.get("__name__", "").startswith("rlverdict."):
        return None
    try:
        node: Any = _parsed(Path(code.co_filename).read_bytes())
        for name in code.co_qualname.split("."):
            node = [each for each in node.body if getattr(each, "name", None) == name][-1]
    except (OSError, SyntaxError, IndexError):
        return None
    return tree_digest(node)[0][:16]


@lru_cache(maxsize=16)
def _parsed(source: bytes) -> ast.Module:
    return ast.parse(source)


@cache
def _recorded() -> dict[str, str]:
    return json.loads(DIGESTS.read_bytes())


@cache
def _log_once(line: str) -> None:
    _LOG.info(line)


# What several paths replace

TRAINING_ENV = {
    "agents.training_env": """TrainingEnv.observe TrainingEnv.play TrainingEnv.reset
        TrainingEnv.step TrainingEnv._finish_episode TrainingEnv._forget_episode checked_reward
        checked_copy finite"""
}
SHARED_LOOP = {"agents.base": "Agent.advance", **TRAINING_ENV}
OPTIMIZER = {"agents.deep.optimizer": "Optimizer.step Optimizer._change _flat"}
ENCODING = "ObservationFeatures.__call__ ObservationFeatures.packed ObservationFeatures.normalised"
SAMPLING = {
    "agents.deep.off_policy": """OffPolicyAgent._train OffPolicyAgent._train_on_batches
        OffPolicyAgent._count_update OffPolicyAgent._batch""",
    "agents.deep.features": """ObservationFeatures.normalised ObservationFeatures.tensor
        RunningMoments.scaled""",
    "agents.deep.replay": """Replay.sample Replay.next_masks Replay._drawn Replay._goes_on
        Replay._frames Replay.__len__""",
}
