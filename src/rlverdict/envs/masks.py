"""Which actions an environment allows now."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rlverdict.envs.layers import layers

Mask = NDArray[np.bool_]


def mask_of(env: gym.Env, info: Any) -> Mask | None:
    """From the outermost `action_masks()`, as sb3-contrib asks, or else from the latest `info`, as
    Gymnasium's Taxi tells it. The masks of an action's parts are joined into one."""
    method = next(filter(None, (getattr(each, "action_masks", None) for each in layers(env))), None)
    given = method() if method else info.get("action_mask") if isinstance(info, Mapping) else None
    if given is None:
        return None
    parts = given if isinstance(given, tuple | list) else [given]
    return np.concatenate([np.ravel(part) for part in parts]).astype(bool)


def mask_after_step(env: gym.Env, info: Any, before: Mask | None) -> Mask | None:
    """`mask_of`, but quick where there are no masks. An `info` may leave one out now and then."""
    may_have_one = before is not None or (type(info) is dict and "action_mask" in info)
    return mask_of(env, info) if may_have_one else None
