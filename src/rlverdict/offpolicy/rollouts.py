"""Undiscounted returns of a stored policy, from the ordinary start or from given states."""

from typing import Any

import gymnasium as gym
import numpy as np

from rlverdict.agents.linear.ace import ACELearner
from rlverdict.agents.linear.softmax import Actor
from rlverdict.agents.training_env import checked_reward
from rlverdict.common.errors import UserError
from rlverdict.envs.model import sampler
from rlverdict.offpolicy.compiled_rollouts import dynamics_of, roll_out
from rlverdict.offpolicy.experience import actions_of, sample_action
from rlverdict.offpolicy.slices import Array


class Rollouts:
    """One for each of `starts`, or `count` from the ordinary start. Asking for more rollouts
    leaves the earlier ones as they were."""

    def __init__(
        self, learner: Any, env: gym.Env, horizon: int, count: int, starts: Array | None, seed: int
    ) -> None:
        self._learner, self._env, self._horizon = learner, env, horizon
        self._count, self._starts = count, starts
        is_ace = type(learner).probabilities is ACELearner.probabilities
        self._dynamics = dynamics_of(env) if is_ace else None
        if self._dynamics is not None and starts is None:
            env.reset(seed=seed)
            self._starts = np.array([np.array(env.reset()[0]) for _ in range(count)])

    def returns(self, weights: Array, seed: int) -> Array:
        if self._dynamics is None:
            seeds = np.random.SeedSequence(seed).generate_state(self._count).tolist()
            return np.array([self._in_python(weights, *each) for each in enumerate(seeds)])
        coder, actor = self._learner.coder, Actor(weights, self._learner.actor.groups)
        states = np.array(self._starts, np.float64).reshape(self._count, len(coder.low))
        x, pi = np.zeros(coder.n_active, np.int64), np.zeros(len(weights))
        returns = np.zeros(self._count)
        roll_out(self._dynamics, coder, actor, states, seed, self._horizon, x, pi, returns)
        return returns

    def _in_python(self, weights: Array, rollout: int, seed: int) -> float:
        env, rng, total = self._env, np.random.default_rng([seed, 1]), 0.0
        state, actions, sample = env.reset(seed=seed)[0], actions_of(env), None
        if self._starts is not None:
            state = (
                self._starts[rollout].copy()
                if self._starts.ndim > 1
                else int(self._starts[rollout])
            )
            if (sample := sampler(env)) is None:
                env.unwrapped.state = np.copy(state) if np.ndim(state) else state  # type: ignore[attr-defined]
        for _ in range(self._horizon):
            chances = self._learner.probabilities(weights, state)
            action = actions[sample_action(chances, len(actions), rng.random())[0]]
            step = sample(state, action) if sample else env.step(action)
            state, reward, terminated, truncated, _ = step
            total += checked_reward(reward)
            if terminated or truncated:
                break
        return total


def require_settable_state(env: gym.Env) -> None:
    observation, state = env.reset(seed=0)[0], getattr(env.unwrapped, "state", None)
    is_observed = state is not None and np.shape(state) == np.shape(observation)
    if sampler(env) is None and not (is_observed and np.allclose(np.array(state), observation)):
        raise UserError(
            "excursions need an environment with sample(state, action), or whose attribute "
            "`state` is the observation. Add one, or write objectives: [episodic]."
        )
