"""Builds everything that a group will need, so that a mistake shows before any training."""

import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import gymnasium as gym

from rlverdict.agents.base import Agent, UnsupportedEnvironment
from rlverdict.common.dotted import describe_exception
from rlverdict.common.errors import SettingError, UserError, under_key
from rlverdict.common.randomness import borrowed_globals
from rlverdict.config.environment import EnvSpec
from rlverdict.config.limits import MOST_STEPS_OF_AN_EPISODE
from rlverdict.engine import building, interfaces
from rlverdict.engine.jobs import rollouts
from rlverdict.engine.jobs.actors import actor_cautions
from rlverdict.engine.jobs.observers import build_callbacks, build_collectors
from rlverdict.envs.making import time_limit
from rlverdict.envs.tables import read_table
from rlverdict.store.runs import RunGroup


def preflight(group: RunGroup) -> list[str]:
    """Raises a `SettingError` for the first thing that could not work, and returns cautions
    about what could but is probably a mistake."""
    where = ("agents", group.declared_as)
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))  # the runs will give them
        with under_key(*where):
            building.agent_class_of(group.recipe)
        seed = group.run(0, purpose="check").seed
        stack.enter_context(borrowed_globals(seed))
        envs = {}
        for use, spec in (("train", group.recipe.env), ("eval", group.evaluation.env)):
            with borrowed_globals(seed):
                envs[use] = stack.enter_context(_made(spec, group.env_keys.get(use, ())))
        train_env, eval_env = envs["train"], envs["eval"]
        cautions = _check_environments(group, envs, seed)
        with blaming(where, f"building it for {group.env}"):
            try:
                agent = building.build_agent(group.recipe, seed, group.budget, train_env)
            except UnsupportedEnvironment as error:
                raise UserError(f"cannot run on {group.env}. {error}") from None
            for extra in agent.envs[1:]:
                stack.callback(extra.close)
            cautions += interfaces.check_agent_methods(agent)
            building.fit_arguments(agent, group.recipe)
            rollouts.policy_arguments(agent, group.evaluation.policy_kwargs)
        if group.budget is None and building.can_pause(type(agent)):
            raise SettingError(
                ("budget",), f"'{group.agent}' needs one: budget: {{steps: 50_000}}."
            )
        cautions += _check_episodes_end(group, agent, train_env)
        cautions += actor_cautions(group, agent)
        _check_evaluation(group, agent, eval_env)
        _check_observers(group, agent)
        with blaming(where, "cautions()"):
            cautions += agent.cautions()
        return [f"{group.agent} on {group.env}: {caution}" for caution in cautions]


def distinct_cautions(found: Iterable[tuple[RunGroup, list[str]]]) -> list[str]:
    """Of the combinations of a sweep that share a caution, the first stands for all."""
    first: dict[tuple[str, str], str] = {}
    for group, cautions in found:
        for caution in cautions:
            first.setdefault((group.declared_as, caution.removeprefix(group.agent)), caution)
    return list(first.values())


@contextmanager
def blaming(key: tuple[str, ...], activity: str) -> Iterator[None]:
    with under_key(*key):
        try:
            yield
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"{activity} raised {describe_exception(error)}") from None


def _made(spec: EnvSpec, key: tuple[str, ...]) -> closing[gym.Env]:
    with blaming(key, f"making {spec.label}"):
        return closing(spec.make())


def _check_environments(group: RunGroup, envs: Mapping[str, gym.Env], seed: int) -> list[str]:
    traces = []
    for use, env in envs.items():
        with under_key(*group.env_keys.get(use, ())), borrowed_globals(seed):
            traces.append(interfaces.probe_environment(env, seed))
    are_copies = "train" in group.env_keys and group.env_keys["train"] == group.env_keys.get("eval")
    return interfaces.environment_cautions(envs["train"], traces if are_copies else traces[:1])


def _check_episodes_end(group: RunGroup, agent: Agent, env: gym.Env) -> list[str]:
    counts_episodes = group.budget and group.budget.episodes and building.can_pause(type(agent))
    if not counts_episodes or agent.horizon or time_limit(env):
        return []
    cure = "Add a horizon, such as horizon: 100, or give the budget in steps."
    table = read_table(env)
    if table is None:
        return [f"the budget counts episodes, and nothing cuts short one that goes on. {cure}"]
    if not table.terminated.any():
        problem = f"its budget counts episodes, but on {group.env} they never end."
        raise SettingError(("agents", group.declared_as), f"{problem} {cure}")
    return []


def _check_evaluation(group: RunGroup, agent: Agent, env: gym.Env) -> None:
    for kind in ("observation", "action"):
        trained, scored = getattr(agent.env, f"{kind}_space"), getattr(env, f"{kind}_space")
        if _outline(trained) != _outline(scored):
            raise SettingError(
                group.env_keys.get("eval", ("eval_env",)),
                f"its {kind} space is {_brief(scored)}, but '{group.agent}' trains with "
                f"{_brief(trained)}. Use an environment with the same spaces.",
            )
    horizon = rollouts.horizon_of(agent, env, group.evaluation.horizon)
    if horizon > MOST_STEPS_OF_AN_EPISODE and group.evaluation.exact and read_table(env):
        problem = f"an exact score takes every step, and the limit is {MOST_STEPS_OF_AN_EPISODE:,}."
        raise SettingError(("eval_horizon",), f"{problem} Lower it, or add exact_scores: false.")
    stages = agent.horizon if agent.plans_by_stage else None
    if stages is not None and horizon > stages and group.evaluation.pass_stage:
        raise SettingError(
            ("eval_horizon",),
            f"'{group.agent}' plans for {stages} steps and has no policy after them. "
            f"Lower eval_horizon to {stages}, or raise its horizon to {horizon}.",
        )


def _brief(space: gym.Space) -> str:
    return f"a Box of shape {space.shape}" if isinstance(space, gym.spaces.Box) else str(space)


def _outline(space: gym.Space) -> tuple[object, ...]:
    """Bounds may differ between training and evaluation; sizes may not."""
    return type(space), space.shape, str(getattr(space, "n", None))


def _check_observers(group: RunGroup, agent: Agent) -> None:
    with blaming((), "building a collector or callback"):
        build_callbacks(group.callbacks)
        if group.collectors:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                for collector in build_collectors(group.collectors, Path(scratch), agent):
                    collector.pre_training()
                    collector.end_training()
