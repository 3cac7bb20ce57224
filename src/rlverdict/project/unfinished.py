"""Commands that do only a part of a study: `launcher=slurm` and `runs=`."""

import click

from rlverdict.common.errors import UserError
from rlverdict.common.installation import own_command
from rlverdict.common.wording import counted
from rlverdict.config.models import Experiment
from rlverdict.engine.launchers.base import Unfinished
from rlverdict.engine.scheduler import PartDone
from rlverdict.project.command import RunsFailed
from rlverdict.project.request import Request


def refuse_what_cannot_be_split(request: Request, stage: str | None) -> None:
    options, experiment = request.options, request.subject
    if not isinstance(experiment, Experiment) or stage in ("check", "report"):
        return
    uses_slurm = options.launcher == "slurm"
    if request.offpolicy and (uses_slurm or options.runs):
        raise UserError(
            "an off-policy study takes neither launcher=slurm nor `runs`, since its workers fill "
            "the same files. Submit the whole command as one job, or use Dask."
        )
    if uses_slurm and not options.wait and experiment.tuning and experiment.tuning.timeout:
        cure = "Add wait=true, or rely on n_trials."
        raise UserError(f"tuning.timeout counts the time that a command waits for trials. {cure}")
    if not options.runs:
        return
    if stage not in ("compare", "fit", None):
        raise UserError("`runs` belongs to the compare and fit pipelines.")
    if experiment.n_fit == "auto":
        raise UserError("runs: n_fit: auto needs all the scores to go on. Give n_fit a number.")
    if options.runs[-1] >= experiment.n_fit:
        have = f"n_fit is {experiment.n_fit}, so they are 0..{experiment.n_fit - 1}"
        raise UserError(f"runs: there is no run {options.runs[-1]}: {have}.")


def say_how_to_go_on(ending: Unfinished, request: Request) -> None:
    click.echo(str(ending))
    without = ["`runs`"] * isinstance(ending, PartDone) + ["`retrain`"] * bool(request.retrain)
    command = "the same command" + f" without {' and '.join(without)}" * bool(without)
    if not isinstance(ending, PartDone):
        click.echo(f"You can log out. Give {command} to go on; it submits nothing twice.")
        return
    merging = own_command("merge", "PART", "PART", "--into", "data")
    click.echo(f"Join the parts with `{merging}`, and then give {command}.")
    if ending.n_failed:
        raise RunsFailed(f"{counted(ending.n_failed, 'run')} failed. A rerun retries them.")
