"""What agents logged as they trained: losses, entropy, visit counts."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from rlverdict.common.names import slug
from rlverdict.common.wording import listed
from rlverdict.report.charts import Axis, Chart, Key, Line, Panel, Style
from rlverdict.report.palette import agent_styles
from rlverdict.report.words import labels, shorten
from rlverdict.results.tables import Result

_MOST_ENVS, _MOST_SCALARS, _POINTS = 4, 18, 50


def plan_diagnostics(result: Result) -> Iterator[Chart]:
    """A chart for each of the first environments, with a panel for each scalar."""
    scalars, styles = result.tables.scalars, agent_styles(result)
    envs = scalars["env"].unique()
    for env in envs[:_MOST_ENVS]:
        logged = scalars[(scalars["env"] == env) & np.isfinite(scalars["value"])]
        names = logged["name"].unique().tolist()
        panels = [
            _panel(logged[logged["name"] == name], title, styles)
            for name, title in labels(names[:_MOST_SCALARS], 40).items()
        ]
        if not panels:
            continue
        others = [*map(shorten, names[_MOST_SCALARS:]), *map(shorten, envs[_MOST_ENVS:])]
        caption = (
            f"Each run's values are averaged over at most {_POINTS} equal stretches of training. "
            "Two agents may mean different things by one name."
        )
        if others:
            caption += f" scalars.parquet also has {listed(others, 4)}."
        loggers = set(logged["agent"].unique())
        yield Chart(
            key=f"diagnostics_{slug(env)}",
            section="diagnostics",
            title=f"Logged on {shorten(env, 60)}",
            caption=caption,
            panels=panels,
            legend=[Key(style, "line") for agent, style in styles.items() if agent in loggers],
            legend_title="Lines: median of the runs. Bands: their middle half.",
        )


def _panel(rows: pd.DataFrame, title: str, styles: dict[str, Style]) -> Panel:
    low, high = rows["value"].min(), rows["value"].max()
    # Plotly puts a constant in a range of ±1, where a learning rate reads as zero.
    limits = (low - 0.1 * abs(low), low + 0.1 * abs(low)) if low == high != 0 else None
    x = Axis("Environment steps", whole_numbers=True)
    return Panel(list(_lines(rows, styles)), x, Axis(limits=limits), title)


def _lines(rows: pd.DataFrame, styles: dict[str, Style]) -> Iterator[Line]:
    """Quartiles, because one run's exploding loss would hide all the others in a mean."""
    for agent, own in rows.groupby("agent", sort=False):
        end = own["step"].max()
        width = max(-(-end // _POINTS), 1)
        x = (-(-own["step"] // width) * width).clip(upper=end)
        by_run = own.groupby([x, "run"])["value"].mean()
        quartiles = by_run.groupby(level=0).quantile(np.array([0.5, 0.25, 0.75])).unstack()
        ends = (quartiles[share].to_numpy() for share in (0.5, 0.25, 0.75))
        yield Line(styles[str(agent)], quartiles.index.to_numpy(float), *ends)
