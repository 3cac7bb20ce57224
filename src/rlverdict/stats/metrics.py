"""Further scores. Each gives one number for each run, and is then a study like the main score."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from rlverdict.common.errors import SettingError, UserError, under_key
from rlverdict.stats.settings import Metric, info_column
from rlverdict.stats.study import Study
from rlverdict.stats.tables import names, numbers, require_columns

_RUN = ["agent", "env", "run"]
_OF_THE_MAIN_SCORE: dict[str, Any] = {
    **dict.fromkeys(("baseline", "margin", "min_gap", "tail_share")),
    "metrics": {},
    "reported": (),
}


class Measured(NamedTuple):
    study: Study
    """Its table has `reached` too, for `steps_to`."""
    metric: Metric


def measured(main: Study, evaluations: pd.DataFrame | None) -> Iterator[Measured]:
    """The declared metrics. An agent whose results cannot give one is left out of it."""
    curves = _Evaluations(evaluations)
    for name, metric in main.settings.metrics.items():
        with under_key("statistics", "metrics", name):
            if metric.steps_to is not None:
                table, own = _steps_to(main, metric, curves)
            elif metric.info is not None:
                table, own = _from_info(main, metric.info, metric.reduce, curves), {}
            else:
                table, own = _below(main, metric)
            if table.empty:
                raise UserError("its threshold applies to none of the environments with results.")
        yield Measured(_study(main, name, metric, table, own), metric)


def _study(
    main: Study, name: str, metric: Metric, table: pd.DataFrame, own: Mapping[str, Any]
) -> Study:
    """`own` holds what the kind of metric knows, for where the user declares nothing."""
    envs, update = table["env"].unique().tolist(), _OF_THE_MAIN_SCORE | dict(own)
    update["lower_is_better"] = metric.is_cost(main.settings.lower_is_better)
    for key in ("floor", "bounds"):  # in the metric's own units, on a suite too
        declared = getattr(metric, key)
        by_env = declared if isinstance(declared, Mapping) else dict.fromkeys(envs, declared)
        given = {env: by_env[env] for env in envs if by_env.get(env) is not None}
        update[key] = own.get(key, {}) | given
    references = {env: own["bounds"][env] if own else (0, 1) for env in main.suite if env in envs}
    settings = main.settings.model_copy(update=update)
    study = Study(table, settings, references, False, main.withheld, main.unlabelled, name)
    study.couples = main.couples
    if "reached" in table:
        study.table["reached"] = table["reached"].to_numpy()
    return study


def _below(main: Study, metric: Metric) -> tuple[pd.DataFrame, dict[str, Any]]:
    limits = {env: main.scales.score(metric.below, env) for env in main.envs}
    table = main.table[main.table["env"].map(limits).notna()]
    has_score = table["score"].notna()  # as a floored run has
    is_below = (table["score"] < table["env"].map(limits).astype(float)).astype(float)
    return table.assign(score=is_below, status=table["status"].mask(has_score, "ok")), {
        "test": "permutation",
        "bounds": dict.fromkeys(table["env"].unique(), (0, 1)),
    }


class _Evaluations:
    """Evaluation episodes, as a mean for each run and step."""

    def __init__(self, table: pd.DataFrame | None) -> None:
        self.table = pd.DataFrame() if table is None else table

    @cached_property
    def _groups(self) -> tuple[pd.DataFrame, np.ndarray]:
        """Each run and step, and each row's position among them."""
        table = self.table
        x = "spent" if "spent" in table else "step"
        require_columns(table, ["agent", "run"])
        keys = pd.DataFrame({key: names(table, key) for key in ("agent", "env")})
        keys["run"], keys["x"] = table["run"], numbers(table, x) if x in table else 0.0
        grouped = keys.groupby([*_RUN, "x"], sort=False, dropna=False)
        return grouped.head(1).reset_index(drop=True), grouped.ngroup().to_numpy()

    def means(self, column: str) -> pd.DataFrame:
        """`agent, env, run, x, y`, where y is NaN if any episode lacks a value."""
        keys, group = self._groups
        return keys.assign(y=np.bincount(group, numbers(self.table, column)) / np.bincount(group))


def _from_info(main: Study, key: str, reduce: str, curves: _Evaluations) -> pd.DataFrame:
    table, values = main.table, np.full(len(main.table), np.nan)
    is_given = np.zeros(len(table), dtype=bool)
    for column in (info_column(key, reduce), key):
        if column in curves.table and len(curves.table):
            final = curves.means(column).sort_values("x").drop_duplicates(_RUN, keep="last")
            found = table[_RUN].merge(final, on=_RUN, how="left")["y"].to_numpy()
            values = np.where(np.isnan(values), found, values)
            is_given |= table["agent"].isin(curves.table["agent"][curves.table[column].notna()])
        if column in main.given:
            values = np.where(np.isnan(values), numbers(main.given, column), values)
    is_ok = table["status"] == "ok"
    has_key = set(table["agent"][is_given | ~np.isnan(values)])
    if not has_key and is_ok.any():
        raise SettingError(
            ("info",),
            f"these results hold no values of '{key}'. Give them a column of that name, among "
            "the scores or the evaluation episodes.",
        )
    kept = table["agent"].isin(has_key) | ~table["agent"].isin(table["agent"][is_ok])
    for agent, env, run in table[_RUN][kept & is_ok & np.isnan(values)].to_numpy():
        raise SettingError(
            ("info",),
            f"an episode of run {run} of '{agent}' on '{env}' has no number for '{key}', and a "
            "missing value is not 0. Fill it in.",
        )
    return table.assign(score=values)[kept]


