"""The `rlverdict` command. Each subcommand imports what it needs, so that `--help` is quick."""

import click

from rlverdict import __version__
from rlverdict.cli.bundles import export, reproduce
from rlverdict.cli.merge import merge
from rlverdict.cli.new import new
from rlverdict.cli.pipelines import run, viz
from rlverdict.cli.status import status
from rlverdict.cli.store import mlflow, prune, runs


class _Commands(click.Group):
    """Kedro adds a project's `cli.cli` to its own command, where these must not replace its own."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        is_kedros = ctx.command is not self and cmd_name in ("new", "run", "viz")
        return None if is_kedros else super().get_command(ctx, cmd_name)


@click.group("rlverdict", _Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, "-V", "--version", message="rlverdict %(version)s")
def cli() -> None:
    """Which reinforcement-learning agent is better, and how sure can you be?"""


for _command in (new, run, status, viz, mlflow, runs, prune, merge, export, reproduce):
    cli.add_command(_command)
