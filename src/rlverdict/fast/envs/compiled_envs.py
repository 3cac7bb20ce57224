"""Hands training environments over to their twins, and takes them back.

with CompiledEnvs(agent.envs) as stand_in:  # If can_stand_in(agent.envs).
    while not history.reached(limit):
        with stand_in.block(limit) as twins:
            some_kernel(twins, ...)  # See `stepping`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self, cast

import gymnasium as gym
import numpy as np

from rlverdict.agents.budget import Limit
from rlverdict.agents.history import Diverged, StepRecord
from rlverdict.agents.training_env import TrainingEnv
from rlverdict.fast.envs.draws import function_addresses, source_of
from rlverdict.fast.envs.matching import Match, find_twin
from rlverdict.fast.envs.stepping import BETWEEN_EPISODES, PENDULUM, Twins
from rlverdict.fast.handover import episode_cut, hand_back

_BLOCK_STEPS = 4096


def can_stand_in(envs: Sequence[TrainingEnv]) -> bool:
    """Whether all of `envs` are one unmodified environment that has a twin.

    Collectors play no part in this. A twin records its steps, so they cannot change what is learnt.
    """
    first, *others = ((find_twin(env.env), episode_cut(env)) for env in envs)
    return first[0] is not None and all(o == first for o in others) and bool(function_addresses())


class CompiledEnvs:
    """Within `with`, the twins hold the episodes in progress, and the history is kept up to date.
    Afterwards the real environments go on from where the twins stopped."""

    def __init__(self, envs: Sequence[TrainingEnv]) -> None:
        self._envs, self._history = envs, envs[0].history

    def __enter__(self) -> Self:
        envs, match = self._envs, cast(Match, find_twin(self._envs[0].env))
        for env in envs:
            if env.first_seed is not None:  # A real reset seeds it, and readies its wrappers.
                env.observe()
        self._twins = twins = Twins(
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
            twins.states[copy] = cast(Any, env.unwrapped).state
            if env.observation is not None:
                twins.observations[copy], twins.h[copy] = env.observation, env.h
        return self

    def __exit__(self, *_: object) -> None:
        twins = self._twins
        for copy, env in enumerate(self._envs):
            state, h, observation = twins.states[copy], int(twins.h[copy]), None
            if h != BETWEEN_EPISODES:
                is_exact = env.observation_space.dtype == np.float64
                observation = (state if is_exact else twins.observations[copy]).copy()
            hand_back(env, state.copy(), observation, max(h, 0), float(twins.returns[copy]))

    @contextmanager
    def block(self, limit: Limit) -> Iterator[Twins]:
        """Twins that `may_step` until `limit`, or for a few thousand steps if that is sooner."""
        twins, history = self._twins, self._history
        most_steps = min(limit.steps - history.steps, _BLOCK_STEPS)
        twins.counts[:] = (0, 0), (most_steps, limit.episodes - history.episodes)
        yield twins
        n_steps, n_episodes = twins.counts[0].tolist()
        if n_episodes:
            ends, returns, lengths = twins.episodes[:n_episodes].T
            history.add_episodes(history.steps + ends, returns, lengths)
        history.steps += n_steps
        if not np.isfinite(twins.states).all():
            raise Diverged("an observation holds a NaN or an infinite number")
        if history.step_records is not None:
            self._record(twins.steps[:n_steps].tolist(), history.step_records)

    def _record(self, steps: list[list[float]], finished: list[list[StepRecord]]) -> None:
        is_continuous = self._twins.kind == PENDULUM
        for copy, h, action, reward, terminated, is_last in steps:
            env = self._envs[int(copy)]
            taken = np.array([action], np.float32) if is_continuous else int(action)
            env.episode_records.append(StepRecord(int(h), taken, reward, bool(terminated)))
            if is_last:
                finished.append(env.episode_records)
                env.episode_records = []
