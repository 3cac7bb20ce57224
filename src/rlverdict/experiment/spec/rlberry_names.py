"""rlberry's dotted names, so that its YAML files run as they are."""

from typing import Any

import rlverdict.envs
from rlverdict.agents.registry import BUILT_IN_AGENTS
from rlverdict.common.errors import UserError, did_you_mean

_PACKAGES = ("rlberry.", "rlberry_scool.", "rlberry_research.")
_RENAMED = {"QLAgent": "QLearningAgent"}


def our_name(name: Any) -> Any:
    """Our dotted name for one of rlberry's agents or environments; anything else unchanged."""
    if not isinstance(name, str) or not name.startswith(_PACKAGES):
        return name
    ours = {dotted.rpartition(".")[2]: dotted for dotted in BUILT_IN_AGENTS.values()}
    ours |= {export: f"rlverdict.envs.{export}" for export in rlverdict.envs.__all__}
    last = name.rpartition(".")[2]
    if dotted := ours.get(_RENAMED.get(last, last)):
        return dotted
    raise UserError(f"rlverdict has nothing like '{name}'. {did_you_mean(last, ours)}".strip())
