"""Hands training environments over to compiled code, and takes them back.

with CompiledEnvs(agent.envs) as compiled:  # If can_compile(agent.envs).
    while not history.reached(limit):
        with compiled.block(limit) as copies:
            some_kernel(copies, ...)  # See `stepping`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self, cast

import gymnasium as gym
import numpy as np

from rlverdict.agents.budget import Limit
from rlverdict.agents.history import StepRecord
from rlverdict.agents.training_env import TrainingEnv, finite
from rlverdict.fast.envs.draws import function_addresses, source_of
from rlverdict.fast.envs.matching import ENVIRONMENTS, Match, find_match
from rlverdict.fast.envs.stepping import BETWEEN_EPISODES, PENDULUM, EnvArrays
from rlverdict.fast.handover import episode_cut, hand_back
from rlverdict.fast.replaced import CodeCheck, FastPath

_BLOCK_STEPS = 4096


def can_compile(envs: Sequence[TrainingEnv]) -> bool:
    """Whether all of `envs` are one unmodified environment that has a compiled copy.

    Collectors play no part in this. Compiled code records its steps, so they cannot change what is
    learnt.
    """
    first, *others = ((find_match(env.env), episode_cut(env)) for env in envs)
    return first[0] is not None and all(o == first for o in others) and bool(function_addresses())


def may_compile(envs: Sequence[TrainingEnv], loop: FastPath, check: CodeCheck) -> bool:
    """`can_compile`, and neither the agent's `loop` nor the environment's source has changed."""
    if not (can_compile(envs) and check.allows(loop)):
        return False
    core = envs[0].unwrapped
    return type(core) not in ENVIRONMENTS or check.allows(ENVIRONMENTS[type(core)], core)


class CompiledEnvs:
    """Within `with`, arrays hold the episodes in progress, and the history is kept up to date.
    Afterwards the real environments go on from where the compiled ones stopped."""

    def __init__(self, envs: Sequence[TrainingEnv]) -> None:
        self._envs, self._history = envs, envs[0].history

    def __enter__(self) -> Self:
        envs, match = self._envs, cast(Match, find_match(self._envs[0].env))
        for env in envs:
            if env.first_seed is not None:  # A real reset seeds it, and readies its wrappers.
                env.observe()
        self._copies = copies = EnvArrays(
            match.kind,
            np.array(match.parameters, np.float64),
            episode_cut(envs[0]),
            np.array([source_of(env.unwrapped.np_random) for env in envs]),
            np.zeros((len(envs), match.state_size)),
            np.zeros((len(envs), gym.spaces.flatdim(envs[0].observation_space)), np.float32),
            np.full(len(envs), BETWEEN_EPISODES, np.int64),
            np.array([env.episode_return for env in envs]),
            np.zeros((2, 2), np.int64),
            np.empty((_BLOCK_STEPS, 6)),
            np.empty((_BLOCK_STEPS, 3)),
        )
        for copy, env in enumerate(envs):
            copies.states[copy] = cast(Any, env.unwrapped).state
            if env.observation is not None:
                copies.observations[copy], copies.h[copy] = env.observation, env.h
        return self

    def __exit__(self, *_: object) -> None:
        copies = self._copies
        for copy, env in enumerate(self._envs):
            state, h, observation = copies.states[copy], int(copies.h[copy]), None
            if h != BETWEEN_EPISODES:
                is_exact = env.observation_space.dtype == np.float64
                observation = (state if is_exact else copies.observations[copy]).copy()
            hand_back(env, state.copy(), observation, max(h, 0), float(copies.returns[copy]))

    @contextmanager
    def block(self, limit: Limit, most_steps: int = _BLOCK_STEPS) -> Iterator[EnvArrays]:
        """Copies that `may_step` until `limit`, or for `most_steps` if that is sooner."""
        copies, history = self._copies, self._history
        most_steps = min(limit.steps - history.steps, most_steps)
        copies.counts[:] = (0, 0), (most_steps, limit.episodes - history.episodes)
        yield copies
        n_steps, n_episodes = copies.counts[0].tolist()
        if n_episodes:
            ends, returns, lengths = copies.episodes[:n_episodes].T
            history.add_episodes(history.steps + ends, returns, lengths)
        history.steps += n_steps
        finite(copies.states, "an observation holds a NaN or an infinite number")
        if history.step_records is not None:
            self._record(copies.steps[:n_steps].tolist(), history.step_records)

    def _record(self, steps: list[list[float]], finished: list[list[StepRecord]]) -> None:
        is_continuous = self._copies.kind == PENDULUM
        for copy, h, action, reward, terminated, is_last in steps:
            env = self._envs[int(copy)]
            taken = np.array([action], np.float32) if is_continuous else int(action)
            env.episode_records.append(StepRecord(int(h), taken, reward, bool(terminated)))
            if is_last:
                finished.append(env.episode_records)
                env.episode_records = []
