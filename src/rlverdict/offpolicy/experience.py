"""Streams of a behaviour policy's experience: recording them, and checking a user's own."""

import hashlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from rlverdict.agents.training_env import checked_copy, checked_reward
from rlverdict.common.arguments import checked_arguments
from rlverdict.common.dotted import import_dotted
from rlverdict.common.errors import UserError, under_key
from rlverdict.config.environment import Component
from rlverdict.offpolicy.slices import Array

Behaviour = tuple[float, ...] | Component | None
Policy = Callable[[Any], Any]
"""From an observation to the probability of each action."""

_OPTIONAL_FIELDS = ("a_tp1", "truncated", "mu_t")


def experience_type(env: gym.Env) -> np.dtype:
    """Actions count from 0. After a `terminal` step, `s_tp1` is the next episode's start; after a
    `truncated` one it is the true next state. `mu_t` is the probability of `a_t`."""
    space = env.observation_space
    if not (isinstance(space, Box | Discrete) and isinstance(env.action_space, Discrete)):
        raise UserError("an off-policy study needs Box or Discrete states and Discrete actions.")
    state = ("f8", space.shape) if isinstance(space, Box) else ("i8", ())
    fields = [("s_t", *state), ("a_t", "i8"), ("r_tp1", "f8"), ("s_tp1", *state), ("a_tp1", "i8")]
    return np.dtype([*fields, ("terminal", "?"), ("truncated", "?"), ("mu_t", "f8")], align=True)


def actions_of(env: gym.Env) -> range:
    space: Any = env.action_space
    return range(space.start, space.start + space.n)


def behaviour_policy(behaviour: Behaviour, env: gym.Env) -> Policy:
    n = len(actions_of(env))
    if isinstance(behaviour, Component) and str(behaviour.constructor).lower() != "uniform":
        function = import_dotted(behaviour.constructor)
        if not callable(function):
            raise UserError("should name a function from an observation to probabilities.")
        with under_key("params"):
            return partial(function, **checked_arguments(function, behaviour.params, skip=1))
    probabilities = behaviour if isinstance(behaviour, tuple) else (1 / n,) * n
    return lambda observation: probabilities


def sample_action(probabilities: Any, n_actions: int, uniform: float) -> tuple[int, float]:
    """The action that a uniform number picks, and its probability."""
    try:
        chances = [float(chance) for chance in probabilities]
    except (TypeError, ValueError):
        chances = []
    if len(chances) != n_actions or not (min(chances) >= 0 and abs(sum(chances) - 1) < 1e-5):
        raise UserError(
            f"a policy must give {n_actions} probabilities that sum to 1, not {probabilities!r}."
        )
    left = uniform * sum(chances)
    for action, chance in enumerate(chances):
        left -= chance
        if left < 0:
            return action, chance
    return chances.index(max(chances)), max(chances)  # rounding left some over


def stream(env: gym.Env, policy: Policy, seed: int) -> Iterator[tuple[Any, ...]]:
    """Rows of experience without end. Each action is drawn at the state where it is taken."""
    rng, actions = np.random.default_rng([seed, 1]), actions_of(env)

    def act(state: Any) -> tuple[int, float]:
        return sample_action(policy(state), len(actions), rng.random())

    state = checked_copy(env.reset(seed=seed)[0], "observation")
    action, mu = act(state)
    while True:
        following, reward, terminated, truncated, _ = env.step(actions[action])
        following = checked_copy(env.reset()[0] if terminated else following, "observation")
        next_action, next_mu = act(following)
        is_cut = truncated and not terminated
        yield state, action, checked_reward(reward), following, next_action, terminated, is_cut, mu
        state, action, mu = following, next_action, next_mu
        if is_cut:
            state = checked_copy(env.reset()[0], "observation")
            action, mu = act(state)


def spaced_states(rows: Iterator[tuple[Any, ...]], spacing: int, seed: int) -> Iterator[tuple[Any]]:
    """One state from each stretch of `spacing` steps. Always taking the last would, with episodes
    of a fixed length, always give the same step of an episode."""
    rng = np.random.default_rng([seed, 2])
    while True:
        yield (list(islice(rows, spacing))[rng.integers(spacing)][0],)


def brought(path: Path, wanted: np.dtype, n_runs: int, n_rows: int, env: gym.Env) -> Array:
    """The part of a user's file that the study uses. Compiled code will trust it."""
    try:
        array = np.load(path, mmap_mode="r")
        names = array.dtype.names or ()
    except (OSError, ValueError, EOFError, AttributeError):
        raise UserError(f"{path} is not a .npy file of numbers. Write it with np.save.") from None
    for name in (name for name in wanted.names or () if name not in (*names, *_OPTIONAL_FIELDS)):
        raise UserError(f"{path} has no field '{name}'; docs/offpolicy.md gives the layout.")
    array = np.atleast_2d(array)
    if array.ndim != 2 or array.shape[0] < n_runs or array.shape[1] < n_rows:
        raise UserError(
            f"{path} has the shape {array.shape}, but the study needs {n_runs} runs of "
            f"{n_rows:,} rows. Lower n_fit, the budget or n_excursions."
        )
    array = array[:n_runs, :n_rows]
    for name in (name for name in wanted.names or () if name in names):
        if array.dtype[name].shape != wanted[name].shape or array[name].dtype.kind not in "biuf":
            raise UserError(f"{path}: '{name}' should be numbers of shape {wanted[name].shape}.")
        for run, values in enumerate(array[name]):
            rule, holds = _rule(name, values, env)
            if not holds.all():
                row = np.argwhere(~holds)[0][0]
                raise UserError(
                    f"{path}: '{name}' should be {rule}, but in run {run}, row {row} it is "
                    f"{values[row]}."
                )
    return array


def _rule(name: str, values: Array, env: gym.Env) -> tuple[str, Array]:
    space = env.observation_space
    if name == "mu_t":
        return "above 0 and at most 1", (values > 0) & (values <= 1)
    if name in ("terminal", "truncated"):
        allowed = range(2)
    elif name.startswith("a_"):
        allowed = range(len(actions_of(env)))
    elif name.startswith("s_") and isinstance(space, Discrete):
        allowed = range(space.start, space.start + space.n)
    else:
        return "finite", np.isfinite(values)
    return f"a whole number from {allowed[0]} to {allowed[-1]}", np.isin(values, allowed)


def content_hash(rows: Array) -> str:
    total = hashlib.sha256(str(rows.dtype).encode())
    for name in rows.dtype.names or ():  # field by field, since padding holds anything
        total.update(rows[name].tobytes())
    return total.hexdigest()


def adopt(rows: Array, target: Array, policy: Policy, n_actions: int) -> None:
    """Copy a user's rows into our layout; missing probabilities are those of `policy`."""
    given, wanted = set(rows.dtype.names or ()), set(target.dtype.names or ())
    for name in given & wanted:
        target[name] = rows[name]
    if "a_tp1" in wanted - given:
        target["a_tp1"] = np.roll(target["a_t"], -1)
    if "mu_t" in wanted - given:
        for t, (state, action) in enumerate(zip(target["s_t"], target["a_t"], strict=True)):
            chances = policy(state)
            sample_action(chances, n_actions, 0)
            if chances[action] == 0:
                raise UserError(f"row {t} takes action {action}, which `behaviour` never would.")
            target["mu_t"][t] = chances[action]
