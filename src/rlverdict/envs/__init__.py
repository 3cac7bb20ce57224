"""Our environments. Importing this package registers them with Gymnasium."""

from typing import TYPE_CHECKING

import gymnasium

from rlverdict.common.lazy import lazy_exports
from rlverdict.envs.making import gym_make

if TYPE_CHECKING:
    from rlverdict.envs.chain import Chain
    from rlverdict.envs.finite_mdp import FiniteMDP
    from rlverdict.envs.grid_world import GridWorld

__all__ = ["Chain", "FiniteMDP", "GridWorld", "gym_make"]

_ENVIRONMENTS = {
    "Chain": "rlverdict.envs.chain",
    "FiniteMDP": "rlverdict.envs.finite_mdp",
    "GridWorld": "rlverdict.envs.grid_world",
}
for _name, _module in _ENVIRONMENTS.items():
    gymnasium.register(f"rlverdict/{_name}-v0", f"{_module}:{_name}")

__getattr__ = lazy_exports(__name__, _ENVIRONMENTS)
