"""Looking into `output_dir`: `rlverdict runs`, `prune` and `mlflow`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from rlverdict.cli.command import Command, port_option
from rlverdict.common.wording import counted

if TYPE_CHECKING:
    from rlverdict.store.inventory import Entry

_output_dir = click.argument(
    "output_dir", default="data", type=click.Path(exists=True, file_okay=False, path_type=Path)
)


@click.command(cls=Command)
@click.argument("output_dir", default="data", type=click.Path(file_okay=False, path_type=Path))
@port_option(5000)
def mlflow(output_dir: Path, port: int) -> None:
    """Serve the runs under OUTPUT_DIR (default: data) in MLflow."""
    from rlverdict.tracking.ui import serve

    serve(output_dir.resolve(), port, click.echo)


@click.command(cls=Command)
@_output_dir
def runs(output_dir: Path) -> None:
    """List the runs under OUTPUT_DIR (default: data) and their use."""
    from rlverdict.store.inventory import stored_runs

    entries = _listed(stored_runs(output_dir))
    unused = [entry for entry in entries if not entry.used_by]
    click.echo(f"{_amount(entries)}; unused: {_amount(unused)}.")


@click.command(cls=Command)
@_output_dir
@click.option("--dry-run", is_flag=True, help="Only list what would be removed.")
def prune(output_dir: Path, dry_run: bool) -> None:
    """Remove the runs under OUTPUT_DIR that no result uses.

    Those of the earlier results under history/ are kept too.
    """
    from rlverdict.store import inventory

    entries = _listed((inventory.unused_runs if dry_run else inventory.prune)(output_dir))
    click.echo(f"{'Would remove' if dry_run else 'Removed'} {_amount(entries)}.")


def _listed(entries: "list[Entry]") -> "list[Entry]":
    rows = [("agent", "env", "run", "state", "steps", "size", "used by")] + [
        (
            entry.agent,
            entry.env,
            str(entry.run),
            entry.state,
            "" if entry.steps is None else f"{entry.steps:,}",
            _size(entry.size),
            ", ".join(entry.used_by) or "nothing",
        )
        for entry in entries
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows if entries else ():
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
    return entries


def _amount(entries: "list[Entry]") -> str:
    return f"{counted(len(entries), 'run')}, {_size(sum(e.size for e in entries))}"


def _size(n_bytes: int) -> str:
    return f"{n_bytes / 1e6:,.1f} MB" if n_bytes >= 1e6 else f"{n_bytes / 1e3:.0f} kB"
