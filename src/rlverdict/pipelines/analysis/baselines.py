"""Whether the scores that ship with the package may stand beside an experiment's own."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from rlverdict.common.errors import UserError
from rlverdict.common.wording import listed
from rlverdict.config.source import Source
from rlverdict.config.tasks import is_only_an_id
from rlverdict.envs.making import registered_spec
from rlverdict.store.runs import RunGroup


def checked_baselines(source: Source, kept: pd.DataFrame, groups: Sequence[RunGroup]) -> list[str]:
    """The report's notes on the scores `kept`. Another task or kind of score is refused."""
    cells = set(zip(kept["agent"], kept["env"], strict=True))
    rows = pd.read_csv(source.source).drop_duplicates(["agent", "env"]).to_dict("records")
    name, agents = source.source.stem, listed(kept["agent"].unique())
    notes = [f"The runs of {agents} ship with rlverdict, from the experiment published/{name}."]
    for row in rows:
        agent, env = source.renamed(row["agent"]), source.renamed(row["env"])
        for group in (g for g in groups if g.env == env and (agent, env) in cells):
            if problem := next(_differences(row, group), None):
                raise UserError(f"{name} {problem}")
            if group.budget and group.budget.steps != row["budget"]:
                notes.append(
                    f"Training budgets differ on {env}: {row['budget']:,} steps for {agent}; "
                    f"{group.budget} for {group.agent}."
                )
    return list(dict.fromkeys(notes))


def _differences(row: dict[Any, Any], group: RunGroup) -> Iterator[str]:
    logs = group.evaluation.logs
    kind = logs.returns if logs else "evaluation"
    if row["scored_by"] == "training":
        last = int(row["averaged_over"])
        if kind != "training" or not logs or logs.last_episodes != last:
            yield (
                f"is scored by its last {last} training episodes. To score {group.agent} alike, "
                f"add `returns: training` and `last_episodes: {last}` to the experiment."
            )
    elif row["scored_by"] != "evaluation":
        yield "holds averages over the curves of an off-policy study, so it is no baseline here."
    elif kind != "evaluation":
        yield (
            f"is scored by evaluating its final policies. To score {group.agent} alike, give the "
            "experiment `returns: evaluation`."
        )
    played, cut = group.evaluation.env, group.evaluation.horizon
    if kind == "training":
        played, cut = group.recipe.env, None
    cut = cut or group.recipe.init_kwargs.get("horizon")
    limit = registered_spec(row["env"]).max_episode_steps if cut else None
    is_cut = cut and not (limit and cut >= limit)
    is_same = played.id == row["env"] and is_only_an_id(played) and not (is_cut or group.untold)
    if not (is_same or group.same_task):
        task = group.untold or played.describe() + f", cut after {cut} steps" * bool(is_cut)
        yield (
            f"was scored on plain {row['env']}, but {group.agent} is scored on {task}. If that is "
            "the same task, give the agent same_task: true."
        )
