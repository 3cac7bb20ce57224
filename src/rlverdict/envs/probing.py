"""A few steps with a user's environment and wrappers, to learn what their classes do not say."""

import copy
import pickle
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from rlverdict.common.randomness import borrowed_globals, global_state, seed_globals
from rlverdict.envs import seeding
from rlverdict.envs.roles import Behaviour, for_scoring, is_known, sorted_out, wrappers_of
from rlverdict.envs.wrapper_probing import observed_behaviour

_STEPS = 8  # few, since a simulator may be slow
_MOST_STEPS = 500  # before it is said to ignore its seed, since it may draw only late
_SEEDS = 20  # that agree before an environment with few outcomes is said to ignore them
_FRESHLY_SEEDED = 624  # the position of a Mersenne Twister that has not been drawn from


@dataclass(frozen=True)
class Profile:
    """What was found. An environment that could not be tried has the defaults."""

    wrappers: dict[int, Behaviour] = field(default_factory=dict)
    """Of those whose class is not known, by position from the innermost."""
    unseeded: tuple[str, ...] = ()
    """The generators that it draws from, and that the seed of `reset` does not reach."""
    fixing: frozenset[str] = frozenset()
    """Which of `reset` and `step` fix a global generator."""
    changes_action: bool = False
    """In the caller's array."""
    is_always_alike: bool = False
    """Even with our reseeding, it is random but draws the same under every seed."""
    repeats: bool = True
    """Two copies with one seed behave alike."""

    @property
    def needs_reseeding(self) -> bool:
        return bool(self.unseeded or self.fixing)

    def reseeded(self, env: gym.Env) -> gym.Env:
        return seeding.Reseeded(env, self.fixing) if self.needs_reseeding else env


@dataclass
class _Trace:
    """Two episodes with the same actions, of which the first is seeded."""

    episodes: list[list[Any]] = field(default_factory=list)
    left_global: dict[tuple[str, int, str], bytes] = field(default_factory=dict)
    """The global generators after each call, by method, episode and generator."""
    drew_global: set[str] = field(default_factory=set)
    used: dict[str, bytes] = field(default_factory=dict)
    """Its own generators that moved in a step, as they were at the end."""
    unseeded: tuple[str, ...] = ()
    changes_action: bool = False


def profile_of(declared: Callable[[], Any]) -> Profile:
    """`declared` makes the environment as the user wrote it. Only one copy is open at a time.
    An exception is left to the runs, which record it with its traceback."""

    def build(seed: int) -> Any:
        with seeding.seeded_construction(seed):
            return declared()

    profile = Profile()
    with borrowed_globals(), warnings.catch_warnings(action="ignore"), suppress(Exception):
        with closing(build(0)) as env:
            if not all(is_known(type(each)) for each in wrappers_of(env)):
                profile = Profile(observed_behaviour(env))
        one, other = (_trace(build, profile, seed) for seed in (1, 2))
        fixing = frozenset(method for method, *_ in _alike(one.left_global, other.left_global))
        profile = replace(
            profile, unseeded=one.unseeded, fixing=fixing, changes_action=one.changes_action
        )
        draws_fixed = bool(fixing & one.drew_global)
        if profile.needs_reseeding:
            one, other = (_trace(build, profile, seed) for seed in (1, 2))
        is_random = draws_fixed or not _are_alike(*one.episodes)
        others = (_trace(build, profile, seed) for seed in range(2, _SEEDS))
        whole = (_trace(build, profile, seed, _MOST_STEPS).episodes for seed in (1, 2))
        is_always_alike = any(_alike(one.used, other.used)) or (
            is_random
            and all(_are_alike(one.episodes, each.episodes) for each in others)
            and _are_alike(*whole)
        )
        repeats = _are_alike(one.episodes, _trace(build, profile, 1).episodes)
        profile = replace(profile, is_always_alike=is_always_alike, repeats=repeats)
    return profile


def _trace(
    build: Callable[[int], gym.Env], profile: Profile, seed: int, n_steps: int = _STEPS
) -> _Trace:
    trace, streams = _Trace(), random.Random(seed)
    with closing(build(seed)) as declared:
        # With the task's own episodes, or a second life would be taken for a second episode.
        env = profile.reseeded(for_scoring(declared, sorted_out(declared, profile.wrappers)))
        space = copy.deepcopy(env.action_space)
        space.seed(0)
        actions = [space.sample() for _ in range(n_steps)]
        seen = _watch(env.unwrapped)

        def call(method: str, episode: int, *args: Any, **kwargs: Any) -> Any:
            seed_globals(streams.getrandbits(32))
            answer = getattr(env, method)(*args, **kwargs)
            left = global_state()
            trace.left_global |= {(method, episode, k): _bytes(v) for k, v in left.items()}
            if {left["numpy"][2], left["random"][1][-1]} != {_FRESHLY_SEEDED}:
                trace.drew_global.add(method)
            return answer

        at_start: dict[str, bytes] = {}
        for episode, given in enumerate((seed, None)):
            call("reset", episode, seed=given)
            before = _own_states(env)
            at_start = at_start or before
            for action in actions:
                passed = copy.deepcopy(action)
                _, _, terminated, truncated, _ = call("step", episode, passed)
                trace.changes_action |= not _are_alike(action, passed)
                if terminated or truncated:
                    break
            trace.used |= {k: v for k, v in _own_states(env).items() if before.get(k) != v}
            trace.episodes.append(seen[:])
            seen.clear()
        call("reset", 2, seed=seed)
        trace.unseeded = tuple(k for k, v in _own_states(env).items() if at_start.get(k) != v)
    return trace


def _watch(core: Any) -> list[Any]:
    """The list to which it will add the observations and rewards that it gives."""
    seen: list[Any] = []

    def noting(method: Callable[..., Any]) -> Callable[..., Any]:
        def noted(*args: Any, **kwargs: Any) -> Any:
            answer = method(*args, **kwargs)
            seen.append(copy.deepcopy(answer[:-1]))
            return answer

        return noted

    core.reset, core.step = noting(core.reset), noting(core.step)
    return seen


def _own_states(env: gym.Env) -> dict[str, bytes]:
    return {k: _bytes(seeding.state_of(each)) for k, each in seeding.generators_in(env).items()}


def _bytes(state: Any) -> bytes:
    return state.tobytes() if isinstance(state, np.ndarray) else pickle.dumps(state)


def _alike(one: dict[Any, bytes], other: dict[Any, bytes]) -> Iterator[Any]:
    return (key for key, value in one.items() if other.get(key) == value)


def _are_alike(one: Any, other: Any) -> bool:
    """What differs even from itself, as a NaN does, gives no evidence of a difference."""
    same = data_equivalence(one, other, exact=True)
    return same or not data_equivalence(one, copy.deepcopy(one), exact=True)