def _steps_to(
    main: Study, metric: Metric, curves: _Evaluations
) -> tuple[pd.DataFrame, dict[str, Any]]:
    parts, horizons = [], {}
    points = pd.DataFrame(columns=_RUN)
    if len(curves.table):
        require_columns(curves.table, ["return", "spent" if "spent" in curves.table else "step"])
        # An evaluation without a finite return was still made, and reached nothing.
        points = curves.means("return").fillna({"y": np.inf})
    for env, own in points.groupby("env"):
        runs = main.table[main.table["env"] == env]
        if runs.empty or (threshold := main.scales.score(metric.steps_to, str(env))) is None:
            continue
        returns = own.pivot(index=["agent", "run"], columns="x", values="y")
        values = returns.reindex(pd.MultiIndex.from_frame(runs[["agent", "run"]])).to_numpy(float)
        is_logged, has_value = ~np.isnan(values), np.isfinite(values)
        is_ok = (runs["status"] == "ok").to_numpy()
        agents = list(runs.groupby("agent").indices.values())
        with_curves = [rows for rows in agents if has_value[rows].any(axis=0).sum() > 1]
        if not with_curves:
            continue
        own_steps = [_is_evaluated(is_logged[at], has_value[at], is_ok[at]) for at in with_curves]
        is_shared = np.all(own_steps, axis=0) & has_value.any(axis=0)
        steps = returns.columns.to_numpy(float)[is_shared]
        fewest = max(metric.hold, np.sum(own_steps & has_value.any(axis=0), axis=1).min() / 2)
        if len(steps) < fewest or not steps[-1] > 0:
            raise UserError(
                f"on '{env}' the agents share {len(steps)} evaluation steps, which is too few for "
                "steps_to. Evaluate them all at the same steps, as eval_every does."
            )
        kept = np.concatenate([*with_curves, *(rows for rows in agents if not is_ok[rows].any())])
        kept = np.isin(np.arange(len(runs)), kept)
        for agent, _, run in runs[_RUN][kept & is_ok & ~np.any(has_value, axis=1)].to_numpy():
            raise UserError(f"run {run} of '{agent}' on '{env}' has no evaluations. Add them.")
        lead = main.scales.sign(str(env)) * (values - threshold)
        is_there = has_value & (lead >= -1e-12 * abs(threshold))
        parts.append(_first_times(runs[kept], is_there[kept][:, is_shared], steps, metric.hold))
        horizons[env] = steps[-1]
    scored = pd.MultiIndex.from_frame(main.table[_RUN])
    if not parts and len(points) and not pd.MultiIndex.from_frame(points[_RUN]).isin(scored).any():
        raise UserError("no evaluation has the agent, env and run of a score. Label them alike.")
    if not parts:
        raise SettingError(
            ("steps_to",),
            "needs evaluations during training, and these results have none. For logs whose "
            "curves are of evaluations, say returns=evaluation.",
        )
    return pd.concat(parts).sort_index(), {
        "test": "permutation",
        "floor": horizons,
        "bounds": {env: (0, horizon) for env, horizon in horizons.items()},
    }


def _is_evaluated(is_logged: np.ndarray, has_value: np.ndarray, is_ok: np.ndarray) -> np.ndarray:
    """From one agent's [run, step], the steps that all of its runs have, unless they had ended.
    An agent that loses every run does not shorten the horizon of the others."""
    goes_on = np.logical_or.accumulate(has_value[:, ::-1], axis=1)[:, ::-1]
    is_over = ~goes_on.any(axis=0) & ~is_ok.any()
    return (has_value.any(axis=0) | is_over) & (is_logged | ~goes_on).all(axis=0)


def _first_times(
    runs: pd.DataFrame, is_there: np.ndarray, steps: np.ndarray, hold: int
) -> pd.DataFrame:
    """A run that never gets there counts as the last step. If it diverged, that is its floor."""
    is_held = np.asarray(sliding_window_view(is_there, hold, axis=1).all(axis=2))
    reached = is_held.any(axis=1) & (runs["status"] != "failed").to_numpy()
    times = np.where(reached, steps[is_held.argmax(axis=1) + hold - 1], steps[-1])
    return runs.assign(score=times, reached=reached, status=runs["status"].mask(reached, "ok"))
