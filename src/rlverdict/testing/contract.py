"""The promises that the engine relies on an agent to keep."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
from threadpoolctl import threadpool_limits

from rlverdict.agents.autograd import graph_caution
from rlverdict.agents.base import Agent, UnsupportedEnvironment
from rlverdict.agents.budget import Budget
from rlverdict.common.dotted import describe_exception
from rlverdict.common.errors import UserError
from rlverdict.common.randomness import borrowed_globals
from rlverdict.config.agent import AgentSpec
from rlverdict.config.environment import EnvSpec
from rlverdict.engine import building
from rlverdict.engine.jobs import rollouts
from rlverdict.engine.policies import freeze, load_policy
from rlverdict.store.detaching import detached
from rlverdict.store.runs import AgentConfig
from rlverdict.testing import probe

PASSED = "passed"
_NEVER_PAUSED = "does not apply: the agent overrides fit, so it is never paused"

_DEFAULT_ENVS = (
    # Rewards near the start, so that any learner's behaviour soon depends on what it has seen.
    {
        "id": "rlverdict/GridWorld-v0",
        "params": {
            "nrows": 3,
            "ncols": 4,
            "reward_at": {(0, 1): 0.2, (0, 2): 0.5, (1, 0): 0.1, (2, 3): 1.0},
            "max_episode_steps": 15,
        },
    },
    "rlverdict/BallBenchmark-v0",
    "Pendulum-v1",
)
_SEED, _EPISODES, _LONGEST_EPISODE, _CLEAR_MAJORITY = 20240, 3, 50, 0.7
_PAUSES = (0.013, 0.37, 0.371, 0.8)


def check_agent(
    agent_class: Any,
    env: Any = None,
    init_kwargs: Mapping[str, Any] | None = None,
    steps: int = 5000,
) -> dict[str, str]:
    """Train the agent several times for `steps` steps, and raise an `AssertionError` that says
    which promises it breaks. Otherwise return, for each check, `passed` or why it did not apply.

    `env` is by default the first of a grid, a ball and a pendulum that the agent accepts.
    """
    agent_class, env, init_kwargs = detached((agent_class, env, init_kwargs))
    agent_class = AgentSpec.parse({"agent_class": agent_class}).agent_class
    subject = _Subject(agent_class, dict(init_kwargs or {}), Budget.parse({"steps": steps}))
    recipe = subject.first_accepted(_DEFAULT_ENVS if env is None else [env])
    if recipe is None:
        raise UserError("the agent accepts none of the default environments; pass one as env.")
    results, broken = {}, []
    with threadpool_limits(1):
        whole = subject.outcome(recipe)
        for name, check in _CHECKS.items():
            try:
                results[name] = check(subject, recipe, whole)
            except _Broken as fault:
                broken.append(f"{name}: {fault}")
            except Exception as error:
                broken.append(f"{name}: it raised {describe_exception(error)}")
            if broken and not results:
                break  # every other check compares two fits
    if broken:
        raise AssertionError("\n- ".join(["The agent breaks the contract.", *broken]))
    return results


class _Broken(Exception):
    pass


@dataclass(frozen=True)
class _Subject:
    agent_class: Any
    init_kwargs: dict[str, Any]
    budget: Budget

    def first_accepted(self, envs: Any) -> AgentConfig | None:
        """An agent that declares no spaces refuses one by tripping over it, so its error counts
        only if it can be built for none."""
        errors = []
        for env in envs:
            spec = EnvSpec.parse(env)
            recipe = AgentConfig(
                agent_class=self.agent_class, env=spec, init_kwargs=self.init_kwargs
            )
            try:
                with self.new(recipe):
                    return recipe
            except UnsupportedEnvironment:
                if len(envs) == 1:
                    raise
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return None

    @contextmanager
    def new(self, recipe: AgentConfig) -> Iterator[Agent]:
        """A new agent, with the process-wide generators seeded as they are in a run."""
        building.agent_class_of(recipe)  # may import torch, whose generator must be seeded too
        with (
            borrowed_globals(_SEED),
            closing(building.build_agent(recipe, _SEED, self.budget)) as agent,
        ):
            yield agent

    def outcome(self, recipe: AgentConfig, at_pause: Callable[[Agent], Agent] | None = None) -> Any:
        """All that training gave: its episodes, and how the final policy acts."""
        with self.new(recipe) as agent:
            for share in _PAUSES if at_pause else ():
                agent.advance(self.budget.limit(self.budget.share(share)))
                agent = at_pause(agent) if at_pause else agent
            agent.fit()
            history = agent.history
            return list(history.returns), list(history.end_steps), _behaviour(agent, recipe)


def _behaviour(agent: Agent, recipe: AgentConfig) -> list[Any]:
    """The actions of a few episodes. The agent's generators are put back, as the engine's copy of
    a policy would leave them."""
    actions: list[Any] = []
    policy = rollouts.policy_of(agent, {})

    def recorded(*given: Any) -> Any:
        action = policy(*given)
        actions.append(_as_lists(action))
        return action

    with ExitStack() as stack:
        env = stack.enter_context(closing(recipe.env.make()))
        stack.enter_context(borrowed_globals())
        for generator in (agent.rng, agent.env.action_space.np_random):
            stack.callback(setattr, generator.bit_generator, "state", generator.bit_generator.state)
        stack.callback(
            setattr, agent.env.action_space, "_np_random", agent.env.action_space.np_random
        )
        horizon = min(agent.horizon or _LONGEST_EPISODE, _LONGEST_EPISODE)
        seed = rollouts.seed_rollouts(agent, _SEED)
        list(rollouts.episodes(recorded, env, horizon, seed, _EPISODES))
    return actions


def _as_lists(action: Any) -> Any:
    """A copy that `==` can compare."""
    if isinstance(action, Mapping):
        return {key: _as_lists(part) for key, part in action.items()}
    return list(map(_as_lists, action)) if type(action) is tuple else np.asarray(action).tolist()


def _same_seed(subject: _Subject, recipe: AgentConfig, whole: Any) -> str:
    if subject.outcome(recipe) != whole:
        raise _Broken("two fits with one seed differ. Draw every random number from self.rng.")
    return PASSED


def _split_fit(subject: _Subject, recipe: AgentConfig, whole: Any) -> str:
    if not building.can_pause(building.agent_class_of(recipe)):
        return _NEVER_PAUSED
    cure = (
        "Keep all of training's state in attributes, and let nothing depend on where "
        "advance() stops."
    )

    def resumed(agent: Agent) -> Agent:
        nonlocal cure
        cure = graph_caution(agent) or cure
        return cloudpickle.loads(cloudpickle.dumps(agent))

    if subject.outcome(recipe, resumed) != whole:
        raise _Broken(f"pausing, and resuming from a checkpoint, changes the result. {cure}")
    return PASSED


def _no_side_effect(subject: _Subject, recipe: AgentConfig, whole: Any) -> str:
    def looked_at(agent: Agent) -> Agent:
        freeze(agent)
        _behaviour(agent, recipe)
        return agent

    if not building.can_pause(building.agent_class_of(recipe)):
        return _NEVER_PAUSED
    watched = subject.outcome(recipe, looked_at)
    # If the pauses alone explain a difference, that is a fault of splitting, and already named.
    if watched != whole and watched != subject.outcome(recipe, lambda agent: agent):
        raise _Broken("calling policy() or export_policy() during training changes what is learnt.")
    return PASSED


def _save_and_load(subject: _Subject, recipe: AgentConfig, whole: Any) -> str:
    with subject.new(recipe) as agent, closing(recipe.env.make()) as env:
        agent.fit()
        loaded = load_policy(freeze(agent), recipe, _SEED, subject.budget, env)
        if _behaviour(loaded, recipe) != whole[-1]:
            raise _Broken("the stored policy acts differently. Export all that policy() uses.")
    return PASSED


def _episode_ends(subject: _Subject, recipe: AgentConfig, whole: Any) -> str:
    def chooses(stay: bool, task: type[probe.Probe]) -> bool:
        """Whether the fitted policy clearly does, on the first form of the task that it takes."""
        forms = [
            (task, {"box_observations": observations, "box_actions": actions})
            for actions, observations in itertools.product((False, True), repeat=2)
        ]
        if (accepted := subject.first_accepted(forms)) is None:
            return False
        with subject.new(accepted) as agent:
            agent.fit()
            policy, start = rollouts.policy_of(agent, {}), agent.env.observation_of(0)
            share = np.mean([task.is_stay(policy(start, 0, None)) == stay for _ in range(200)])
        return bool(share >= _CLEAR_MAJORITY)

    unlearnt = f"does not apply: the agent did not learn a control task in {subject.budget}"
    try:
        if not chooses(False, probe.StayingIsUseless):
            return unlearnt
    except Exception as error:  # its code or its settings may suit only the user's environment
        return f"does not apply: on a control task the agent raised {describe_exception(error)}"
    if chooses(True, probe.StayingIsCut):
        return PASSED
    if not chooses(True, probe.StayingPaysLater):
        return unlearnt
    cure = "After `terminated` the next value must be 0, and gamma must be above 0.5."
    if chooses(True, probe.CashingTerminates):
        cure = "After `truncated`, bootstrap from next_observation: only `terminated` ends a value."
    choice = "a reward of 1 that ends the episode over 0.5 at every step, which is worth more"
    raise _Broken(f"on a test task, it chose {choice}. {cure}")


_CHECKS = {
    "same seed, same result": _same_seed,
    "a split fit equals a whole one": _split_fit,
    "save and load": _save_and_load,
    "evaluation has no side effect": _no_side_effect,
    "truncation and termination": _episode_ends,
}
