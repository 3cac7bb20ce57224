"""Following a policy in an environment."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlverdict.agents.base import Agent
from rlverdict.agents.training_env import checked_copy, checked_reward
from rlverdict.agents.wrapped_policy import WrappedPolicy
from rlverdict.common.arguments import checked_arguments, parameters_of
from rlverdict.common.errors import SettingError, did_you_mean, under_key
from rlverdict.common.randomness import seed_globals
from rlverdict.engine.building import takes_mask
from rlverdict.envs.legal_actions import LegalActions
from rlverdict.envs.making import time_limit
from rlverdict.envs.masks import Mask, mask_after_step, mask_of
from rlverdict.envs.roles import limit_episodes
from rlverdict.store.runs import Evaluation

Policy = Callable[..., Any]
"""Takes an observation, the step of the episode and, optionally, an action mask."""

_NAMES_OF_THE_STAGE = ("h", "hh", "stage", "step", "t", "time")


def takes_stage(agent: Agent) -> bool:
    parameters, _ = parameters_of(agent.policy, skip=1)
    second = next(iter(parameters.values()), None)
    return second is not None and (
        second.name in _NAMES_OF_THE_STAGE or second.default is inspect.Parameter.empty
    )


def policy_arguments(agent: Agent, policy_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    with under_key("policy_kwargs"):
        return checked_arguments(agent.policy, policy_kwargs, skip=1 + takes_stage(agent))


def policy_of(agent: Agent, policy_kwargs: Mapping[str, Any], pass_stage: bool = True) -> Policy:
    arguments = policy_arguments(agent, policy_kwargs)
    policy, has_stage = agent.policy, takes_stage(agent)
    has_mask = takes_mask(policy)

    def act(observation: Any, h: int, mask: Mask | None = None) -> Any:
        given = arguments | {"action_mask": mask} if has_mask and mask is not None else arguments
        call = partial(policy.act, h) if isinstance(policy, WrappedPolicy) else policy
        return call(observation, *[h * pass_stage] * has_stage, **given)

    return act


def horizon_of(agent: Agent, env: gym.Env, spec: Evaluation) -> int:
    """The most steps that an evaluation episode can take."""
    limit = time_limit(env)
    horizon = (spec.whole_episodes and limit) or spec.horizon or agent.horizon or limit
    if horizon is None:
        raise SettingError(
            ("eval_horizon",),
            "the environment declares no time limit (by TimeLimit or max_episode_steps) and the "
            "agent no horizon, so an evaluation might never end. Add a limit, such as "
            "eval_horizon: 200.",
        )
    return min(horizon, limit or horizon)


def seed_rollouts(agent: Agent, seed: int) -> int:
    """Give everything that a rollout draws from a new stream. Returns the first reset's seed."""
    for_env, for_actions, for_globals, for_agent = np.random.SeedSequence(seed).generate_state(4)
    agent.rng.bit_generator.state = np.random.default_rng(for_agent).bit_generator.state
    agent.env.action_space.seed(int(for_actions))
    seed_globals(int(for_globals))
    return int(for_env)


class Episode(NamedTuple):
    total: float
    length: int
    info: dict[str, list[Any]]
    """The values that it gave for each of the keys that were asked for."""


class Player:
    """Plays whole episodes, with every action inside the environment's space."""

    def __init__(self, env: gym.Env, horizon: int, info_keys: Collection[str] = ()) -> None:
        self.env, self.horizon, self.info_keys = env, horizon, info_keys
        self.legal = LegalActions(env.action_space)
        limit_episodes(env, horizon)

    def episodes(self, policy: Policy, seed: int, count: int = 1) -> Iterator[Episode]:
        return (self._episode(policy, None if index else seed) for index in range(count))

    def _episode(self, policy: Policy, seed: int | None) -> Episode:
        env, rewards = self.env, []
        values: dict[str, list[Any]] = {key: [] for key in self.info_keys}
        observation, info = env.reset(seed=seed)
        mask = mask_of(env, info)
        for h in range(self.horizon):
            action = policy(checked_copy(observation, "observation"), h, mask)
            action = self.legal(checked_copy(action, "action"))
            observation, reward, terminated, truncated, info = env.step(action)
            rewards.append(checked_reward(reward))
            for key in values.keys() & info if values else ():
                values[key].append(checked_copy(info[key], f"info value '{key}'"))
            if terminated or truncated:
                break
            mask = mask_after_step(env, info, mask)
        for key in (key for key, given in values.items() if not given):
            hint = did_you_mean(key, map(str, info)) or "Its last `info` was empty."
            raise SettingError(
                ("statistics", "metrics"), f"an episode gave no '{key}' in info. {hint}"
            )
        return Episode(sum(rewards), len(rewards), values)


def episodes(
    policy: Policy, env: gym.Env, horizon: int, seed: int, count: int
) -> Iterator[tuple[float, int]]:
    """The return and length of each of `count` episodes."""
    return (episode[:2] for episode in Player(env, horizon).episodes(policy, seed, count))
