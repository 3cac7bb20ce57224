"""Our environments. Importing this package registers them with Gymnasium."""

from typing import TYPE_CHECKING

import gymnasium

from rlverdict.common.lazy import lazy_exports
from rlverdict.envs.making import gym_make

if TYPE_CHECKING:
    from rlverdict.envs.ball import BallBenchmark, PBall2D, get_benchmark_env
    from rlverdict.envs.chain import Chain
    from rlverdict.envs.counterexample import Counterexample
    from rlverdict.envs.discretize import DiscretizeStateWrapper
    from rlverdict.envs.finite_mdp import FiniteMDP
    from rlverdict.envs.grid_world import GridWorld
    from rlverdict.envs.mountain_car import ClassicMountainCar, MountainCar
    from rlverdict.envs.puddle_world import PuddleWorld
    from rlverdict.envs.rooms import FourRoom, NRoom
    from rlverdict.envs.twin_rooms import TwinRooms

__all__ = [
    "BallBenchmark",
    "Chain",
    "ClassicMountainCar",
    "Counterexample",
    "DiscretizeStateWrapper",
    "FiniteMDP",
    "FourRoom",
    "GridWorld",
    "MountainCar",
    "NRoom",
    "PBall2D",
    "PuddleWorld",
    "TwinRooms",
    "get_benchmark_env",
    "gym_make",
]

_ENVIRONMENTS = {
    "BallBenchmark": "rlverdict.envs.ball",
    "Chain": "rlverdict.envs.chain",
    "ClassicMountainCar": "rlverdict.envs.mountain_car",
    "Counterexample": "rlverdict.envs.counterexample",
    "FiniteMDP": "rlverdict.envs.finite_mdp",
    "FourRoom": "rlverdict.envs.rooms",
    "GridWorld": "rlverdict.envs.grid_world",
    "MountainCar": "rlverdict.envs.mountain_car",
    "NRoom": "rlverdict.envs.rooms",
    "PBall2D": "rlverdict.envs.ball",
    "PuddleWorld": "rlverdict.envs.puddle_world",
    "TwinRooms": "rlverdict.envs.twin_rooms",
}
for _name, _module in _ENVIRONMENTS.items():
    gymnasium.register(f"rlverdict/{_name}-v0", f"{_module}:{_name}")

__getattr__ = lazy_exports(
    __name__,
    {
        **_ENVIRONMENTS,
        "DiscretizeStateWrapper": "rlverdict.envs.discretize",
        "get_benchmark_env": "rlverdict.envs.ball",
    },
)


def __dir__() -> list[str]:
    """For tab completion, and for the suggestion after a misspelt name."""
    return __all__
