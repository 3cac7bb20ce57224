"""The nodes that try an experiment or a source out, and store nothing."""

from rlverdict.common.wording import counted
from rlverdict.config.source import Source
from rlverdict.engine.scheduler import Scheduler
from rlverdict.lifecycle.progress import plain_console
from rlverdict.pipelines.analysis.published import read_source
from rlverdict.pipelines.check.dry_run import DryRun, dry_runs_of
from rlverdict.pipelines.check.forecast import print_forecast
from rlverdict.pipelines.documents import Json, experiment_from
from rlverdict.pipelines.training.planner import planner_of
from rlverdict.stats.settings import StatisticsSettings
from rlverdict.store.fingerprint import from_json


def check(scheduler: Scheduler, spec: Json) -> list[DryRun]:
    """Build and time every agent on every environment, and print what is left to do."""
    if spec["offpolicy"] is not None:
        plain_console().print(_size_of_study(spec))
        return []
    planner = planner_of(spec, scheduler)
    dry_runs = dry_runs_of(planner)
    print_forecast(plain_console(), planner, dry_runs)
    return dry_runs


def check_source(spec: Json) -> None:
    """Show what `analyse` would read, and what it would assume."""
    settings = StatisticsSettings.parse(from_json(spec["statistics"]))
    read = read_source(Source.parse(from_json(spec["source"])), settings)
    for note in read.notes:
        plain_console().print(note, soft_wrap=True)


def _size_of_study(spec: Json) -> str:
    """This builds every learner and reads the user's own files."""
    from rlverdict.offpolicy.design import Design

    design = Design(experiment_from(spec))
    return (
        f"The experiment is valid: {counted(len(design.configurations), 'configuration')} × "
        f"{counted(design.n_runs, 'run')} × {counted(design.steps, 'step')}, with "
        f"{counted(len(design.checkpoints), 'checkpoint')} in each run."
    )
