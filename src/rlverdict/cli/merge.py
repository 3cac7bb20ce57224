"""`rlverdict merge`."""

from pathlib import Path

import click

from rlverdict.cli.command import Command
from rlverdict.common.errors import UserError
from rlverdict.common.wording import counted, listed

_MOST_CONFLICTS_SHOWN = 50


@click.command(cls=Command)
@click.argument(
    "folders",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)
@click.option(
    "--into",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The output_dir that gets their runs. It may be new, or one of them.",
)
@click.option(
    "--keep-first",
    is_flag=True,
    help="Of two results for one run, keep that of --into, or else of the earlier folder.",
)
def merge(folders: tuple[Path, ...], into: Path, keep_first: bool) -> None:
    """Join the runs of several output FOLDERS, which stay as they are."""
    from rlverdict.engine.launchers.slurm.ledger import folders_in_slurm
    from rlverdict.store.merge import merge

    if folders_in_slurm(into):
        raise UserError(f"Slurm jobs are at work in {into}; merge when they end.")
    try:
        merged = merge(folders, into, keep_first)
    except OSError as error:
        raise UserError(f"{error}. Fix that, and merge again; nothing is lost.") from None
    for conflict in merged.conflicts[:_MOST_CONFLICTS_SHOWN]:
        click.echo(f"Two results for {conflict}.")
    n_conflicts = counted(len(merged.conflicts), "conflict")
    if merged.conflicts and not keep_first:
        raise UserError(
            f"{n_conflicts}, so nothing was merged. Other hardware or library versions can cause "
            "this. To keep the result of the folder that is named first, add --keep-first."
        )
    counts = {
        f"{merged.alike:,} there already": merged.alike,
        f"the first kept in {n_conflicts}": merged.conflicts,
        f"{merged.unusable:,} left out as failed or damaged": merged.unusable,
    }
    parts = [f"{counted(merged.added, 'run')} added", *(text for text, n in counts.items() if n)]
    click.echo(f"Merged into {into}: {', '.join(parts)}.")
    if merged.other_inputs:
        click.echo(
            f"Some runs were made with different versions of {listed(sorted(merged.other_inputs))}."
            " All are kept, and a command uses those that match what it finds."
        )
    if merged.retrained_in:
        where = listed(sorted(map(str, merged.retrained_in)))
        click.echo(f"`retrain` in {where} has replaced some runs of the others, which train again.")
    if any(any(folder.glob("06_models/offpolicy/*")) for folder in folders if folder != into):
        click.echo("The policies of off-policy studies are not merged.")
    click.echo(f"For the report, run the experiment with output_dir={into}.")
