"""Environments and agents for trying out a policy, apart from the run that trains it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import gymnasium as gym

from rlverdict.agents.base import Agent
from rlverdict.common.randomness import borrowed_globals
from rlverdict.config.environment import EnvSpec
from rlverdict.engine.policies import FrozenPolicy, load_policy
from rlverdict.store.runs import Run


def fresh_env(spec: EnvSpec, run: Run) -> closing[gym.Env]:
    """One whose constructor draws from the global generators gets what it got in training."""
    with borrowed_globals(run.seed):
        return closing(spec.make())


@contextmanager
def loaded_policy(policy: FrozenPolicy, run: Run, env: gym.Env) -> Iterator[Agent]:
    """An agent that follows `policy` and borrows `env`. Any that it adds are closed afterwards."""
    with borrowed_globals(run.seed):
        agent = load_policy(policy, run.group.recipe, run.seed, run.group.budget, env)
    try:
        yield agent
    finally:
        for added in agent.envs:
            if added.unwrapped is not env.unwrapped:
                added.close()
