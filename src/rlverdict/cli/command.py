"""What the subcommands share."""

import socket
from typing import Any

import click

from rlverdict.common.errors import UserError


class Command(click.Command):
    """Shows a user's mistake without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(str(error)) from None


def port_option(default: int) -> Any:
    kind = click.IntRange(1, 65535)
    return click.option(
        "--port", default=default, type=kind, callback=_if_free, help=f"Default: {default}."
    )


def _if_free(ctx: click.Context, option: click.Parameter, port: int) -> int:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        raise click.BadParameter(f"{port} is in use or reserved; choose another.") from None
    return port
