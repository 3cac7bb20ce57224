"""Our environments. Importing this package registers them with Gymnasium."""

from rlverdict.envs.making import gym_make

__all__ = ["gym_make"]
