"""Environments and agents for trying out a policy, apart from the run that trains it."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import gymnasium as gym

from rlverdict.agents.base import Agent
from rlverdict.common.randomness import borrowed_globals
from rlverdict.config.environment import EnvSpec
from rlverdict.engine.policies import FrozenPolicy, load_policy
from rlverdict.store.runs import Run


@contextmanager
def scoring_envs(run: Run, scored: EnvSpec) -> Iterator[tuple[gym.Env, gym.Env]]:
    """A training environment for policies to borrow, and the one that scores them. The first is
    closed at once if a process can have only one open; most policies need only its spaces."""
    make = partial(scored.make, run.env_seed, trained=run.group.recipe.env)
    with ExitStack() as lender:
        own = lender.enter_context(closing(run.make_env()))
        try:
            env = make()
        except Exception:
            lender.close()
            env = make()
        with closing(env):
            yield own, env


@contextmanager
def loaded_policy(policy: FrozenPolicy, run: Run, env: gym.Env) -> Iterator[Agent]:
    """An agent that follows `policy` and borrows `env`. Any that it adds are closed afterwards."""
    group = run.group
    with borrowed_globals(run.seed):
        agent = load_policy(policy, group.recipe, run.seed, group.budget, env, run.env_seed)
    try:
        yield agent
    finally:
        for added in agent.envs:
            if added.unwrapped is not env.unwrapped:
                added.close()
