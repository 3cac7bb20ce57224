"""From an experiment to its cells: sweeps expanded, defaults and global values applied."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rlverdict.agents.budget import Budget
from rlverdict.common.errors import SettingError, under_key
from rlverdict.experiment.running.observers import can_stop_training, resolved
from rlverdict.experiment.runs import Cell, Evaluation, Recipe
from rlverdict.experiment.spec.environment import EnvSpec
from rlverdict.experiment.spec.models import KWARG_GROUPS, AgentSpec, Experiment
from rlverdict.experiment.spec.tuning import TuningSpec
from rlverdict.experiment.user_code import search_beside

MOST_RUNS = 1_000_000
MOST_CELLS = 20_000
MOST_STORED_POLICIES = 10_000

_BUDGET_ARGUMENTS = {"n_episodes": "episodes", "total_timesteps": "steps"}


def cells_of(experiment: Experiment, tuned: Mapping[str, Mapping[str, Any]] = {}) -> list[Cell]:
    """One cell for each agent and environment. `tuned` replaces those agents' `init_kwargs`."""
    search_beside(experiment.folders)
    _refuse_excess(experiment)
    cells = [
        _cell(experiment, declared_as, name, env, values, tuned.get(declared_as))
        for declared_as, agent in experiment.agents.items()
        for name, values in _combinations(declared_as, agent)
        for env in experiment.tasks
    ]
    seen = set()
    for cell in cells:
        if (cell.agent, cell.env) in seen:
            problem = f"two agents are named '{cell.agent}'. Rename one or drop a repeated value."
            raise SettingError(("agents", cell.declared_as), problem)
        seen.add((cell.agent, cell.env))
    return cells


def _refuse_excess(experiment: Experiment) -> None:
    sizes = [math.prod(map(len, agent.grid.values())) for agent in experiment.agents.values()]
    n_cells = sum(sizes) * len(experiment.tasks)
    if n_cells > MOST_CELLS:
        problem = f"{n_cells:,} pairs of agent and environment; the limit is {MOST_CELLS:,}."
        raise SettingError(("agents",), f"{problem} Use smaller grids, or `search`.")
    statistics, tuning = experiment.statistics, experiment.tuning or TuningSpec()
    most_seeds = statistics.batch_size * statistics.looks
    n_tuned = len(experiment.tunable_agents) * len(experiment.tasks)
    planned = {
        "n_fit": n_cells * (most_seeds if experiment.n_fit == "auto" else experiment.n_fit),
        "tuning": 0 if tuning.timeout else n_tuned * tuning.n_trials * tuning.n_fit,
    }
    for key, n_runs in planned.items():
        if n_runs > MOST_RUNS:
            raise SettingError((key,), f"plans {n_runs:,} runs; the limit is {MOST_RUNS:,}.")


def _combinations(name: str, agent: AgentSpec) -> Iterator[tuple[str, dict[str, Any]]]:
    for combination in itertools.product(*agent.grid.values()):
        values = dict(zip(agent.grid, combination, strict=True))
        label = ", ".join(f"{key}={value}" for key, value in values.items())
        yield (f"{name}[{label}]" if values else name), values


def _cell(
    experiment: Experiment,
    declared_as: str,
    name: str,
    env: str,
    sweep_values: dict[str, Any],
    tuned: Mapping[str, Any] | None,
) -> Cell:
    agent, task = experiment.agents[declared_as], experiment.tasks[env]
    horizon = {"horizon": experiment.horizon} if experiment.horizon else {}
    own = {
        "init_kwargs": {**horizon, **(agent.init_kwargs if tuned is None else tuned)},
        "fit_kwargs": agent.fit_kwargs,
        "policy_kwargs": agent.policy_kwargs,
    }
    init, fit, policy = ({**own[g], **getattr(experiment, f"global_{g}")} for g in KWARG_GROUPS)
    init |= sweep_values
    with under_key("agents", declared_as):
        budget = _take_budget(init, fit) or agent.budget or experiment.budget
    if (
        budget
        and experiment.eval_every
        and budget.amount > experiment.eval_every * MOST_STORED_POLICIES
    ):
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
    return Cell(
        agent=name,
        env=env,
        seed=experiment.seed,
        recipe=Recipe(
            agent_class=agent.agent_class,
            env=train_env,
            init_kwargs=init,
            fit_kwargs=fit,
            stopping_callbacks=tuple(filter(can_stop_training, callbacks)),
        ),
        budget=budget,
        evaluation=Evaluation(
            env=eval_env,
            horizon=task.eval_horizon or experiment.eval_horizon,
            n_sim=experiment.n_sim,
            n_sim_curve=experiment.n_sim_curve,
            policy_kwargs=policy,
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
        folders=experiment.folders,
        env_keys={"train": train_key, "eval": eval_key},
    )


def _first(choices: Sequence[tuple[Any, tuple[str, ...]]]) -> tuple[EnvSpec, tuple[str, ...]]:
    env, key = next((env, key) for env, key in choices if env is not None)
    return env.model_copy(update={"name": None}), key


def _take_budget(init_kwargs: dict[str, Any], fit_kwargs: dict[str, Any]) -> Budget | None:
    """Remove a budget from an agent's arguments, and return it."""
    budgets = []
    for group, kwargs in (("init_kwargs", init_kwargs), ("fit_kwargs", fit_kwargs)):
        for argument in _BUDGET_ARGUMENTS.keys() & kwargs.keys():
            try:
                budgets.append(Budget.parse({_BUDGET_ARGUMENTS[argument]: kwargs.pop(argument)}))
            except SettingError as error:
                raise SettingError((group, argument), error.problem) from None
    if len(set(budgets)) > 1:
        raise SettingError((), f"has two budgets, {budgets[0]} and {budgets[1]}. Keep one.")
    return budgets[0] if budgets else None
