"""From an experiment to what is tuned, with every mistake that shows before training."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from optuna.distributions import CategoricalDistribution

from rlverdict.common.arguments import checked_arguments
from rlverdict.common.dotted import describe_exception, import_dotted
from rlverdict.common.errors import SettingError, UserError, under_key, unknown_key
from rlverdict.config.agent import AgentSpec
from rlverdict.config.environment import EnvSpec, TaskSpec
from rlverdict.config.models import Experiment
from rlverdict.config.tuning import TuningSpec
from rlverdict.engine.building import agent_class_of
from rlverdict.engine.group_envs import environments_of
from rlverdict.engine.preflight import preflight
from rlverdict.store.runs import RunGroup
from rlverdict.tuning.grid import SEARCH_SPACE_KEY, grid_points, listed_values
from rlverdict.tuning.methods import make_pruner, make_sampler, quiet_optuna
from rlverdict.tuning.objective import Objective
from rlverdict.tuning.space import N_PROBES, Space


def objectives_of(
    experiment: Experiment,
    groups: Sequence[RunGroup],
    check: Callable[[RunGroup], object] = preflight,
) -> dict[str, Objective]:
    """The agents that have something to tune, each checked as far as it can be untrained."""
    spec, objectives = experiment.tuning or TuningSpec(), {}
    _check_searches(experiment, spec.searches)
    with quiet_optuna():
        for name in experiment.tunable_agents:
            objective = _objective(experiment, spec, [g for g in groups if g.agent == name])
            _refuse_searching_globals(objective)
            if values := _valid_values(objective, check):
                _check_scores_are_comparable(objective, values)
                objectives[name] = replace(objective, example=values)
        if not objectives:
            cure = "Give one a `search`, or its class a `sample_parameters`."
            problem = f"no agent has anything to tune. {cure}"
            raise SettingError(("tuning",), problem)
        _check_sampler(spec, list(objectives.values()))
        make_pruner(spec, last_step=1)
    _check_evaluation_function(spec)
    return objectives


def _objective(experiment: Experiment, spec: TuningSpec, rows: list[RunGroup]) -> Objective:
    tasks = {
        row.task: replace(row, env=row.task, trained_on=None) if row.trained_on else row
        for row in rows
    }
    first, eval_env = rows[0], spec.eval_env
    agent = experiment.agents[first.agent].on(first.task)
    with under_key("agents", first.agent):
        cls = agent_class_of(first.recipe)
    for key in ("evaluation_function", "eval_env") if agent.command and agent.search else ():
        if getattr(spec, key) is not None:
            problem = f"'{first.agent}' is a script, which only its own log can score. Remove this."
            raise SettingError(("tuning", key), problem)
    if eval_env and experiment.returns == "training" and spec.evaluation_function is None:
        problem = "`returns: training` takes every score from where the agent trained."
        raise SettingError(("tuning", "eval_env"), f"{problem} Remove one of the two.")
    if eval_env and first.is_built_here and (agent.wrappers or agent.train_env or agent.zoo):
        task = experiment.training_tasks[first.task].model_copy(update={"eval_env": eval_env})
        eval_env = _as_seen_by(experiment, first, agent, task)
    space = Space(cls, agent.search, experiment.global_init_kwargs)
    references, statistics = experiment.references, experiment.statistics
    return Objective(
        list(tasks.values()), rows, spec, space, references, statistics, eval_env=eval_env
    )


def _as_seen_by(
    experiment: Experiment, group: RunGroup, agent: AgentSpec, task: TaskSpec
) -> EnvSpec:
    """The task's `eval_env` through the agent's own view, which includes the Zoo's wrappers."""
    view = {"train_env": group.recipe.env, "wrappers": (), "eval_env": None}
    _, (scored, _) = environments_of(
        experiment, group.declared_as, agent.model_copy(update=view), task, group.task
    )
    return scored


