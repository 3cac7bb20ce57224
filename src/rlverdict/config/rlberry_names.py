"""rlberry's dotted names, so that its YAML files run as they are."""

from typing import Any

import rlverdict.envs
from rlverdict.agents.registry import BUILT_IN_AGENTS, RLBERRY_PACKAGES
from rlverdict.common.errors import UserError

_RENAMED = {"QLAgent": "QLearningAgent"}


def is_rlberrys(name: Any) -> bool:
    return isinstance(name, str) and name.startswith(RLBERRY_PACKAGES)


def our_name(name: Any) -> Any:
    """Our dotted name for one of rlberry's agents or environments; anything else unchanged."""
    if not is_rlberrys(name):
        return name
    ours = {dotted.rpartition(".")[2]: dotted for dotted in BUILT_IN_AGENTS.values()}
    ours |= {export: f"rlverdict.envs.{export}" for export in rlverdict.envs.__all__}
    last = name.rpartition(".")[2]
    if dotted := ours.get(_RENAMED.get(last, last)):
        return dotted
    # A name that only looks alike is another algorithm, so none is suggested.
    raise UserError(f"rlverdict has no '{last}'. It has: {', '.join(sorted(ours))}.")
