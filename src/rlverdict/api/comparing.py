"""Comparing and plotting `AgentStats`. Both fit any that were never fitted."""

import html
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from rlverdict import report
from rlverdict.api.agent_stats import AgentStats
from rlverdict.api.fitting import describe_failures, finish_together
from rlverdict.api.multiple_stats import MultipleStats
from rlverdict.api.planning import experiment_of, group_of, runs_to_score
from rlverdict.common.errors import UserError
from rlverdict.common.wording import listed
from rlverdict.engine.fitted import sound_manifest
from rlverdict.engine.metadata import metadata_of_runs
from rlverdict.engine.tabulate import Finished, evaluations_of, scores_of
from rlverdict.envs import roles
from rlverdict.results.metadata import AgentMetadata, EnvMetadata, GroupMetadata, ResultMetadata
from rlverdict.results.tables import Result, Tables, table
from rlverdict.stats import StatisticsSettings
from rlverdict.stats.analysis import Analysis, analyse
from rlverdict.store.records import shared_optimum
from rlverdict.store.runs import RunGroup


class Returns(pd.DataFrame):
    """A column for each agent, and a row for each evaluation episode, averaged over its runs.

    Episodes are not independent evidence, so do not test these rows: `verdict` compares the runs,
    and `analysis` holds the tables behind it.
    """

    _metadata = ["analysis"]
    analysis: Analysis

    @property
    def verdict(self) -> str:
        return "\n".join(f"{each.headline}. {each.detail}" for each in self.analysis.verdicts)

    def _repr_html_(self) -> str:
        verdicts = [
            f"<p><b>{html.escape(each.headline)}.</b> {html.escape(each.detail)}</p>"
            for each in self.analysis.verdicts
        ]
        return "".join(verdicts) + (super()._repr_html_() or "")


def compare_policies(
    agent_stats_list: Sequence[AgentStats],
    eval_env: Any = None,
    eval_horizon: int | None = None,
    stationary_policy: bool = False,
    n_sim: int = 10,
    fignum: Any = None,
    show: bool = True,
    plot: bool = True,
) -> Returns:
    """Evaluate every run of every agent on `n_sim` episodes, and plot each run's score.

    A missing environment or horizon is each agent's own. With `stationary_policy`, finite-horizon
    agents follow their first stage's policy throughout.
    """
    named = _named(agent_stats_list)
    if n_sim < 1:
        raise UserError(f"n_sim should be at least 1, not {n_sim}.")
    evaluation = {"horizon": eval_horizon, "n_sim": n_sim, "pass_stage": not stationary_policy}
    runs = {s: runs_to_score(s, eval_env, exact=False, **evaluation) for s in named.values()}
    for name, stats in named.items() if eval_env is not None else ():
        if lacking := _views_left_out(runs[stats][0].group):
            warnings.warn(
                f"{name} was trained through {listed(lacking)}, which eval_env lacks, so it is "
                "scored without. To keep that, give each AgentStats an eval_env of its own.",
                stacklevel=2,
            )
    finished = finish_together(runs, evaluate=True)
    for own in finished.values():
        if account := describe_failures(own):
            if all(outcome.failure for outcomes in finished.values() for _, outcome in outcomes):
                raise RuntimeError(account)
            warnings.warn(account, stacklevel=2)
    scored_on = list(dict.fromkeys(own[0].group.evaluation.env.label for own in runs.values()))
    env = " and ".join(scored_on)
    if len(scored_on) > 1:
        warnings.warn(f"The agents were scored on {env}. For one, pass eval_env.", stacklevel=2)
    scores = pd.concat(
        scores_of(finished[s]).assign(agent=name, env=env) for name, s in named.items()
    )
    returns = Returns(index=pd.RangeIndex(n_sim))
    for name, stats in named.items():
        played = evaluations_of(finished[stats])
        is_final = played["spent"] == played.groupby("run")["spent"].transform("max")
        returns[name] = played[is_final].groupby("episode")["return"].mean()
    withheld = _withheld(named, finished, env)
    are_costs = any(experiment_of(stats).statistics.lower_is_better for stats in named.values())
    settings = StatisticsSettings(lower_is_better=are_costs)
    returns.analysis = analyse(scores, settings, withheld=withheld)
    if plot:
        result = Result(Tables(scores), _facts(named, env))
        _draw(report.plan_scores_chart(result, returns.analysis), fignum, show)
    return returns


