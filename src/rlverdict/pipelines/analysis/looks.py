"""How often the same runs have been looked at, judging by the results under `history/`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache

import pandas as pd

from rlverdict.common.names import slug
from rlverdict.pipelines.documents import Json
from rlverdict.stats.study import Pair, Study

_slug = cache(slug)


def imported_scores(scores: pd.DataFrame) -> dict[str, dict[str, list[str]]]:
    """For the metadata. A run made elsewhere has no folder in the store to be known by."""
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for agent, env, score in scores[["agent", "env", "score"]].to_numpy():
        found[agent][env].append(f"{score:.12g}")
    return found


class _Seen:
    """The runs of one result."""

    def __init__(self, result: Json) -> None:
        statistics = result["experiment"].get("statistics", {})
        self.baseline = statistics.get("baseline")
        self.design = None
        if result["experiment"].get("n_fit") == "auto":
            self.design = statistics.get("looks"), statistics.get("batch_size")
        self._tasks = {env["name"]: env.get("trained_on") or env["name"] for env in result["envs"]}
        studies = {(each["agent"], each.get("search", 0)) for each in result.get("tuning", ())}
        self.searches = Counter(agent for agent, _ in studies)
        self._runs: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for folder in result["run_folders"]:
            _, agent, env, *_ = folder.split("/")
            # The name ends with where policies were stored, which changes nothing that was learnt.
            self._runs[agent, env][folder.rpartition("-")[0]] = 1
        self._imported: dict[tuple[str, str], Counter[str]] = {}
        for agent, by_env in result.get("imported_scores", {}).items():
            for env, scores in by_env.items():
                self._imported[agent, env] = Counter(scores)

    def runs(self, agent: str, env: str) -> Counter[str]:
        if env not in self._tasks:
            return Counter()
        return self._imported.get((agent, env)) or self._runs[_slug(agent), _slug(self._tasks[env])]

    def sizes(self, agents: Sequence[str], tasks: Sequence[str]) -> tuple[int, ...]:
        runs = (min(self.runs(agent, task).total() for task in tasks) for agent in agents)
        return *runs, *(self.searches[agent] for agent in agents)


class Looks:
    def __init__(self, study: Study, result: Json, earlier: Sequence[Json]) -> None:
        self._study, self._now, self._earlier = study, _Seen(result), list(map(_Seen, earlier))

    def taken(self, pair: Pair) -> int:
        """At how many different numbers of runs this pair has been analysed, now included."""
        now = self._now.sizes(pair[:2], self._study.tasks(pair[2]))
        return len({now, *filter(None, (self._sizes(pair, each) for each in self._earlier))})

    def has_new_design(self) -> bool:
        """Whether `n_fit: auto` has already judged these runs with other looks or batches."""
        others = [each for each in self._earlier if each.design not in (None, self._now.design)]
        pairs = self._study.pairs(self._study.main_envs) if self._now.design else []
        return any(self._sizes(pair, each) for each in others for pair in pairs)

    def _sizes(self, pair: Pair, then: _Seen) -> tuple[int, ...] | None:
        """None unless it compared the pair on runs that hold the present ones or are among them."""
        agents, everywhere = pair[:2], self._study.tasks(pair[2])
        tasks = [task for task in everywhere if all(then.runs(agent, task) for agent in agents)]
        if len(tasks) < min(2, len(everywhere)) or then.baseline not in (None, *agents):
            return None
        is_nested = all(self._is_nested(agent, task, then) for agent in agents for task in tasks)
        return then.sizes(agents, tasks) if is_nested else None

    def _is_nested(self, agent: str, task: str, then: _Seen) -> bool:
        """More searches keep the earlier ones, but deal the runs among them anew."""
        new, old = self._now.runs(agent, task), then.runs(agent, task)
        has_other_searches = self._now.searches[agent] != then.searches[agent]
        return new <= old or old <= new or (has_other_searches and bool(new & old))
