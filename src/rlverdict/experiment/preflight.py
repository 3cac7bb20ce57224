"""Builds everything that a cell will need, so that a mistake shows before any training."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import gymnasium as gym

from rlverdict.agents.base import Agent, UnsupportedEnvironment
from rlverdict.common.arguments import parameters_of
from rlverdict.common.dotted import describe_exception
from rlverdict.common.errors import SettingError, UserError, under_key
from rlverdict.envs.making import time_limit
from rlverdict.envs.tables import read_table
from rlverdict.experiment.running import building, rollouts
from rlverdict.experiment.running.observers import build_callbacks, build_collectors
from rlverdict.experiment.running.randomness import borrowed_globals
from rlverdict.experiment.runs import Cell
from rlverdict.experiment.spec.environment import EnvSpec


def preflight(cell: Cell) -> list[str]:
    """Raises a `SettingError` for the first thing that could not work, and returns cautions
    about what could but is probably a mistake."""
    where = ("agents", cell.declared_as)
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))  # the runs will give them
        with under_key(*where):
            building.agent_class_of(cell.recipe)
        seed = cell.run(0, purpose="check").seed
        stack.enter_context(borrowed_globals(seed))
        train_env = stack.enter_context(_made(cell.recipe.env, cell.env_keys.get("train")))
        eval_env = stack.enter_context(_made(cell.evaluation.env, cell.env_keys.get("eval")))
        with blaming(where, f"building it for {cell.env}"):
            try:
                agent = building.build_agent(cell.recipe, seed, cell.budget, train_env)
            except UnsupportedEnvironment as error:
                raise UserError(f"cannot run on {cell.env}. {error}") from None
            for extra in agent.envs[1:]:
                stack.callback(extra.close)
            _check_methods(agent)
            building.fit_arguments(agent, cell.recipe)
            rollouts.policy_arguments(agent, cell.evaluation.policy_kwargs)
        if cell.budget is None and building.can_pause(type(agent)):
            raise SettingError(("budget",), f"'{cell.agent}' needs one: budget: {{steps: 50_000}}.")
        cautions = _check_episodes_end(cell, agent, train_env)
        _check_evaluation(cell, agent, eval_env)
        _check_observers(cell, agent)
        with blaming(where, "cautions()"):
            cautions += agent.cautions()
        return [f"{cell.agent} on {cell.env}: {caution}" for caution in cautions]


@contextmanager
def blaming(key: tuple[str, ...], activity: str) -> Iterator[None]:
    with under_key(*key):
        try:
            yield
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"{activity} raised {describe_exception(error)}") from None


def _made(spec: EnvSpec, key: tuple[str, ...] | None) -> closing[gym.Env]:
    with blaming(key or (), f"making {spec.label}"):
        env = spec.make()
        parameters, takes_any = parameters_of(env.unwrapped.reset)
        if "seed" not in parameters and not takes_any:
            env.close()
            raise UserError(
                f"{spec.label} follows the old Gym interface. It needs reset(self, *, seed=None, "
                "options=None), returning (observation, info), and a step that returns "
                "(observation, reward, terminated, truncated, info)."
            )
        return closing(env)


def _check_methods(agent: Agent) -> None:
    cls = type(agent)
    trains = not building.can_pause(cls) or any(
        building.overrides(cls, method) for method in ("act", "advance")
    )
    for is_there, method in ((trains, "act"), (building.overrides(cls, "policy"), "policy")):
        if not is_there:
            raise UserError(f"{cls.__name__} needs a method {method}(self, observation, h).")


def _check_episodes_end(cell: Cell, agent: Agent, env: gym.Env) -> list[str]:
    counts_episodes = cell.budget and cell.budget.episodes and building.can_pause(type(agent))
    if not counts_episodes or agent.horizon or time_limit(env):
        return []
    cure = "Add a horizon, such as horizon: 100, or give the budget in steps."
    table = read_table(env)
    if table is None:
        return [f"the budget counts episodes, and nothing cuts short one that goes on. {cure}"]
    if not table.terminated.any():
        problem = f"its budget counts episodes, but on {cell.env} they never end."
        raise SettingError(("agents", cell.declared_as), f"{problem} {cure}")
    return []


def _check_evaluation(cell: Cell, agent: Agent, env: gym.Env) -> None:
    for kind in ("observation", "action"):
        trained, scored = getattr(agent.env, f"{kind}_space"), getattr(env, f"{kind}_space")
        if _outline(trained) != _outline(scored):
            raise SettingError(
                cell.env_keys.get("eval", ("eval_env",)),
                f"its {kind} space is {_brief(scored)}, but '{cell.agent}' trains with "
                f"{_brief(trained)}. Use an environment with the same spaces.",
            )
    horizon = rollouts.horizon_of(agent, env, cell.evaluation.horizon)
    stages = agent.horizon if agent.plans_by_stage else None
    if stages is not None and horizon > stages and cell.evaluation.pass_stage:
        raise SettingError(
            ("eval_horizon",),
            f"'{cell.agent}' plans for {stages} steps and has no policy after them. "
            f"Lower eval_horizon to {stages}, or raise its horizon to {horizon}.",
        )


def _brief(space: gym.Space) -> str:
    return f"a Box of shape {space.shape}" if isinstance(space, gym.spaces.Box) else str(space)


def _outline(space: gym.Space) -> tuple[object, ...]:
    """Bounds may differ between training and evaluation; sizes may not."""
    return type(space), space.shape, str(getattr(space, "n", None))


def _check_observers(cell: Cell, agent: Agent) -> None:
    with blaming((), "building a collector or callback"):
        build_callbacks(cell.callbacks)
        if cell.collectors:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                for collector in build_collectors(cell.collectors, Path(scratch), agent):
                    collector.pre_training()
                    collector.end_training()