def _views_left_out(group: RunGroup) -> list[str]:
    """The wrappers of observations or actions that training had, and scoring has not."""

    def is_a_view(layer: roles.Layer) -> bool:
        changes = layer.behaviour.changes_observations or layer.behaviour.changes_actions
        return changes and not layer.is_of_policy

    names = []
    for spec in (group.recipe.env, group.evaluation.env):
        with closing(spec.make()) as env:
            names.append(roles.names_of(roles.sorted_out(env), is_a_view))
    return [name for name in names[0] if name not in names[1]]


def plot_episode_rewards(
    agent_stats: AgentStats | Sequence[AgentStats],
    cumulative: bool = False,
    fignum: Any = None,
    show: bool = True,
    max_value: float | None = None,
    plot_regret: bool = False,
    grid: bool = True,
) -> Any:
    """Draw training returns by episode, their running sum, or regret, and return the figure.

    Regret is measured against `max_value`; on a finite MDP the default is the optimal return.
    """
    named = _named(agent_stats)
    MultipleStats(stats for stats in named.values() if stats.fitted_agents is None).run(
        n_threads=next(iter(named.values())).n_jobs
    )
    series = {name: stats.fit_statistics.get("episode_rewards") for name, stats in named.items()}
    for name in [name for name, rewards in series.items() if rewards is None]:
        warnings.warn(f"{name} reports no episode rewards, so it is left out.", stacklevel=2)
        del series[name], named[name]
    if not named:
        raise UserError("none of these agents reports episode rewards.")
    env = group_of(next(iter(named.values()))).env
    episodes = pd.concat(
        _episodes(name, env, run, rewards)
        for name, runs in series.items()
        for run, rewards in enumerate(runs or ())
    )
    means = episodes.groupby(["agent", "env", "run"], sort=False)["return"].mean()
    scores = means.rename("score").reset_index().assign(status="ok")
    result = Result(Tables(table("scores", scores), episodes), _facts(named, env))
    shown: Literal["return", "cumulative", "regret"] = (
        "regret" if plot_regret else "cumulative" if cumulative else "return"
    )
    chart = report.plan_training_chart(result, analyse(scores), shown, max_value)
    if chart is None:
        raise UserError("regret needs max_value, the best expected return of an episode.")
    return _draw(chart, fignum, show, grid)


def _named(given: AgentStats | Sequence[AgentStats]) -> dict[str, AgentStats]:
    """A repeated name gains `*`, then `**`."""
    named: dict[str, AgentStats] = {}
    for stats in [given] if isinstance(given, AgentStats) else given:
        name = stats.agent_name
        while name in named:
            name += "*"
        named[name] = stats
    if not named:
        raise UserError("give at least one AgentStats.")
    return named


def _withheld(
    named: dict[str, AgentStats], finished: Mapping[AgentStats, Finished], env: str
) -> list[tuple[str, list[str], str]]:
    """What the runs' metadata withholds, under the names that are compared here."""
    groups = {
        name: replace(finished[stats][0][0].group, agent=name, env=env)
        for name, stats in named.items()
    }
    renamed = [
        (replace(run, group=groups[name]), outcome)
        for name, stats in named.items()
        for run, outcome in finished[stats]
    ]
    return [each.plain for each in metadata_of_runs(renamed)["withheld"]]


def _episodes(agent: str, env: str, run: int, rewards: Any) -> pd.DataFrame:
    numbers = np.arange(len(rewards))
    columns = {"episode": numbers, "step": numbers + 1, "return": rewards}
    return table("episodes", {"agent": agent, "env": env, "run": run, **columns})


def _facts(named: dict[str, AgentStats], env: str) -> ResultMetadata:
    groups = [
        GroupMetadata(
            agent=name, env=env, optimal_return=shared_optimum(map(sound_manifest, folders))
        )
        for name, stats in named.items()
        if (folders := stats._state.run_folders)
    ]
    agents = [AgentMetadata(name=name) for name in named]
    return ResultMetadata(name=env, agents=agents, envs=[EnvMetadata(name=env)], cells=groups)


def _draw(chart: Any, fignum: Any, show: bool, grid: bool = True) -> Any:
    from matplotlib import pyplot

    figure = pyplot.figure(fignum)
    report.draw_chart(chart, figure)
    for axes in figure.axes if not grid else ():
        axes.grid(False)
    if show:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*non-interactive")  # as on a server
            pyplot.show()
    return figure
