"""What an agent may know of an environment beyond `reset` and `step`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym

from rlverdict.envs.base import Step
from rlverdict.envs.layers import definitions, without_harmless_wrappers
from rlverdict.envs.table_sampler import TableSampler
from rlverdict.envs.tables import read_table

Sampler = Callable[[Any, Any], Step]

_KEEP_REWARDS = (gym.ObservationWrapper.step, gym.ActionWrapper.step)


def reward_range(env: gym.Env) -> tuple[float, float] | None:
    """Finite bounds on a step's reward, as declared or from the table. None if they are unknown,
    or if a wrapper that declares none may change rewards."""
    core = without_harmless_wrappers(env)
    if (declared := getattr(core, "reward_range", None)) is not None:
        low, high = map(float, declared)
        if math.isfinite(low) and math.isfinite(high):
            return low, high
    if isinstance(core, gym.Wrapper):
        return reward_range(core.env) if type(core).step in _KEEP_REWARDS else None
    table = read_table(core)
    return None if table is None else (float(table.reward.min()), float(table.reward.max()))


def sampler(env: gym.Env) -> Sampler | None:
    """`sample(state, action)`, which answers as `step` would in that state. It draws from
    `env.np_random`, so reset `env` with a seed first.

    None if there is no such model, or if it would bypass a wrapper or a subclass's own `step`.
    """
    core = without_harmless_wrappers(env)
    if _samples_as_it_steps(core):
        rests_on_nothing = isinstance(core, gym.Wrapper) and sampler(core.env) is None
        return None if rests_on_nothing else core.sample  # type: ignore[attr-defined]
    table = read_table(core)
    return None if table is None else partial(_sample_table, core, TableSampler(table))


def _samples_as_it_steps(env: gym.Env) -> bool:
    """Whether `env` has a `sample` that was written with its `step` in view."""
    samples, steps = definitions(env, "sample"), definitions(env, "step")
    order = [env, *type(env).__mro__]
    return bool(samples) and all(order.index(samples[0]) <= order.index(step) for step in steps)


def _sample_table(env: gym.Env, table: TableSampler, state: int, action: int) -> Step:
    return *table.outcome(state, action, env.np_random.random()), False, {}
