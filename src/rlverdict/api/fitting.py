"""Taking the runs of one or several `AgentStats` through the scheduler."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from rlverdict.api.arguments import Arguments
from rlverdict.api.planning import options_of
from rlverdict.engine.jobs.job import Job
from rlverdict.engine.tabulate import Finished
from rlverdict.lifecycle.command import open_command
from rlverdict.store.runs import Run

Stats = TypeVar("Stats", bound=Arguments)

_FOR_LOADED_RUNS = "Comparing loaded results never trains: undo the change, or call fit() first."


def finish_together(
    runs: Mapping[Stats, Sequence[Run]],
    evaluate: bool,
    n_jobs: int | None = None,
    after_each: Callable[[Stats], None] = lambda stats: None,
) -> dict[Stats, Finished]:
    """Those that share a store and a launcher share the workers too."""
    groups: dict[str, list[Stats]] = defaultdict(list)
    for stats in runs:
        groups[options_of(stats, n_jobs).model_dump_json()].append(stats)
    finished: dict[Stats, Finished] = {}
    for group in groups.values():
        options = options_of(group[0], n_jobs)
        name = ", ".join(dict.fromkeys(stats.agent_name for stats in group))[:200]
        with open_command(options) as command:
            command.track(name, "compare" if evaluate else "fit", {})
            located = {s: list(map(command.scheduler.reuse.locate, runs[s])) for s in group}
            for stats in group:
                if evaluate and stats._state.is_loaded:
                    command.scheduler.require_fitted(located[stats], _FOR_LOADED_RUNS)
                stats._state.is_loaded &= evaluate
            jobs = {stats: [Job(run, evaluate) for run in own] for stats, own in located.items()}
            command.scheduler.submit([job for own in jobs.values() for job in own])
            for stats, own in jobs.items():
                outcomes = command.scheduler.wait(own)
                command.has_failures |= any(outcome.failure for outcome in outcomes)
                finished[stats] = list(zip(located[stats], outcomes, strict=True))
                stats._state.adopt(finished[stats])
                after_each(stats)
    return {stats: finished[stats] for stats in runs}


def raise_failures(finished: Finished) -> None:
    if account := describe_failures(finished):
        raise RuntimeError(account)


def describe_failures(finished: Finished) -> str | None:
    failed = [(run, outcome.failure) for run, outcome in finished if outcome.failure]
    if not failed:
        return None
    run, failure = failed[0]
    return (
        f"{len(failed)} of {len(finished)} runs failed; the others are kept, and the same call "
        f"retries these. {run} (seed {failure.seed}) {failure.status} at step "
        f"{failure.step:,}: {failure.message}\n\n{failure.traceback}"
    )
