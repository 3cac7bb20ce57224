"""Proxies that pickle as the parts of a model which cannot, or only wastefully."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecEnvWrapper

from rlverdict.agents.arrays import extended


class _Proxy:
    """Unpickles as `function(*arguments)`."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call


def picklable_env(env: Any) -> Any:
    """SB3's wrappers recurse without end when unpickled, and VecNormalize drops half its state."""
    if not isinstance(env, VecEnvWrapper):
        return env
    state = {**vars(env), "venv": picklable_env(env.venv)}
    del state["class_attributes"]
    return _Proxy(_wrapper, type(env), state)


def filled_part(buffer: ReplayBuffer) -> ReplayBuffer:
    """The buffer without the zeros that it has yet to write over, which can be gigabytes."""

    def trimmed(value: Any) -> Any:
        if type(value) is dict:
            return {key: trimmed(part) for key, part in value.items()}
        is_column = isinstance(value, np.ndarray) and value.shape[:1] == (buffer.buffer_size,)
        # With optimize_memory_usage, the row after the last holds the next observation.
        if is_column and value.dtype != object and not value[buffer.pos + 1 :].any():
            return _Proxy(extended, value[: buffer.pos + 1], len(value))
        return value

    shallow = copy.copy(buffer)
    vars(shallow).update(trimmed(vars(shallow)))
    return shallow


def _wrapper(cls: type[VecEnvWrapper], state: dict[str, Any]) -> VecEnvWrapper:
    wrapper = object.__new__(cls)
    vars(wrapper).update(state, class_attributes=dict(inspect.getmembers(cls)))
    return wrapper
