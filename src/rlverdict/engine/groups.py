"""From an experiment to its groups: sweeps expanded, defaults and global values applied."""

import itertools
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlverdict.agents.budget import Budget
from rlverdict.common.errors import SettingError, UserError, did_you_mean, under_key
from rlverdict.config import tasks
from rlverdict.config.agent import BUDGET_ARGUMENTS, AgentSpec
from rlverdict.config.built_ins import built_in_name, laid_over
from rlverdict.config.command import SCRIPT, as_line, placeholders
from rlverdict.config.environment import Component, EnvSpec, TaskSpec
from rlverdict.config.limits import MOST_STORED_POLICIES
from rlverdict.config.models import Experiment
from rlverdict.config.source import LogSettings
from rlverdict.config.suites import suite_defaults
from rlverdict.engine.group_envs import environments_of, with_one_horizon
from rlverdict.engine.jobs.observers import can_stop_training, resolved
from rlverdict.store.inputs.declared import declared_digests
from rlverdict.store.runs import AgentConfig, Evaluation, RunGroup, Script
from rlverdict.store.user_code import search_beside

_UNITS = {"n_episodes": "episodes", "total_timesteps": "steps"}
# rlberry's `fit_budget` counts steps for these, and episodes for the other built-in agents.
_FIT_BUDGET_IN_STEPS = ("ppo", "a2c", "dqn", "sac", "td3", "pqn", "q_learning")


def groups_of(experiment: Experiment) -> list[RunGroup]:
    """One group for each agent and environment."""
    search_beside(experiment.folders)
    _check_dependencies(experiment)
    rows, variants = experiment.tasks, experiment.variants
    groups = [
        _group(experiment, declared_as, name, env, task, variants.get(env, [None])[0], values)
        for declared_as, agent in experiment.agents.items()
        for name, values in _combinations(declared_as, agent)
        for env, task in rows.items()
    ]
    seen = set()
    for group in groups:
        if (group.agent, group.env) in seen:
            problem = f"two agents are named '{group.agent}'. Rename one or drop a repeated value."
            raise SettingError(("agents", group.declared_as), problem)
        seen.add((group.agent, group.env))
    return with_one_horizon(experiment, groups)


