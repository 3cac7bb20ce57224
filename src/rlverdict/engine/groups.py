"""From an experiment to its groups: sweeps expanded, defaults and global values applied."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from rlverdict.agents.budget import Budget
from rlverdict.common.errors import SettingError, UserError, did_you_mean, under_key
from rlverdict.config.built_ins import built_in_name, laid_over
from rlverdict.config.environment import EnvSpec
from rlverdict.config.limits import MOST_STORED_POLICIES
from rlverdict.config.models import AgentSpec, Experiment
from rlverdict.engine.jobs.observers import can_stop_training, resolved
from rlverdict.store.inputs.declared import declared_digests
from rlverdict.store.runs import AgentConfig, Evaluation, RunGroup
from rlverdict.store.user_code import search_beside

_BUDGET_ARGUMENTS = {"n_episodes": "episodes", "total_timesteps": "steps"}
# rlberry's `fit_budget` counts steps for these, and episodes for the other built-in agents.
_FIT_BUDGET_IN_STEPS = ("ppo", "a2c", "dqn", "sac", "q_learning")


def groups_of(experiment: Experiment) -> list[RunGroup]:
    """One group for each agent and environment."""
    search_beside(experiment.folders)
    _check_dependencies(experiment)
    groups = [
        _group(experiment, declared_as, name, env, values)
        for declared_as, agent in experiment.agents.items()
        for name, values in _combinations(declared_as, agent)
        for env in experiment.tasks
    ]
    seen = set()
    for group in groups:
        if (group.agent, group.env) in seen:
            problem = f"two agents are named '{group.agent}'. Rename one or drop a repeated value."
            raise SettingError(("agents", group.declared_as), problem)
        seen.add((group.agent, group.env))
    return groups


def groups_named(names: Collection[str], groups: Sequence[RunGroup]) -> set[RunGroup]:
    """Those that `retrain` means by the names of agents and environments, or by `all`."""
    answers_to = {group: {group.agent, group.declared_as, group.env, "all"} for group in groups}
    known = set().union(*answers_to.values())
    for name in (name for name in names if name not in known):
        problem = f"there is no agent or environment '{name}'. {did_you_mean(name, known)}"
        raise UserError(f"--params: retrain: {problem}".strip())
    return {group for group, own in answers_to.items() if not own.isdisjoint(names)}


def _check_dependencies(experiment: Experiment) -> None:
    """Here, where the key that names a missing file is known."""
    owners: dict[tuple[str, ...], Any] = {(): experiment}
    owners |= {("agents", name): agent for name, agent in experiment.agents.items()}
    owners |= {("envs", name): task for name, task in experiment.envs.items()}
    for key, owner in list(owners.items()):
        owners |= {(*key, use): getattr(owner, use, None) for use in ("train_env", "eval_env")}
    for key, owner in owners.items():
        with under_key(*key):
            declared_digests(owner.depends_on if owner else (), experiment.folders)


def _combinations(name: str, agent: AgentSpec) -> Iterator[tuple[str, dict[str, Any]]]:
    for combination in itertools.product(*agent.grid.values()):
        values = dict(zip(agent.grid, combination, strict=True))
        label = ", ".join(f"{key}={value}" for key, value in values.items())
        yield (f"{name}[{label}]" if values else name), values


def _group(
    experiment: Experiment,
    declared_as: str,
    name: str,
    env: str,
    sweep_values: dict[str, Any],
) -> RunGroup:
    agent, task = experiment.agents[declared_as], experiment.tasks[env]
    horizon = {"horizon": experiment.horizon} if experiment.horizon else {}
    own_init = {**horizon, **agent.init_kwargs}
    own_fit, swept = dict(agent.fit_kwargs), dict(sweep_values)
    global_init, global_fit = (
        dict(experiment.global_init_kwargs),
        dict(experiment.global_fit_kwargs),
    )
    with under_key("agents", declared_as):
        budgets = [
            _take_budget(agent.agent_class, swept, {}),
            _take_budget(agent.agent_class, global_init, global_fit),
            _take_budget(agent.agent_class, own_init, own_fit, agent.budget),
            experiment.budget,
        ]
    budget, every = next(filter(None, budgets), None), experiment.eval_every
    if budget and every and budget.amount > every * MOST_STORED_POLICIES:
        problem = f"would store over {MOST_STORED_POLICIES:,} policies for each run; raise it."
        raise SettingError(("eval_every",), problem)

    task_key = ("train_env",) if experiment.train_env else ("envs", env)
    training = [
        (agent.train_env, ("agents", declared_as, "train_env")),
        (task.environment(), task_key),
    ]
    evaluating = [
        (agent.eval_env, ("agents", declared_as, "eval_env")),
        training[0],
        (task.eval_env, (*task_key, "eval_env")),
        (experiment.eval_env, ("eval_env",)),
        training[1],
    ]
    (train_env, train_key), (eval_env, eval_key) = _first(training), _first(evaluating)
    callbacks = resolved(experiment.callbacks, "callbacks")
    return RunGroup(
        agent=name,
        env=env,
        seed=experiment.seed,
        recipe=AgentConfig(
            agent_class=agent.agent_class,
            env=train_env,
            init_kwargs=laid_over(agent.agent_class, own_init, global_init, swept),
            fit_kwargs=own_fit | global_fit,
            stopping_callbacks=tuple(filter(can_stop_training, callbacks)),
            depends_on=(*experiment.depends_on, *agent.depends_on),
        ),
        budget=budget,
        evaluation=Evaluation(
            env=eval_env,
            horizon=task.eval_horizon or experiment.eval_horizon,
            n_sim=experiment.n_sim,
            n_sim_curve=experiment.n_sim_curve,
            policy_kwargs=agent.policy_kwargs | experiment.global_policy_kwargs,
            exact=experiment.exact_scores,
        ),
        declared_as=declared_as,
        sweep_values=sweep_values,
        eval_every=experiment.eval_every,
        collectors=resolved(experiment.collectors, "collectors"),
        callbacks=callbacks,
        checkpoint=experiment.checkpoint,
        time_limit=experiment.time_limit,
        retries=experiment.retries,
        n_actors=experiment.n_actors if agent.n_actors is None else agent.n_actors,
        folders=experiment.folders,
        ignore_inputs=experiment.ignore_inputs,
        env_keys={"train": train_key, "eval": eval_key},
    )


def _first(choices: Sequence[tuple[Any, tuple[str, ...]]]) -> tuple[EnvSpec, tuple[str, ...]]:
    env, key = next((env, key) for env, key in choices if env is not None)
    return env.model_copy(update={"name": None}), key


def _take_budget(
    agent_class: Any,
    init_kwargs: dict[str, Any],
    fit_kwargs: dict[str, Any],
    declared: Budget | None = None,
) -> Budget | None:
    """Remove a budget from an agent's arguments, and return it."""
    budgets = [declared] if declared else []
    for group, kwargs in (("init_kwargs", init_kwargs), ("fit_kwargs", fit_kwargs)):
        for argument in [name for name in kwargs if name in (*_BUDGET_ARGUMENTS, "fit_budget")]:
            try:
                budgets.append(Budget.parse({_unit(argument, agent_class): kwargs.pop(argument)}))
            except SettingError as error:
                raise SettingError((group, argument), error.problem) from None
    if other := next((budget for budget in budgets if budget != budgets[0]), None):
        raise SettingError((), f"has two budgets, {budgets[0]} and {other}. Keep one.")
    return budgets[0] if budgets else None


def _unit(argument: str, agent_class: Any) -> str:
    if argument in _BUDGET_ARGUMENTS:
        return _BUDGET_ARGUMENTS[argument]
    if short := built_in_name(agent_class):
        return "steps" if short in _FIT_BUDGET_IN_STEPS else "episodes"
    raise SettingError((), "this names no unit. Write budget: {steps: N} or {episodes: N} instead.")
