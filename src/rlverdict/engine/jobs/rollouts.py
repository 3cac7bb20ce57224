"""Following a policy in an environment."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from rlverdict.agents.base import Agent
from rlverdict.agents.training_env import checked_copy, checked_reward
from rlverdict.common.arguments import checked_arguments, parameters_of
from rlverdict.common.errors import SettingError, under_key
from rlverdict.common.randomness import seed_globals
from rlverdict.envs.making import time_limit

Policy = Callable[[Any, int], Any]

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
    if takes_stage(agent):
        return lambda observation, h: agent.policy(observation, h * pass_stage, **arguments)
    return lambda observation, h: agent.policy(observation, **arguments)


def horizon_of(agent: Agent, env: gym.Env, declared: int | None) -> int:
    """The most steps that an evaluation episode can take."""
    limit = time_limit(env)
    horizon = declared or agent.horizon or limit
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


def rewards(policy: Policy, env: gym.Env, horizon: int, seed: int | None) -> Iterator[float]:
    """The rewards of one episode, one for each step as it is taken."""
    observation, _ = env.reset(seed=seed)
    for h in range(horizon):
        action = policy(checked_copy(observation, "observation"), h)
        observation, reward, terminated, truncated, _ = env.step(checked_copy(action, "action"))
        yield checked_reward(reward)
        if terminated or truncated:
            return


def episodes(
    policy: Policy, env: gym.Env, horizon: int, seed: int, count: int
) -> Iterator[tuple[float, int]]:
    """The return and length of each of `count` episodes."""
    for episode in range(count):
        received = list(rewards(policy, env, horizon, seed if episode == 0 else None))
        yield sum(received), len(received)
