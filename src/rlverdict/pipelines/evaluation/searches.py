"""Which search each run of a result came from."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from rlverdict.config.models import Experiment
from rlverdict.pipelines.documents import Json, search_of
from rlverdict.results.metadata import FailedRun, GroupMetadata, Withheld
from rlverdict.results.tables import table

_ADDED_UP = ("seconds", "inexact_resumes", "stopped_early")


class Searches:
    def __init__(
        self, experiment: Experiment, studies: Sequence[Json], tasks: Mapping[str, str]
    ) -> None:
        """`tasks` names the task that each environment's runs trained on."""
        self._count = experiment.tuning.searches if experiment.tuning else 1
        self._tuned = {study["agent"] for study in studies if "trials" in study}
        self.withheld: list[Withheld] = []
        self.failures: list[FailedRun] = []
        """The runs that were never trained, because their search chose nothing."""
        for study in (study for study in studies if "error" in study):
            agent, own_task, search = search_of(study)
            fact = f"Search {search} of {agent} chose nothing"
            reason = f"{fact}. Fix its error or narrow the space, and run again."
            failure: dict[str, Any] = {"status": "failed", "seed": 0, "step": 0}
            failure["message"] = f"{fact}: {study['error']}"
            for env in (env for env, task in tasks.items() if own_task in (None, task)):
                self.withheld.append(Withheld(env=env, agents=[agent], reason=reason))
                runs = range(search, experiment.most_seeds, self._count)
                self.failures += [FailedRun(agent=agent, env=env, run=i, **failure) for i in runs]

    def added_to(self, scores: pd.DataFrame) -> pd.DataFrame:
        """With a `search` if anything was tuned, and rows for the runs that were never trained."""
        if not self._tuned:
            return scores
        if self.failures:
            lost = [(run.agent, run.env, run.run, run.status, None, 0) for run in self.failures]
            scores = pd.concat([scores, table("scores", lost)], ignore_index=True)
            cell = scores.groupby(["agent", "env"], sort=False).ngroup()
            scores = scores.assign(cell=cell).sort_values(["cell", "run"]).drop(columns="cell")
        search = (scores["run"] % self._count).astype("Int64")
        return scores.assign(search=search.where(scores["agent"].isin(self._tuned)))


def merged(cells: Iterable[GroupMetadata]) -> list[GroupMetadata]:
    """One for each agent and environment, where each search has made its own."""
    found: dict[tuple[str, str], GroupMetadata] = {}
    for cell in cells:
        if (first := found.setdefault((cell.agent, cell.env), cell)) is cell:
            continue
        update: dict[str, Any] = {
            key: (getattr(first, key) or 0) + (getattr(cell, key) or 0) for key in _ADDED_UP
        }
        update["settings"] = {
            key: value if repr(first.settings.get(key)) == repr(value) else "chosen by each search"
            for key, value in cell.settings.items()
        }
        found[cell.agent, cell.env] = first.model_copy(update=update)
    return list(found.values())
