"""Several `AgentStats` on one pool of workers."""

from collections.abc import Iterable
from pathlib import Path

from rlverdict.api.agent_stats import AgentStats
from rlverdict.api.fitting import finish_together, raise_failures
from rlverdict.api.planning import runs_to_fit


class MultipleStats:
    def __init__(self, allstats: Iterable[AgentStats] = ()) -> None:
        self.allstats = list(allstats)

    def append(self, agent_stats: AgentStats) -> None:
        self.allstats.append(agent_stats)

    def run(self, n_threads: int = 4, save: bool = False) -> None:
        """Fit them all on `n_threads` worker processes. With `save`, each is saved as it ends."""

        def conclude(stats: AgentStats) -> None:
            stats._state.writers.clear()
            if save:
                self._save(stats)

        runs = {stats: runs_to_fit(stats, 1.0) for stats in self.allstats}
        finished = finish_together(runs, evaluate=False, n_jobs=n_threads, after_each=conclude)
        raise_failures([pair for own in finished.values() for pair in own])

    def save(self) -> None:
        for stats in self.allstats:
            self._save(stats)

    def _save(self, stats: AgentStats) -> None:
        is_shared = sum(other.output_dir == stats.output_dir for other in self.allstats) > 1
        stats.save(Path(stats.output_dir, stats.identifier).resolve() if is_shared else None)

    def __repr__(self) -> str:
        return f"MultipleStats({self.allstats!r})"

    def _repr_html_(self) -> str:
        return "".join(stats._repr_html_() for stats in self.allstats)
