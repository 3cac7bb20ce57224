"""An `AgentStats` in the terms of the scheduler: an experiment, its runs, and the options."""

from dataclasses import replace
from typing import Any

from rlverdict.agents.budget import Budget
from rlverdict.api.arguments import Arguments
from rlverdict.common.errors import SettingError, did_you_mean
from rlverdict.config.environment import EnvSpec
from rlverdict.config.models import Experiment
from rlverdict.config.options import RunOptions
from rlverdict.engine.building import agent_class_of, constructor_parameters
from rlverdict.engine.groups import groups_of
from rlverdict.engine.reuse import Reuse
from rlverdict.store.detaching import detached
from rlverdict.store.run_store import RunStore
from rlverdict.store.runs import Run, RunGroup
from rlverdict.store.user_code import search_beside

_LAUNCHERS = {
    "loky": "joblib",
    "multiprocessing": "joblib",
    "threading": "sequential",
    "dask": "dask",
}


def experiment_of(stats: Arguments, tuning: Any = None, **agent_keys: Any) -> Experiment:
    agent = {
        "agent_class": stats.agent_class,
        "init_kwargs": stats.init_kwargs,
        "fit_kwargs": stats.fit_kwargs,
        "policy_kwargs": stats.policy_kwargs,
    }
    settings = {
        "name": stats.agent_name,
        "seed": stats.seed,
        "n_fit": stats.n_fit,
        "n_actors": stats.n_actors,
        "budget": stats.budget,
        "eval_every": 0,
        "eval_horizon": stats.eval_horizon,
        "train_env": stats.train_env,
        "eval_env": stats.eval_env,
        "agents": {stats.agent_name: agent | agent_keys},
        "tuning": tuning,
        "depends_on": stats.depends_on,
        "ignore_inputs": stats.ignore_inputs,
        **stats._state.more_keys,
    }
    search_beside(stats._state.code_folders)
    return Experiment.parse(detached(settings))


def options_of(stats: Arguments, n_jobs: int | None = None) -> RunOptions:
    if stats.joblib_backend not in _LAUNCHERS:
        hint = did_you_mean(stats.joblib_backend, _LAUNCHERS)
        raise SettingError(("joblib_backend",), f"unknown backend. {hint}")
    launcher, n_jobs = _LAUNCHERS[stats.joblib_backend], n_jobs or stats.n_jobs
    if stats.scheduler and launcher == "sequential":
        problem = "joblib_backend='threading' runs in this process. Remove one of the two."
        raise SettingError(("scheduler",), problem)
    if launcher == "joblib" and n_jobs == 1 and not stats.scheduler:
        launcher = "sequential"
    return RunOptions.parse(
        {
            "output_dir": stats._state.store,
            "launcher": launcher,
            "scheduler": stats.scheduler and str(stats.scheduler),
            "n_jobs": n_jobs,
            "tracking": stats.tracking,
        }
    )


def group_of(stats: Arguments, experiment: Experiment | None = None) -> RunGroup:
    """Without a budget it has the class's own default, as an agent used alone does."""
    experiment = experiment or experiment_of(stats)
    experiment.look_in(stats._state.code_folders)
    [group] = groups_of(experiment)
    if group.budget is not None:
        return group
    cls = agent_class_of(group.recipe)
    default = getattr(constructor_parameters(cls)[0].get("n_episodes"), "default", None)
    is_count = isinstance(default, int)
    return replace(group, budget=Budget(episodes=default) if is_count else cls.default_budget)


def runs_to_fit(stats: Arguments, fraction: float) -> list[Run]:
    """The runs after that share of the whole budget more."""
    # Fitting evaluates nothing, so it must not be refused for want of an evaluation horizon.
    groups, spent = _group_of_each_run(stats, horizon=1)
    assert groups[0].budget is not None
    until = spent + groups[0].budget.share(fraction)
    for idx, writer in stats._state.writers.items():
        groups[idx] = replace(groups[idx], collectors=(*groups[idx].collectors, writer))
    return [group.run(idx, until=until) for idx, group in enumerate(groups)]


def runs_to_score(stats: Arguments, eval_env: Any, **evaluation: Any) -> list[Run]:
    """The runs as far as they are fitted, or to the end if they are not."""
    changes = {key: value for key, value in evaluation.items() if value is not None}
    if eval_env is not None:
        changes["env"] = EnvSpec.parse(eval_env)
    groups, spent = _group_of_each_run(stats, **changes)
    return [group.run(idx, until=spent or None) for idx, group in enumerate(groups)]


def present_state(stats: Arguments, **evaluation: Any) -> Reuse:
    """Unloads the modules whose files have changed. From then on a class in memory is known by
    its own code, and not by a file that it no longer matches."""
    reuse = Reuse(RunStore.under(stats._state.store))
    reuse.prepared(_scored_with(group_of(stats), evaluation))
    return reuse


def _scored_with(group: RunGroup, evaluation: dict[str, Any]) -> RunGroup:
    return replace(group, evaluation=group.evaluation.model_copy(update=detached(evaluation)))


def _group_of_each_run(stats: Arguments, **evaluation: Any) -> tuple[list[RunGroup], int]:
    """And how much of the budget is spent."""
    reuse = present_state(stats, **evaluation)
    # In this process, runs must be as apart as they would be in workers.
    n_copies = stats.n_fit if options_of(stats).launcher == "sequential" else 1
    groups = [reuse.prepared(_scored_with(group_of(stats), evaluation)) for _ in range(n_copies)]
    spent = stats._state.spent_under(reuse.locate(groups[0].run(0))) if stats._state.spent else 0
    return groups * (stats.n_fit // n_copies), spent
