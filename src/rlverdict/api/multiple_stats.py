"""Several `AgentStats` on one pool of workers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from rlverdict.api.agent_stats import AgentStats
from rlverdict.api.session import open_engine, raise_failures
from rlverdict.experiment.options import RunOptions
from rlverdict.experiment.running.job import Job
from rlverdict.experiment.runs import Run
from rlverdict.experiment.tabulate import Finished


class MultipleStats:
    def __init__(self, allstats: Iterable[AgentStats] = ()) -> None:
        self.allstats = list(allstats)

    def append(self, agent_stats: AgentStats) -> None:
        self.allstats.append(agent_stats)

    def run(self, n_threads: int = 4, save: bool = False) -> None:
        """Fit them all on `n_threads` worker processes. With `save`, each is saved as it ends."""

        def conclude(stats: AgentStats) -> None:
            stats._writers.clear()
            if save:
                self._save(stats)

        runs = {stats: stats._runs_until(1.0) for stats in self.allstats}
        finished = finish_together(runs, evaluate=False, n_jobs=n_threads, after_each=conclude)
        raise_failures([pair for own in finished.values() for pair in own])

    def save(self) -> None:
        for stats in self.allstats:
            self._save(stats)

    def _save(self, stats: AgentStats) -> None:
        is_shared = sum(other.output_dir == stats.output_dir for other in self.allstats) > 1
        stats.save(stats.output_dir / stats.identifier if is_shared else None)

    def __repr__(self) -> str:
        return f"MultipleStats({self.allstats!r})"

    def _repr_html_(self) -> str:
        return "".join(stats._repr_html_() for stats in self.allstats)


def finish_together(
    runs: Mapping[AgentStats, Sequence[Run]],
    evaluate: bool,
    n_jobs: int | None = None,
    after_each: Callable[[AgentStats], None] = lambda stats: None,
) -> dict[AgentStats, Finished]:
    """Those that share a store and a launcher share the workers too."""
    groups: dict[RunOptions, list[AgentStats]] = defaultdict(list)
    for stats in runs:
        groups[stats._options(n_jobs)].append(stats)
    finished: dict[AgentStats, Finished] = {}
    for options, group in groups.items():
        jobs = {stats: [Job(run, evaluate) for run in runs[stats]] for stats in group}
        name = ", ".join(dict.fromkeys(stats.agent_name for stats in group))[:200]
        with open_engine(options, name, "compare" if evaluate else "fit") as engine:
            engine.start([job for own in jobs.values() for job in own])
            for stats, own in jobs.items():
                finished[stats] = list(zip(runs[stats], engine.wait(own), strict=True))
                stats._adopt(finished[stats])
                after_each(stats)
    return {stats: finished[stats] for stats in runs}