def _check_searches(experiment: Experiment, searches: int) -> None:
    n_fit, key = experiment.n_fit, ("tuning", "searches")
    if searches == 1:
        return
    if n_fit == "auto":
        problem = "several searches need a fixed number of runs."
        raise SettingError(key, f"{problem} Give n_fit a multiple of {searches}.")
    if n_fit % searches:
        problem = f"n_fit is {n_fit}, which {searches} searches cannot share equally."
        raise SettingError(key, f"{problem} Use n_fit: {-(-n_fit // searches) * searches}.")
    if experiment.statistics.paired:
        raise SettingError(key, "searches cannot be paired. Remove statistics.paired.")


def _refuse_searching_globals(objective: Objective) -> None:
    for name in filter(objective.space.is_pinned, objective.space.search):
        problem = "global_init_kwargs fixes this for every agent; remove it there or here."
        raise SettingError(("agents", objective.agent, "search", name), problem)


def _valid_values(objective: Objective, check: Callable[[RunGroup], object]) -> dict[str, Any]:
    """A point of the space that builds. A few invalid points are only failed trials."""
    faults: list[UserError] = []
    for draw in range(N_PROBES):
        try:
            values = objective.space.random_trial(draw)[1]
        except Exception as error:
            problem = f"sample_parameters raised {describe_exception(error)}"
            faults.append(SettingError(("agents", objective.agent), problem))
            continue
        try:
            # The final runs too, or a mistake in their evaluation would show after the search.
            for group in (
                [*objective.final(values), *objective.configured(values)] if values else ()
            ):
                check(group)
        except UserError as fault:
            faults.append(fault)
        else:
            return values
    raise faults[0]


def _check_scores_are_comparable(objective: Objective, values: dict[str, Any]) -> None:
    for group in objective.configured(values):
        if objective.is_normalised and group.env not in objective.references:
            problem = "tuning across a suite averages its scores, so add normalise: {low, high}."
            raise SettingError(("envs", group.env), f"{problem} Or say tuning.per_env: true.")
        by_rollouts = objective.spec.evaluation_function is None and group.is_built_here
        if by_rollouts and "horizon" in values and group.evaluation.logs:
            raise SettingError(
                ("returns",),
                f"the horizon of '{group.agent}' is tuned, so the training episodes of its trials "
                "would differ in length. Fix the horizon, or score by evaluation.",
            )
        if by_rollouts and "horizon" in values and group.evaluation.horizon is None:
            raise SettingError(
                ("eval_horizon",),
                f"the horizon of '{group.agent}' is tuned, so its trials would be scored over "
                "different lengths. Fix one, such as eval_horizon: 100.",
            )


def _check_sampler(spec: TuningSpec, objectives: list[Objective]) -> None:
    make_sampler(spec, seed=0)
    if spec.sampler_method == "grid":
        suggested = {name for each in objectives for name in each.space.distributions()}
        for name in listed_values(spec).keys() - suggested:
            with under_key(*SEARCH_SPACE_KEY):
                raise unknown_key(name, suggested)
        for objective in objectives:
            grid_points(objective.space, spec, seed=0)
    for objective in objectives if spec.sampler_method == "cmaes" else ():
        suggestions = objective.space.distributions().values()
        if all(isinstance(each, CategoricalDistribution) for each in suggestions):
            problem = f"cmaes needs a range, but '{objective.agent}' has only choices. Use tpe."
            raise SettingError(("tuning", "sampler_method"), problem)


def _check_evaluation_function(spec: TuningSpec) -> None:
    if spec.evaluation_function is None:
        return
    with under_key("tuning", "evaluation_function"):
        function = import_dotted(spec.evaluation_function)
        if not callable(function):
            raise UserError("should name a function f(agents, env) that returns a score.")
    with under_key("tuning", "evaluation_function_kwargs"):
        checked_arguments(function, spec.evaluation_function_kwargs, skip=2)