def groups_named(names: Collection[str], groups: Sequence[RunGroup]) -> set[RunGroup]:
    """Those that `retrain` means by the names of agents and environments, or by `all`."""
    rows: dict[str, set[str]] = defaultdict(set)
    for group in groups:
        rows[group.task] |= {group.task, group.env}
    answers_to = {g: {g.agent, g.declared_as, *rows[g.task], "all"} for g in groups}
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
    owners |= {("eval_envs", name): env for name, (_, env) in experiment.variants.items()}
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
    task: TaskSpec,
    trained_on: str | None,
    sweep_values: dict[str, Any],
) -> RunGroup:
    agent = experiment.agents[declared_as].on(trained_on or env)
    cls, is_script = agent.agent_class, agent.command is not None
    with under_key("agents", declared_as):
        beneath, zoo_budget, agent = _with_standard_settings(experiment, agent, task)
        own_init, own_fit, swept = (
            dict(agent.init_kwargs),
            dict(agent.fit_kwargs),
            dict(sweep_values),
        )
        global_init = dict(experiment.global_init_kwargs)
        global_fit = dict(experiment.global_fit_kwargs)
        own = placeholders(agent.command or ())  # a script may have a setting such as n_episodes
        budgets = [
            _take_budget(cls, swept, {}, keep=own),
            _take_budget(cls, global_init, global_fit, keep=own),
            _take_budget(cls, own_init, own_fit, agent.budget, keep=own),
            task.budget,
            experiment.budget,
            zoo_budget,
        ]
    budget, every = next(filter(None, budgets), None), experiment.eval_every
    if budget and every and budget.amount > every * MOST_STORED_POLICIES:
        problem = f"would store over {MOST_STORED_POLICIES:,} policies for each run; raise it."
        raise SettingError(("eval_every",), problem)

    with_env = environments_of(experiment, declared_as, agent, task, trained_on or env)
    (train_env, train_key), (eval_env, eval_key) = with_env
    eval_key = ("eval_envs", env) if trained_on and experiment.eval_envs else eval_key
    by_returns = {"returns": experiment.returns, "last_episodes": experiment.last_episodes}
    callbacks = resolved(experiment.callbacks, "callbacks")
    group = RunGroup(
        agent=name,
        env=env,
        seed=experiment.seed,
        recipe=AgentConfig(
            agent_class=agent.agent_class,
            env=train_env,
            init_kwargs=laid_over(cls, beneath, own_init, global_init, swept),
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
            info=experiment.statistics.info_values,
            logs=LogSettings(**by_returns) if experiment.returns == "training" else None,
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
        same_task=agent.same_task,
        is_deterministic=task.deterministic,
        trained_on=trained_on,
    )
    return _as_script(group, agent, by_returns, experiment.horizon) if is_script else group


def _with_standard_settings(
    experiment: Experiment, agent: AgentSpec, task: TaskSpec
) -> tuple[dict[str, Any], Budget | None, AgentSpec]:
    """The arguments that lie beneath the agent's own, the Zoo's budget, and the agent with the
    Zoo's wrappers."""
    if agent.command:
        return {}, None, agent
    cls, budget = agent.agent_class, None
    layers = [{"horizon": experiment.horizon} if experiment.horizon else {}]
    if experiment.suite:
        layers.append(suite_defaults(experiment.suite, cls))
    if agent.zoo:
        from rlverdict.config.zoo import zoo_settings

        with under_key("zoo"):
            env_id = task.id or task.params.get("id") or task.params.get("env_id")
            env_id = env_id if isinstance(env_id, str) else task.label
            entry = zoo_settings(agent.zoo, env_id, cls, task.environment())
        layers.append(entry["init_kwargs"])
        budget = entry["budget"] and Budget.parse(entry["budget"])
        wrappers = (*map(Component.parse, entry["wrappers"]), *agent.wrappers)
        agent = agent.model_copy(update={"wrappers": wrappers})
    return laid_over(cls, *layers), budget, agent


def _as_script(
    group: RunGroup, agent: AgentSpec, by_returns: dict[str, Any], horizon: int | None
) -> RunGroup:
    """Only what reaches the program stays in its keys, so that nothing else retrains it."""
    assert agent.command is not None
    task = group.recipe.env
    folder = Path(os.path.relpath(agent.folder or group.project.root, group.project.root))
    recipe = AgentConfig(
        agent_class=SCRIPT,
        env=EnvSpec.model_construct(id=task.id or task.label),
        init_kwargs=group.recipe.init_kwargs,
        depends_on=(*group.recipe.depends_on, *task.depends_on),
        script=Script(line=as_line(agent.command), folder=folder.as_posix()),
    )
    logs = agent.logs or LogSettings()
    by_training = (logs.returns or by_returns["returns"]) == "training"
    # Beside a tag, `returns` declares what that tag holds, which only the agent's own may do.
    ignored = "returns" if logs.tag or "score" in logs.columns else None
    shared = {k: v for k, v in by_returns.items() if v and not getattr(logs, k) and k != ignored}
    logs = logs.model_copy(update=shared)
    if group.evaluation.info:
        raise SettingError(
            ("statistics", "metrics"), f"'{group.agent}' is a script, which gives no `info`."
        )
    evaluation = Evaluation(env=recipe.env, n_sim=1, logs=logs)
    played, cut = (
        (task, horizon)
        if by_training
        else (group.evaluation.env, group.evaluation.horizon or horizon)
    )
    is_told = tasks.is_only_an_id(played) and played.label == task.label and not cut
    return replace(
        group,
        untold="" if is_told else played.describe() + f", cut after {cut} steps" * bool(cut),
        recipe=recipe,
        evaluation=evaluation,
        eval_every=0,
        collectors=(),
        callbacks=(),
        n_actors=0,
    )


def _take_budget(
    agent_class: Any,
    init_kwargs: dict[str, Any],
    fit_kwargs: dict[str, Any],
    declared: Budget | None = None,
    keep: Collection[str] = (),
) -> Budget | None:
    """Remove a budget from an agent's arguments, and return it."""
    budgets = [declared] if declared else []
    for group, kwargs in (("init_kwargs", init_kwargs), ("fit_kwargs", fit_kwargs)):
        for argument in [name for name in kwargs if name in BUDGET_ARGUMENTS and name not in keep]:
            try:
                budgets.append(Budget.parse({_unit(argument, agent_class): kwargs.pop(argument)}))
            except SettingError as error:
                raise SettingError((group, argument), error.problem) from None
    if other := next((budget for budget in budgets if budget != budgets[0]), None):
        raise SettingError((), f"has two budgets, {budgets[0]} and {other}. Keep one.")
    return budgets[0] if budgets else None


def _unit(argument: str, agent_class: Any) -> str:
    if argument in _UNITS:
        return _UNITS[argument]
    if short := built_in_name(agent_class):
        return "steps" if short in _FIT_BUDGET_IN_STEPS else "episodes"
    raise SettingError((), "this names no unit. Write budget: {steps: N} or {episodes: N} instead.")
