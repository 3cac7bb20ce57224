"""Builds everything that a group will need, so that a mistake shows before any training."""

import copy
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import gymnasium as gym

from rlverdict.agents.base import Agent, UnsupportedEnvironment
from rlverdict.common.dotted import describe_exception
from rlverdict.common.errors import SettingError, UserError, under_key
from rlverdict.common.randomness import seed_globals
from rlverdict.config.environment import EnvSpec
from rlverdict.config.limits import MOST_STEPS_OF_AN_EPISODE
from rlverdict.engine import building, interfaces
from rlverdict.engine.jobs import rollouts
from rlverdict.engine.jobs.actors import actor_cautions
from rlverdict.engine.jobs.observers import build_callbacks, build_collectors
from rlverdict.engine.scripts.trial import cautions_about
from rlverdict.envs import roles
from rlverdict.envs.making import time_limit
from rlverdict.envs.masks import Mask
from rlverdict.envs.tables import read_table
from rlverdict.envs.wrapper_state import PolicyWrappers
from rlverdict.store.runs import RunGroup


def preflight(group: RunGroup, about_envs: list[str] | None = None) -> list[str]:
    """Raises a `SettingError` for the first thing that could not work, and returns cautions
    about what could but is probably a mistake. `about_envs` is what `try_environment` said, if a
    worker has already called it."""
    if not group.is_built_here:
        with under_key("agents", group.declared_as):
            return [f"{group.agent} on {group.env}: {each}" for each in cautions_about(group)]
    if about_envs is None:
        specs = {"train": group.recipe.env, "eval": group.evaluation.env}
        about_envs = [
            caution
            for use, spec in specs.items()
            if not spec.is_well_known
            for caution in try_environment(spec, group.env_keys.get(use, ()))
        ]
    where = ("agents", group.declared_as)
    with ExitStack() as stack:
        stack.enter_context(interfaces.quietly())
        with under_key(*where):
            building.agent_class_of(group.recipe)
        seed = group.run(0, purpose="check").seed
        seed_globals(seed)
        # One at a time, since a process may be allowed no more.
        with _made(group.evaluation.env, group.env_keys.get("eval", ())) as declared:
            stored_with_policy = roles.names_of(roles.sorted_out(declared), _is_of_policy)
        lender = stack.enter_context(ExitStack())
        train_env = lender.enter_context(_made(group.recipe.env, group.env_keys.get("train", ())))
        with blaming(where, f"building it for {group.env}"):
            try:
                agent = building.build_agent(group.recipe, seed, group.budget, train_env)
            except UnsupportedEnvironment as error:
                raise UserError(f"cannot run on {group.env}. {error}") from None
            for extra in agent.envs[1:]:
                lender.callback(extra.close)
            cautions = interfaces.check_agent_methods(agent)
            building.fit_arguments(agent, group.recipe)
            rollouts.policy_arguments(agent, group.evaluation.policy_kwargs)
        if group.budget is None and building.can_pause(type(agent)):
            raise SettingError(
                ("budget",), f"'{group.agent}' needs one: budget: {{steps: 50_000}}."
            )
        cautions += _check_episodes_end(group, agent, train_env)
        _check_observers(group, agent)
        with blaming(where, "cautions()"):
            cautions += actor_cautions(group, agent) + agent.cautions()
        with under_key(*group.env_keys.get("train", ())):
            shown = _shown_to_policy(train_env, stored_with_policy)
        lender.close()
        with _made(group.evaluation.env, group.env_keys.get("eval", ()), group.recipe.env) as env:
            cautions += _check_evaluation(group, agent, env, shown)
    return [
        *(f"{group.env}: {caution}" for caution in dict.fromkeys(about_envs)),
        *(f"{group.agent} on {group.env}: {caution}" for caution in cautions),
    ]


def try_environment(spec: EnvSpec, key: tuple[str, ...]) -> list[str]:
    """Takes a few steps. Refuses what is not an environment, and returns cautions."""
    with interfaces.quietly(), _made(spec, key) as env, under_key(*key):
        return interfaces.check_environment(env) + interfaces.cautions_about(spec.profile)


def distinct_cautions(found: Iterable[tuple[RunGroup, list[str]]]) -> list[str]:
    """Of the combinations of a sweep that share a caution, the first stands for all."""
    first: dict[tuple[str, str], str] = {}
    for group, cautions in found:
        for caution in cautions:
            owner = group.declared_as if caution.startswith(f"{group.agent} on ") else ""
            first.setdefault((owner, caution.removeprefix(owner and group.agent)), caution)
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


def _made(spec: EnvSpec, key: tuple[str, ...], trained: EnvSpec | None = None) -> closing[gym.Env]:
    with blaming(key, f"making {spec.label}"):
        return closing(spec.make(trained=trained))


def _is_of_policy(layer: roles.Layer) -> bool:
    return layer.is_of_policy


def _shown_to_policy(train_env: gym.Env, taken_off_eval_env: list[str]) -> gym.Space:
    """The observations that a stored policy takes, which are those beneath its own wrappers."""
    own = roles.names_of(roles.sorted_out(train_env), _is_of_policy)
    for name in (name for name in taken_off_eval_env[1:] if name not in own):
        raise UserError(
            f"only the evaluation environment has {name} after {taken_off_eval_env[0]}, where the "
            f"policy's own wrappers go. Put it before {taken_off_eval_env[0]}."
        )
    if not own:
        return train_env.observation_space
    wrappers = PolicyWrappers(train_env, {})
    space = copy.deepcopy(wrappers.feed.observation_space)
    wrappers.last_action = copy.deepcopy(train_env.action_space).sample()
    for h in range(2):
        wrappers.observe(space.sample(), h)
    return space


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


def _check_evaluation(group: RunGroup, agent: Agent, env: gym.Env, shown: gym.Space) -> list[str]:
    spaces = {"observation": shown, "action": agent.env.action_space}
    for kind, trained in spaces.items():
        scored = getattr(env, f"{kind}_space")
        if _outline(trained) != _outline(scored):
            raise SettingError(
                group.env_keys.get("eval", ("eval_env",)),
                f"its {kind} space is {_brief(scored)}, but '{group.agent}' trains with "
                f"{_brief(trained)}. Use an environment with the same spaces, or give the agent "
                "an eval_env of its own.",
            )
    horizon = rollouts.horizon_of(agent, env, group.evaluation)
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
    if keys := {key for key, _ in group.evaluation.info}:
        _check_info(rollouts.Player(env, min(horizon, MOST_STEPS_OF_AN_EPISODE), keys))
    if isinstance(env.action_space, gym.spaces.Box) and env.action_space != agent.env.action_space:
        return [
            f"it trains with actions in {agent.env.action_space}, and is scored with actions "
            f"clipped to {env.action_space}."
        ]
    return []


def _check_info(player: rollouts.Player) -> None:
    """Every episode must give the keys, even one that is played badly."""
    space = player.env.action_space
    space.seed(0)

    def any_action(observation: object, h: int, mask: Mask | None) -> object:
        is_masked = mask is not None and isinstance(space, gym.spaces.Discrete)
        return space.sample(mask.astype("int8") if is_masked else None)  # type: ignore[union-attr]

    try:
        next(player.episodes(any_action, 0))
    except SettingError:
        raise
    except Exception:  # the runs will record it, with its traceback
        pass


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
